//! tch, which has no streams of its own and so works on the default one.

use gpu_timed::{Stream, gpu_timed};
use tch::{Device, Tensor};

fn stream_of(x: &Tensor) -> Option<Stream> {
    match x.device() {
        Device::Cuda(ordinal) => Some(Stream::cuda_default(ordinal)),
        _ => None,
    }
}

#[gpu_timed(stream = stream_of(x))]
pub fn forward(x: &Tensor, weights: &Tensor) -> Tensor {
    x.matmul(weights).relu()
}
