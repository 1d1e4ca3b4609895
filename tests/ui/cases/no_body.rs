use gpu_timed::gpu_timed;

trait Layer {
    #[gpu_timed]
    fn forward(&self);
}

impl Layer for u8 {
    fn forward(&self) {}
}

fn main() {}
