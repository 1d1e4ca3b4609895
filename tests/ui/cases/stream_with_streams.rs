use gpu_timed::gpu_timed;

#[gpu_timed(stream = a, streams = [a])]
fn kernel(a: gpu_timed::Stream) {
    let _ = a;
}

fn main() {
    let _ = kernel;
}
