use gpu_timed::gpu_timed;

struct Model;

#[gpu_timed(name = "model")]
impl Model {
    fn forward() {}

    #[gpu_timed(skip)]
    fn width() {}
}

fn main() {
    Model::forward();
}
