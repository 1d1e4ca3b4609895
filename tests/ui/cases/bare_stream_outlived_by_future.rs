use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timed::gpu_timed;

#[gpu_timed(stream = &**stream)]
fn launch(stream: &Arc<CudaStream>) -> impl Future<Output = ()> + 'static {
    async {}
}

fn main() {}
