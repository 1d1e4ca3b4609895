use cudarc::driver::CudaStream;
use gpu_timed::gpu_timed;

struct Model<'a>(&'a CudaStream);

#[gpu_timed(stream = model.0)]
fn launch(model: Model<'_>) -> impl Future<Output = ()> + 'static {
    async {}
}

fn main() {}
