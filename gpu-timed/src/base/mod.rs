//! What every layer uses: the clock, the switches, errors and standard error.

pub(crate) mod clock;
mod error;
pub(crate) mod state;
pub(crate) mod stderr;

pub use error::{Error, ErrorKind};
