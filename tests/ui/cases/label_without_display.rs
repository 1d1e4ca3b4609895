use gpu_timed::gpu_timed;

#[gpu_timed(label = shape)]
fn kernel(shape: [usize; 2]) {}

fn main() {
    let _ = kernel;
}
