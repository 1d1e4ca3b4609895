use gpu_timed::gpu_timed;

#[gpu_timed(bytes = text.into_bytes().len())]
fn kernel(text: String) {}

fn main() {
    let _ = kernel;
}
