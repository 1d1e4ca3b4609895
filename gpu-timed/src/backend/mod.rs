//! Events on a device, behind one trait. All device FFI is in here.

pub(crate) mod gpu;
pub(crate) mod mock;
#[cfg(feature = "opencl")]
pub(crate) mod opencl;

use std::ffi::c_void;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::report::Backend;
use crate::{Error, ErrorKind, EventFlags, state};

/// A driver's opaque handle: a context, a stream or an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: a handle is never dereferenced here, and each driver takes its handles on any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self::number(0);

    pub const fn number(number: usize) -> Self {
        Self(std::ptr::without_provenance_mut(number))
    }
}

/// A clock that rows are timed on. There is no ordinal for the host, or if the driver failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DeviceId {
    pub backend: Backend,
    pub ordinal: Option<u32>,
}

impl DeviceId {
    pub const HOST: Self = Self {
        backend: Backend::Host,
        ordinal: None,
    };
}

/// Tells one stream from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StreamKey {
    pub device: DeviceId,
    pub context: Handle,
    pub stream: Handle,
    /// The thread, for a handle that means another stream on each.
    pub thread: Option<u64>,
}

impl StreamKey {
    pub const HOST: Self = Self {
        device: DeviceId::HOST,
        context: Handle::NULL,
        stream: Handle::NULL,
        thread: None,
    };

    /// The key in one word, which is zero for the host.
    pub fn digest(&self) -> u64 {
        if *self == Self::HOST {
            0
        } else {
            FxBuildHasher.hash_one(self) | 1
        }
    }
}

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
pub(crate) fn usable() -> Result<(), Fault> {
    if state::is_forked() {
        return Err(Fault::Lost("a forked child cannot use its parent's device"));
    }
    Ok(())
}

/// What [`Context::enter`] changed on this thread.
#[derive(Default)]
pub(crate) struct Saved {
    /// What was current, if it was replaced.
    pub previous: Option<i32>,
    pub capture_mode: Option<i32>,
    pub had_error: bool,
}

/// The owner of events, kept alive by this value. Call its methods through [`bind`] only.
pub(crate) trait Context: Send + Sync {
    /// Prepares this thread for the calls below.
    fn enter(&self) -> Result<Saved, Fault> {
        Ok(Saved::default())
    }

    /// Lets this thread make any call without breaking another thread's graph capture.
    fn relax(&self, _saved: &mut Saved) {}

    /// Puts the thread back as the program had it.
    fn leave(&self, _saved: &Saved) {}

    /// The device's model and its driver's version.
    fn describe(&self) -> (String, Option<String>);

    /// Whether the stream can take a timing event now.
    fn check(&self, stream: Handle) -> Result<(), Fault>;

    /// Records `spare` again, or a new event. After a failure `spare` is still the caller's.
    fn record(
        &self,
        stream: Handle,
        spare: Option<Handle>,
        flags: EventFlags,
    ) -> Result<Handle, Fault>;

    /// Whether a finished event can be a `spare`.
    fn reuses_events(&self) -> bool {
        false
    }

    fn is_complete(&self, event: Handle) -> Result<bool, Fault>;

    /// Nanoseconds from one event to another, without waiting.
    fn elapsed(&self, start: Handle, end: Handle) -> Result<f64, Fault>;

    /// Blocks the host until the event has happened.
    fn wait(&self, event: Handle) -> Result<(), Fault>;

    /// Makes a stream of this context wait for an event, without blocking the host.
    fn make_wait(&self, stream: Handle, event: Handle) -> Result<(), Fault>;

    fn destroy(&self, event: Handle);

    /// Whether the stream has run dry, where that can be asked.
    fn is_idle(&self, _stream: Handle) -> Option<bool> {
        None
    }

    /// Nanoseconds from when an event was queued to when it was reached, where events know both.
    fn delay(&self, _event: Handle) -> Option<u64> {
        None
    }

    /// When an event of ours was queued, on a device clock that keeps pace with the host's.
    fn queued_at(&self, _event: Handle) -> Option<u64> {
        None
    }

    /// A stream of our own with no work on it, for backends whose events know no `delay`.
    fn idle_stream(&self) -> Option<Handle> {
        None
    }

    /// Lets a simulated clock run on to the event.
    fn hasten(&self, _event: Handle) {}

    /// Whether the program has let go of the context, so that only this value keeps it.
    fn is_abandoned(&self) -> bool {
        false
    }

    /// Adds an event to the graph that `stream` is capturing, which keeps it alive. Gives the
    /// event and the capture's id.
    fn record_in_graph(self: Arc<Self>, _stream: Handle) -> Result<(Arc<OwnedEvent>, u64), Fault> {
        Err(Fault::Capture)
    }
}

/// A context that is ready for calls on this thread until this value drops.
pub(crate) struct Bound<'a> {
    context: &'a (dyn Context + 'static),
    saved: Saved,
}

pub(crate) fn bind(context: &Arc<dyn Context>) -> Result<Bound<'_>, Fault> {
    let mut bound = bind_to_record(context)?;
    bound.relax();
    Ok(bound)
}

/// Enough to check a stream and record a spare event. Anything else needs [`Bound::relax`].
pub(crate) fn bind_to_record(context: &Arc<dyn Context>) -> Result<Bound<'_>, Fault> {
    usable()?;
    Ok(Bound {
        saved: context.enter()?,
        context: &**context,
    })
}

impl Bound<'_> {
    pub fn relax(&mut self) {
        self.context.relax(&mut self.saved);
    }
}

impl std::ops::Deref for Bound<'_> {
    type Target = dyn Context;

    fn deref(&self) -> &Self::Target {
        self.context
    }
}

impl Drop for Bound<'_> {
    fn drop(&mut self) {
        self.context.leave(&self.saved);
    }
}

/// An event outside any pool, destroyed on drop.
pub(crate) struct OwnedEvent {
    pub context: Arc<dyn Context>,
    pub handle: Handle,
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // A context that cannot be bound has taken its events with it.
        if let Ok(context) = bind(&self.context) {
            context.destroy(self.handle);
        }
    }
}
