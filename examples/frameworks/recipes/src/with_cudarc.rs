//! A version of cudarc other than gpu-timed's.

use std::sync::Arc;

use cudarc_0_17::driver::{CudaSlice, CudaStream, DriverError};
use gpu_timed::{Stream, gpu_timed};

// SAFETY: the stream is borrowed until the call ends.
#[gpu_timed(stream = unsafe { Stream::borrow_cuda(stream.cu_stream().cast()) })]
pub fn clear(stream: &Arc<CudaStream>, buffer: &mut CudaSlice<u8>) -> Result<(), DriverError> {
    stream.memset_zeros(buffer)
}
