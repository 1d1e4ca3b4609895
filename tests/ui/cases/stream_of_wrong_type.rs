use gpu_timed::gpu_timed;

#[gpu_timed(stream = device)]
fn kernel(device: usize) {}

fn main() {
    let _ = kernel;
}
