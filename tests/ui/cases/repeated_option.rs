use gpu_timed::gpu_timed;

#[gpu_timed(bytes = 1, bytes = 2)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
