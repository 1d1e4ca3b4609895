//! The device interfaces, and all their FFI. The layers above see only [`Stream`] and [`Spans`].

mod cupti;
pub(crate) mod custom;
pub(crate) mod devices;
pub(crate) mod events;
mod fault;
pub(crate) mod gpu;
pub(crate) mod kernels;
mod key;
pub(crate) mod mock;
pub(crate) mod nvtx;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;
mod polled;
mod span;
mod stream;
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
pub(crate) mod wgpu;
#[cfg(feature = "cli")]
pub(crate) mod workload;

pub(crate) use devices::DeviceInfo;
pub(crate) use fault::{Fault, has_seen_capture, see_capture, usable};
pub(crate) use key::{DeviceId, Handle, StreamKey};
pub(crate) use polled::Measurement;
pub(crate) use span::{Abilities, Effort, Marks, Reading, SpanTime, Spans, Start, Target, Waiting};
pub use stream::{AsStream, Stream};

/// Frees what a driver's callback could not, because it may not call the driver.
pub(crate) fn tidy() {
    gpu::graph::destroy_released_events();
}
