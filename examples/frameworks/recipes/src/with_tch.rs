//! tch, which has no streams of its own and so works on the default one.

use gpu_timed::{Stream, gpu_timed};
use tch::Tensor;

// SAFETY: null is the default stream, which is never destroyed.
#[gpu_timed(stream = unsafe { Stream::from_cuda(std::ptr::null_mut()) })]
pub fn forward(x: &Tensor, weights: &Tensor) -> Tensor {
    x.matmul(weights).relu()
}
