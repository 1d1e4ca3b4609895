use gpu_timed::gpu_timed;

#[gpu_timed(stream = &*owner)]
fn upload(owner: std::sync::Arc<cudarc::driver::CudaStream>) {
    drop(owner);
}

fn main() {}
