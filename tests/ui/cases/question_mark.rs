use gpu_timed::gpu_timed;

#[gpu_timed(items = text.parse::<u8>()?)]
fn kernel(text: &str) {
    let _ = text;
}

fn main() {
    let _ = kernel;
}
