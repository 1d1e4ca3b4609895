use gpu_timed::gpu_timed;

#[gpu_timed(streams = devices)]
fn kernel(devices: Vec<usize>) {}

fn main() {
    let _ = kernel;
}
