//! Device time of CUDA, HIP and OpenCL work from one attribute, without waiting for the GPU.

#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod cli;
mod error;
mod export;
pub mod nvtx;
pub mod report;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __command_line;
pub use error::{Error, ErrorKind};
pub use nvtx::Color;
pub use report::Report;
