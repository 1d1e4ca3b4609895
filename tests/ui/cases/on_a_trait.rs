use gpu_timed::gpu_timed;

#[gpu_timed]
trait Layer {}

impl Layer for u8 {}

fn main() {}
