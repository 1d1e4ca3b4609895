//! CUDA and HIP, whose events work alike.

pub(super) mod api;
mod context;
mod cuda;
pub(crate) mod executable;
pub(crate) mod graph;
mod hip;
#[cfg(cudarc)]
mod owner;
pub(crate) mod replay;

use std::num::NonZeroU64;
use std::sync::Arc;

#[cfg(cudarc)]
use cudarc::driver::{CudaContext, CudaStream};

use super::{DeviceId, Fault, Handle, StreamKey};
use crate::base::thread::thread_number;
use crate::report::Backend;
use api::{STREAM_LEGACY, STREAM_PER_THREAD};
#[cfg(cudarc)]
use owner::{InContext, Owner};

#[derive(Clone)]
pub(super) enum Stream {
    Cuda(Handle),
    Hip(Handle),
    /// The default stream of this primary context, on this device.
    DefaultOf(Handle, i32),
    /// A raw CUDA stream that may not outlive its call, with its context and device.
    Borrowed(Handle, Handle, i32),
    #[cfg(cudarc)]
    Shared(Owner<CudaStream>),
    /// A `&CudaStream`, from which no `Arc` can be had.
    #[cfg(cudarc)]
    Lent(Handle, Owner<CudaContext>),
}

impl Stream {
    #[cfg(cudarc)]
    #[inline]
    pub fn shared(stream: &Arc<CudaStream>) -> Self {
        Self::Shared(Owner::new(stream))
    }

    #[cfg(cudarc)]
    pub fn lent(stream: &CudaStream) -> Self {
        Self::Lent(
            Handle(stream.cu_stream().cast()),
            Owner::new(stream.context()),
        )
    }

    /// The default stream, if a primary CUDA context is current on this thread.
    #[inline]
    pub fn assumed() -> Option<Self> {
        // Miri cannot load a driver.
        if cfg!(miri) {
            return None;
        }
        let (context, device) = cuda::driver().ok()?.current_primary()?;
        Some(Self::DefaultOf(context, device))
    }

    /// The default stream of a device's primary context.
    pub fn default_of(device: usize) -> Result<Self, Fault> {
        super::usable()?;
        let device = device.try_into().unwrap_or(i32::MAX);
        Ok(Self::DefaultOf(
            cuda::driver()?.active_primary(device)?,
            device,
        ))
    }

    /// It is located now, since the driver must not be asked about it once it may be gone.
    pub fn borrowed(stream: Handle) -> Result<Self, Fault> {
        super::usable()?;
        let (context, device) = cuda::driver()?.locate(stream, is_default(stream))?;
        Ok(Self::Borrowed(stream, context, device))
    }

    pub fn is_lent(&self) -> bool {
        match self {
            #[cfg(cudarc)]
            Self::Lent(stream, _) => !is_default(*stream),
            Self::Borrowed(stream, ..) => !is_default(*stream),
            _ => false,
        }
    }

    /// Whether only the driver can say which stream this is.
    #[inline]
    pub fn is_raw(&self) -> bool {
        matches!(self, Self::Cuda(_) | Self::Hip(_))
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Hip(_) => Backend::Hip,
            _ => Backend::Cuda,
        }
    }

    #[inline]
    pub fn key(&self) -> Result<StreamKey, Fault> {
        super::usable()?;
        #[cfg(cudarc)]
        let place = |context: &CudaContext| (context.context_handle(), context.cu_device());
        let (stream, (context, device)) = match self {
            &Self::Cuda(stream) => (stream, cuda::driver()?.locate(stream, is_default(stream))?),
            &Self::Hip(stream) => (
                stream,
                (
                    Handle::NULL,
                    hip::runtime()?.locate(stream, is_default(stream))?,
                ),
            ),
            &Self::DefaultOf(context, device) => (Handle::NULL, (context, device)),
            &Self::Borrowed(stream, context, device) => (stream, (context, device)),
            #[cfg(cudarc)]
            Self::Shared(stream) => (
                Handle(stream.get().cu_stream().cast()),
                place(stream.get().context()),
            ),
            #[cfg(cudarc)]
            Self::Lent(stream, context) => (*stream, place(context.get())),
        };
        Ok(StreamKey {
            device: DeviceId::new(self.backend(), Some(device.unsigned_abs())),
            context,
            stream: if stream == STREAM_LEGACY {
                Handle::NULL
            } else {
                stream
            },
            thread: (stream == STREAM_PER_THREAD)
                .then(|| NonZeroU64::new(thread_number()))
                .flatten(),
        })
    }

    pub(super) fn context(&self, key: StreamKey) -> Result<Arc<context::Gpu>, Fault> {
        context::share(key, |device| {
            if let Self::Hip(_) = self {
                return Ok(context::Vendor::Hip(hip::runtime()?));
            }
            #[allow(unused_mut, reason = "only cudarc has an owner to add")]
            let mut hold = cuda::Hold::new(key.context, device)?;
            #[cfg(cudarc)]
            {
                let context = match self {
                    Self::Shared(stream) => Some(stream.get().context()),
                    Self::Lent(_, context) => Some(context.get()),
                    _ => None,
                };
                // Only a primary context can be retained through the driver.
                hold.owner = context
                    .filter(|context| !context.is_primary())
                    .map(Owner::new);
            }
            Ok(context::Vendor::Cuda(hold))
        })
    }
}

fn is_default(stream: Handle) -> bool {
    [Handle::NULL, STREAM_LEGACY, STREAM_PER_THREAD].contains(&stream)
}

/// The CUDA driver's version, such as 12080. Asking does not initialise it.
pub(super) fn cuda_version() -> Option<i32> {
    let cuda = cuda::driver().ok()?;
    // SAFETY: the pointer is valid for the call.
    cuda.get(0, |out| unsafe { (cuda.common.version)(out) })
        .ok()
}

/// Runs `work` so that its calls of the CUDA driver break no thread's graph capture.
pub(super) fn sparing_captures<R>(work: impl FnOnce() -> R) -> R {
    let exchange = |mode| cuda::driver().ok()?.common.exchange_capture_mode(mode);
    let before = exchange(api::CAPTURE_MODE_RELAXED);
    let result = work();
    before.and_then(exchange);
    result
}
