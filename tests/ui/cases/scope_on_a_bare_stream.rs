use gpu_timed::scope;

fn upload(stream: &cudarc::driver::CudaStream) -> gpu_timed::Guard {
    scope!("upload", stream = stream)
}

fn main() {}
