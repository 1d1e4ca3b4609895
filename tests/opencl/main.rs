//! The OpenCL backend on four real runtimes, and on a fake one that stamps markers as AMD's and
//! Intel's GPU drivers do. A test's name ends with its runtime.

#[macro_use]
mod runtimes;

#[path = "../common/mod.rs"]
mod common;
mod events;
mod exit;
#[cfg(feature = "ocl")]
mod ocl_crate;
mod ops;
mod quickstart;
mod rig;
mod timed_calls;
mod timeline;
mod tracked;
mod wrong_clocks;
