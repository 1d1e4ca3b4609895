//! The public types and macros. Each is a thin layer over the modules below.

pub(crate) mod attribute;
#[cfg(feature = "candle-0_11")]
mod candle;
pub mod cuda;
pub(crate) mod event;
#[cfg(feature = "tracing")]
pub(crate) mod layer;
pub mod mock;
pub mod nvtx;
pub(crate) mod op;
#[cfg(feature = "opencl")]
pub mod opencl;
pub(crate) mod record;
pub(crate) mod timer;
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
pub mod wgpu;
