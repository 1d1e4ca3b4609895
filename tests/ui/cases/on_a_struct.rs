use gpu_timed::gpu_timed;

#[gpu_timed]
struct Model;

fn main() {
    let _ = Model;
}
