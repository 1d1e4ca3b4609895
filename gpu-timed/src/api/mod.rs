//! The public types and macros. Each is a thin layer over the modules below.

pub(crate) mod attribute;
pub mod cuda;
pub(crate) mod event;
#[cfg(feature = "tracing")]
pub(crate) mod layer;
pub mod mock;
pub mod nvtx;
pub(crate) mod op;
#[cfg(feature = "opencl")]
pub mod opencl;
pub(crate) mod timer;
