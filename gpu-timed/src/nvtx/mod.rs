//! Ranges and marks for Nsight Systems and other NVTX tools.
//!
//! Every timed call is already a range in the `gpu-timed` domain. This module adds your own to the
//! same domain, and they are not timed. With no tool attached, or with timing off, it does nothing.
//!
//! ```
//! use gpu_timed::nvtx::{self, Color, Range};
//!
//! let _epoch = Range::new("epoch").color(Color::VIOLET).push();
//! nvtx::mark("checkpoint saved");
//! ```

// Calls arrive from thread-local destructors and exit hooks, so nothing here uses a thread-local.

mod color;
mod discover;
mod handshake;
mod names;
mod range;
mod tool;

pub use color::Color;
pub use range::{Range, RangeGuard, mark};

pub(crate) use names::register;
pub(crate) use tool::{Name, attached, end, pop, push, start};
