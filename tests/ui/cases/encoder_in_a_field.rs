use gpu_timed::gpu_timed;

struct Renderer {
    encoder: (),
}

impl Renderer {
    #[gpu_timed(encoder = self.encoder)]
    fn draw(&mut self) {}
}

fn main() {
    Renderer { encoder: () }.draw();
}
