use gpu_timed::gpu_timed;

#[gpu_timed(color = 0xFF00FF00)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
