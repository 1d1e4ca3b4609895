//! What every layer uses: the clock, the switches, the caps, errors and process hooks.

pub(crate) mod caps;
mod cause;
pub(crate) mod clock;
mod error;
pub(crate) mod file_size;
pub(crate) mod first_hook;
pub(crate) mod library;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod state;
pub(crate) mod stderr;
pub(crate) mod thread;

pub(crate) use cause::Cause;
pub use error::{Error, ErrorKind};

/// A hash that is the same in every release and on every machine.
pub(crate) fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
