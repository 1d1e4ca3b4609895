//! Device time of CUDA, HIP and OpenCL work from one attribute, without waiting for the GPU.

#![warn(missing_docs)]

mod error;
mod export;
pub mod nvtx;
pub mod report;

pub use error::{Error, ErrorKind};
pub use nvtx::Color;
pub use report::Report;
