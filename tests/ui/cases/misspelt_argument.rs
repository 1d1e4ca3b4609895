use gpu_timed::gpu_timed;

#[gpu_timed(items = lenght)]
fn kernel(length: usize) {}

fn main() {
    let _ = kernel;
}
