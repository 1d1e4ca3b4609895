use gpu_timed::gpu_timed;

#[gpu_timed(bytes = data)]
fn kernel(data: &[u8]) {}

fn main() {
    let _ = kernel;
}
