use gpu_timed::gpu_timed;

#[gpu_timed]
const fn width() -> usize {
    4
}

fn main() {
    let _ = [0; width()];
}
