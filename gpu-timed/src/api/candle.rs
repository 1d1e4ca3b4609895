//! candle's tensors and devices as streams.

#[cfg(cudarc)]
use std::sync::Arc;

use candle_core::{CudaDevice, Device, Tensor, Var};
#[cfg(cudarc)]
use cudarc::driver::CudaStream;

use crate::backend::{AsStream, Fault, Stream, custom};

/// candle has `CudaDevice::cuda_stream` only with its `cuda` feature, which needs nvcc and which no
/// `cfg` here can see. An inherent method wins over a trait's, so this one is called exactly when
/// candle's is absent.
#[cfg(cudarc)]
#[allow(dead_code, reason = "unused if any crate turns on candle's `cuda`")]
trait WithoutCuda {
    fn cuda_stream(&self) -> Option<Arc<CudaStream>> {
        None
    }
}

#[cfg(cudarc)]
impl WithoutCuda for CudaDevice {}

#[cfg(web)]
impl AsStream for CudaDevice {
    fn as_stream(&self) -> Option<Stream> {
        None
    }
}

#[cfg(cudarc)]
impl AsStream for CudaDevice {
    #[inline]
    #[allow(
        clippy::useless_conversion,
        reason = "candle's method gives no `Option`"
    )]
    fn as_stream(&self) -> Option<Stream> {
        let stream: Option<Arc<CudaStream>> = self.cuda_stream().into();
        stream.as_stream()
    }
}

impl AsStream for Device {
    #[inline]
    fn as_stream(&self) -> Option<Stream> {
        match self {
            Self::Cpu => Some(Stream::of_host_data()),
            Self::Cuda(device) => device.as_stream(),
            Self::Metal(_) => Some(metal()),
        }
    }
}

/// The host's clock would see only the encoding of the commands, so these calls get no time.
fn metal() -> Stream {
    let remedy = "candle's Metal device has no clock that gpu-timed can read. Name a `Source` with \
                  `stream =`, or add `host` and synchronise the device in the function";
    custom::named("metal", |backend| {
        Stream::unusable(backend, Fault::Unsupported(remedy))
    })
}

impl AsStream for Tensor {
    #[inline]
    fn as_stream(&self) -> Option<Stream> {
        self.device().as_stream()
    }
}

impl AsStream for Var {
    #[inline]
    fn as_stream(&self) -> Option<Stream> {
        self.device().as_stream()
    }
}
