use gpu_timed::gpu_timed;

struct Model(u8);

#[gpu_timed(stream = self.0)]
impl Model {
    fn forward(&self) {}
    fn backward(&self) {}
}

fn main() {}
