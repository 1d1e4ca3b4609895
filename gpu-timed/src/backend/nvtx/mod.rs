//! NVTX: the handshake with a tool, and the calls into it.

// Calls arrive from thread-local destructors and exit hooks, so nothing here uses a thread-local.

mod color;
mod discover;
mod handshake;
pub(crate) mod names;
pub(crate) mod tool;

pub use color::Color;
pub(crate) use names::register;
pub(crate) use tool::{Name, attached, end, pop, push, start};
