use gpu_timed::gpu_timed;

#[gpu_timed(color = "red")]
fn kernel() {}

fn main() {
    let _ = kernel;
}
