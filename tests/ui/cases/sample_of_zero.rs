use gpu_timed::gpu_timed;

#[gpu_timed(sample = 0)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
