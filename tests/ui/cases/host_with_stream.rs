use gpu_timed::gpu_timed;

#[gpu_timed(host, stream = stream)]
fn kernel(stream: gpu_timed::Stream) {
    let _ = stream;
}

fn main() {
    let _ = kernel;
}
