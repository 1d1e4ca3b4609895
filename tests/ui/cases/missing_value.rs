use gpu_timed::gpu_timed;

#[gpu_timed(stream)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
