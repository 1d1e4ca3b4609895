use gpu_timed::gpu_timed;

#[gpu_timed(skip, items = 1)]
fn kernel() {}

fn main() {
    let _ = kernel;
}
