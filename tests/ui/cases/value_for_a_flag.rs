use gpu_timed::gpu_timed;

#[gpu_timed(host = true)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
