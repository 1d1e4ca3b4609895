use gpu_timed::gpu_timed;

#[gpu_timed(name = phase)]
fn kernel(phase: &str) {
    let _ = phase;
}

fn main() {
    let _ = kernel;
}
