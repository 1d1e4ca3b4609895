use gpu_timed::gpu_timed;

struct Model;

#[gpu_timed]
impl Model {
    fn forward(len: usize) {
        let _ = len.;
    }
}

fn main() {
    Model::forward(1);
}
