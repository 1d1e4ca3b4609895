//! How a backend fails.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::{Cause, Error, ErrorKind, state};

/// Why a backend did not do what was asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A graph capture is in the way.
    Capture,
    /// The event has not happened yet.
    NotReady,
    /// The stream cannot be timed; the text has the remedy.
    Unsupported(&'static str),
    /// This one operation failed.
    Failed(&'static str),
    /// The context is gone or has faulted, and its events with it.
    Lost(&'static str),
    /// The program has not yet read this error of its own, which a call of ours would erase.
    Unread(&'static str),
    /// A span has no time for a cause that is no failure of the driver's.
    Untimed(Cause),
}

impl Fault {
    /// Whether the same question may be answered later.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::NotReady | Self::Capture | Self::Unread(_))
    }
}

impl From<Fault> for Cause {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Capture => Self::Capture,
            Fault::NotReady => Self::Impossible,
            Fault::Unsupported(text) => Self::Unsupported(text),
            Fault::Failed(text) | Fault::Lost(text) | Fault::Unread(text) => Self::Driver(text),
            Fault::Untimed(cause) => cause,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Capture => Self::new(
                ErrorKind::Unsupported,
                "an event recorded during graph capture has no state or time of its own",
            ),
            Fault::NotReady => Self::new(ErrorKind::Usage, "the event has not happened yet"),
            Fault::Unsupported(text) => Self::new(ErrorKind::Unsupported, text),
            Fault::Failed(text) | Fault::Lost(text) => Self::new(ErrorKind::Driver, text),
            Fault::Untimed(cause) => {
                Self::new(ErrorKind::Usage, format!("there is no time: {cause:?}"))
            }
            Fault::Unread(text) => Self::new(
                ErrorKind::Driver,
                format!(
                    "{text} is this thread's last HIP error; read it with hipGetLastError first"
                ),
            ),
        }
    }
}

/// Refuses in a forked child, which must not touch its parent's driver or locks.
#[inline]
pub(crate) fn usable() -> Result<(), Fault> {
    if state::is_forked() && !cfg!(web) {
        return Err(Fault::Lost("a forked child cannot use its parent's device"));
    }
    Ok(())
}

static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

/// Remembers that the program captures graphs, and gives the fault of a call that met a capture.
#[cold]
pub(crate) fn see_capture() -> Fault {
    HAS_CAPTURED.store(true, Ordering::Relaxed);
    Fault::Capture
}

pub(crate) fn has_seen_capture() -> bool {
    HAS_CAPTURED.load(Ordering::Relaxed)
}
