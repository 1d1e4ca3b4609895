//! The words that classify a row and its calls.

use serde::{Deserialize, Serialize};

use super::Name;

/// The kind of clock behind a stream.
///
/// ```
/// use gpu_timed::report::Backend;
///
/// drop(gpu_timed::scope!("step"));
/// assert_eq!(gpu_timed::report().rows[0].backend, Backend::Host);
/// ```
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[serde(
    expecting = "a backend must be a name of at most 128 bytes, and at most 256 may be unknown"
)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's driver API.
    Cuda,
    /// AMD's HIP runtime.
    Hip,
    /// An OpenCL command queue.
    OpenCl,
    /// A stream from the `mock` module.
    Mock,
    /// The CPU's clock.
    #[default]
    Host,
    /// A wgpu device.
    Wgpu,
    /// A clock that the program named, or a backend of a later release.
    #[serde(untagged)]
    Other(Name),
}

/// The rule by which a call found its stream.
///
/// ```
/// use gpu_timed::report::StreamSource;
///
/// let stream = gpu_timed::mock::Clock::new().stream(1);
/// drop(gpu_timed::scope!("step", stream = &stream));
/// assert_eq!(gpu_timed::report().rows[0].stream_source, StreamSource::Option);
/// ```
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StreamSource {
    /// The `stream` or `streams` option.
    Option,
    /// One of the function's arguments.
    Argument,
    /// The enclosing timed call or `use_stream` guard.
    Current,
    /// A guess: the stream that allocated a buffer among the arguments.
    Buffer,
    /// A guess: the default stream of the current CUDA context.
    Assumed,
    /// There was none, so the host clock was used.
    #[default]
    None,
}

/// Why a call has no time.
///
/// ```
/// use gpu_timed::report::Reason;
///
/// let _still_open = gpu_timed::scope!("step");
/// assert_eq!(gpu_timed::snapshot().rows[0].untimed[&Reason::Pending], 1);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[serde(expecting = "a reason must be a name of at most 128 bytes, and at most 256 may be unknown")]
#[non_exhaustive]
pub enum Reason {
    /// `sample` or the budget left it out.
    Sampling,
    /// The stream was being captured into a graph.
    Capture,
    /// A cap was reached, or a graph replay was overwritten before it was read.
    Backlog,
    /// It had not finished when the report was made.
    Pending,
    /// It panicked, or the driver failed.
    Error,
    /// Its guard was closed out of order, or the driver gave an impossible time.
    Invalid,
    /// The stream cannot be timed.
    Unsupported,
    /// Its work was recorded and never submitted.
    Unsubmitted,
    /// The call was a future that was dropped unfinished.
    Cancelled,
    /// Its work may not have been on the stream that was guessed or inherited.
    UnknownStream,
    /// A reason of a later release.
    #[serde(untagged)]
    Other(Name),
}

impl Backend {
    /// No process has more, counting those with names of their own.
    pub(crate) const MAX_COUNT: usize = 6 + 256;

    #[inline]
    pub(crate) const fn number(self) -> u16 {
        match self {
            Self::Host => 0,
            Self::Cuda => 1,
            Self::Hip => 2,
            Self::OpenCl => 3,
            Self::Mock => 4,
            Self::Wgpu => 5,
            Self::Other(name) => 6 + name.0 as u16,
        }
    }

    pub(crate) fn from_number(number: u16) -> Self {
        let known = [
            Self::Host,
            Self::Cuda,
            Self::Hip,
            Self::OpenCl,
            Self::Mock,
            Self::Wgpu,
        ];
        let other = || Self::Other(Name((number - 6) as u8));
        known
            .get(usize::from(number))
            .copied()
            .unwrap_or_else(other)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Mock => "mock",
            Self::Host => "host",
            Self::Wgpu => "wgpu",
            Self::Other(name) => name.as_str(),
        }
    }
}

impl Reason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Sampling => "sampling",
            Self::Capture => "capture",
            Self::Backlog => "backlog",
            Self::Pending => "pending",
            Self::Error => "error",
            Self::Invalid => "invalid",
            Self::Unsupported => "unsupported",
            Self::Unsubmitted => "unsubmitted",
            Self::Cancelled => "cancelled",
            Self::UnknownStream => "unknown_stream",
            Self::Other(name) => name.as_str(),
        }
    }
}

impl StreamSource {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Option => "option",
            Self::Argument => "argument",
            Self::Current => "current",
            Self::Buffer => "buffer",
            Self::Assumed => "assumed",
            Self::None => "none",
        }
    }

    pub(crate) fn is_guess(self) -> bool {
        matches!(self, Self::Buffer | Self::Assumed)
    }
}
