use gpu_timed::gpu_timed;

#[gpu_timed(colour = 0xFF0000)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
