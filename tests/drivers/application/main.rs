//! A program that makes its own choice of cudarc's features.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream};

#[gpu_timed::gpu_timed]
fn allocate(stream: &Arc<CudaStream>) -> CudaSlice<u8> {
    stream.alloc_zeros(1 << 28).unwrap()
}

#[gpu_timed::gpu_timed]
fn clear(buffer: &mut CudaSlice<u8>) {
    buffer.stream().clone().memset_zeros(buffer).unwrap();
}

fn main() {
    let gpu = CudaContext::new(0).unwrap();
    clear(&mut allocate(&gpu.default_stream()));
}
