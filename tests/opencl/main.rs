//! The OpenCL backend on a real implementation, PoCL, set up as two devices.

#[path = "../common/mod.rs"]
mod common;
mod events;
mod ops;
mod pocl;
mod timed_calls;
mod timeline;
