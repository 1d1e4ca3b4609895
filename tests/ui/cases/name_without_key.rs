use gpu_timed::gpu_timed;

#[gpu_timed("kernel")]
fn kernel() {}

fn main() {
    let _ = kernel;
}
