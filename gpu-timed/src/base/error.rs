//! The crate's one error type.

use std::fmt;
use std::sync::Arc;

/// Why an operation failed. Its `Display` names the cause in one line.
///
/// If a reader, a writer or the JSON parser failed, that error is its
/// [`source`](std::error::Error::source).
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
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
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
            source: None,
        }
    }

    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(source)),
            ..self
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

// The source is only ever read.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}
