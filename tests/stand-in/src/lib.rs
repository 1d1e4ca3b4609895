//! A CUDA and HIP driver with no GPU behind it, written from `cuda.h`, `hip_runtime_api.h`
//! and a reading of ROCm's source. It is CUPTI too.
//!
//! [`Install`] puts it in a folder under the real libraries' names, and a child process loads it
//! from there as it would the real ones. Inside that child, [`Control`] reads its counters and
//! injects failures. A use that the headers forbid or leave undefined ends the process with
//! [`FORBIDDEN_STATUS`] and a line on standard error that starts with [`FORBIDDEN`].

#![cfg(target_os = "linux")]

mod card;
mod control;
mod cupti;
mod driver;
mod exports;
mod install;

pub use card::{CARDS, Card};
pub use control::{Control, Count, Setting};
pub use install::{Install, built_library};

/// How the line about a forbidden use starts.
pub const FORBIDDEN: &str = "stand-in driver: forbidden:";

/// The exit status after a forbidden use.
pub const FORBIDDEN_STATUS: i32 = 70;

/// The time that an event takes on its stream, so the time between an empty pair.
pub const EVENT_NS: u64 = 1_000;

/// The time that HIP takes to write back and invalidate the caches. The figure is invented.
pub const FENCE_NS: u64 = 2_000;
