//! cust, the host side of Rust-CUDA.

use cust::error::CudaResult;
use cust::memory::DeviceBuffer;
use gpu_timed::{Stream, gpu_timed};

/// # Safety
///
/// Nothing else may use `buffer` until the stream has finished.
// SAFETY: the stream is borrowed until the call ends.
#[gpu_timed(stream = unsafe { Stream::borrow_cuda(stream.as_inner().cast()) })]
pub unsafe fn clear(
    stream: &cust::stream::Stream,
    buffer: &mut DeviceBuffer<u8>,
) -> CudaResult<()> {
    // SAFETY: the caller's promise.
    unsafe { buffer.set_8_async(0, stream) }
}
