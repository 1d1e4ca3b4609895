//! The crate's one error type.

use std::fmt;

/// Why an operation failed. Its `Display` names the cause in one line.
///
/// ```
/// use gpu_timed::{ErrorKind, Stream, Timer};
///
/// let error = Timer::new(Stream::host()).elapsed().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Usage);
/// assert_eq!(error.to_string(), "the timer was not started");
/// ```
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`], for programs that handle some and not others.
///
/// ```
/// use gpu_timed::{ErrorKind, Report};
///
/// assert_eq!(Report::read(&b"{"[..]).unwrap_err().kind(), ErrorKind::Format);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The driver is missing or reported a failure.
    Driver,
    /// The stream, event or build cannot do what was asked.
    Unsupported,
    /// Two things do not belong together, such as events of different contexts.
    Mismatch,
    /// A call came in the wrong order or with a wrong argument.
    Usage,
    /// Reading or writing failed.
    Io,
    /// The input is not a report that this version can read.
    Format,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
