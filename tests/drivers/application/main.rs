//! A program that makes its own choice of cudarc's features.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, result};

/// The stand-in's kernel `hold` runs until this is set.
static RELEASED: AtomicU64 = AtomicU64::new(0);

#[gpu_timed::gpu_timed]
fn allocate(stream: &Arc<CudaStream>) -> CudaSlice<u8> {
    stream.alloc_zeros(1024).unwrap()
}

#[gpu_timed::gpu_timed]
fn hold(buffer: &CudaSlice<u8>) {
    let mut word = RELEASED.as_ptr();
    let arguments = &mut [(&raw mut word).cast::<c_void>()];
    // SAFETY: the text is a module to the stand-in, and the kernel's one argument lasts for good.
    unsafe {
        let module = result::module::load_data(c".entry hold(".as_ptr().cast()).unwrap();
        let kernel = result::module::get_function(module, c"hold".into()).unwrap();
        let stream = buffer.stream().cu_stream();
        result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream, arguments).unwrap();
    }
}

fn main() {
    let gpu = CudaContext::new(0).unwrap();
    let buffer = allocate(&gpu.default_stream());
    let began = Instant::now();
    hold(&buffer);
    // A buffer's stream is a guess, which gives a time only if the work outlasts the call.
    std::thread::sleep(2 * began.elapsed() + Duration::from_millis(1));
    RELEASED.store(1, Ordering::Relaxed);
}
