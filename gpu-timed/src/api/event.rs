//! A point in a stream, for programs that manage their own.

use std::ffi::c_void;
use std::fmt;
use std::time::{Duration, Instant};

use crate::backend::events::{Bound, EventFlags, OwnedEvent, bind};
use crate::backend::{AsStream, Fault, Stream, StreamKey};
use crate::base::clock::{Tick, whole_nanoseconds};
use crate::base::{Error, ErrorKind};

/// A point in a stream of any backend. It keeps its context alive, is released on drop, and works
/// whether timing is on or off.
///
/// ```
/// use std::time::Duration;
/// use gpu_timed::{Event, mock};
///
/// let clock = mock::Clock::new();
/// let (producer, consumer) = (clock.stream(0), clock.stream(1));
/// let start = Event::record(&producer)?;
/// producer.launch(Duration::from_millis(3));
/// let mut end = Event::record(&producer)?.named("produced");
///
/// assert_eq!(end.name(), Some("produced"));
/// assert!(!end.is_complete()?);
/// end.make_wait(&consumer)?;
/// assert_eq!(start.elapsed_to(&end)?, Duration::from_millis(3));
///
/// end.record_again(&consumer)?;
/// end.wait()?;
/// # Ok::<(), gpu_timed::Error>(())
/// ```
pub struct Event {
    name: Option<String>,
    flags: EventFlags,
    key: StreamKey,
    mark: Mark,
}

enum Mark {
    /// The web has no clock.
    Host(Option<Instant>),
    Device {
        event: OwnedEvent,
        /// The event happened no earlier than this.
        earliest: Tick,
        /// What keeps the event from having a time.
        obstacle: Option<Fault>,
    },
}

impl Event {
    /// Records an event behind the work that is on `stream` now.
    ///
    /// # Errors
    ///
    /// If the driver is missing or fails, as for every method here.
    pub fn record(stream: &(impl AsStream + ?Sized)) -> Result<Self, Error> {
        Self::record_with(stream, EventFlags::new())
    }

    /// [`record`](Self::record), with flags.
    pub fn record_with(
        stream: &(impl AsStream + ?Sized),
        flags: EventFlags,
    ) -> Result<Self, Error> {
        let stream = Stream::of(stream);
        let key = stream.key()?;
        let mut mark = Mark::Host((!cfg!(web)).then(Instant::now));
        if !stream.is_host() {
            let (context, earliest) = (stream.context(key)?, Tick::now());
            let bound = bind(&context)?;
            let obstacle = obstacle(&bound, key)?;
            let handle = bound.record(key.stream, None, flags)?;
            drop(bound);
            mark = Mark::Device {
                event: OwnedEvent { context, handle },
                earliest,
                obstacle,
            };
        }
        Ok(Self {
            name: None,
            flags,
            key,
            mark,
        })
    }

    /// Moves the event to the end of `stream`, which may be any stream. Waits that were already
    /// asked for still refer to its old place.
    pub fn record_again(&mut self, stream: &(impl AsStream + ?Sized)) -> Result<(), Error> {
        let stream = Stream::of(stream);
        let key = stream.key()?;
        if let Mark::Device {
            event,
            earliest,
            obstacle: old,
        } = &mut self.mark
            && event.context.rules().reuses_pending
            && (key.device, key.context) == (self.key.device, self.key.context)
            && let Ok(context) = bind(&event.context)
        {
            let (now, obstacle) = (Tick::now(), obstacle(&context, key)?);
            context.record(key.stream, Some(event.handle), self.flags)?;
            (self.key, *earliest, *old) = (key, now, obstacle);
            return Ok(());
        }
        Self {
            key: self.key,
            mark: self.mark,
            ..
        } = Self::record_with(&stream, self.flags)?;
        Ok(())
    }

    /// Gives the event a name, which its errors then carry.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether the stream has reached the event. A fault is an error, never `false`.
    pub fn is_complete(&self) -> Result<bool, Error> {
        self.ask(true, |context, event| context.is_complete(event.handle))
    }

    /// Blocks this thread until the stream has reached the event.
    pub fn wait(&self) -> Result<(), Error> {
        self.ask((), |context, event| context.wait(event.handle))
    }

    /// The time from this event to `end`. It waits for both.
    ///
    /// # Errors
    ///
    /// Also if the two are of different backends, contexts or devices, if either has no timing,
    /// or if `end` came first.
    pub fn elapsed_to(&self, end: &Self) -> Result<Duration, Error> {
        self.same_backend(end.key, "the time between")?;
        let (here, there) = (self.key, end.key);
        // An OpenCL command's event may know its queue but not its device.
        let is_unknown = here.device.ordinal().and(there.device.ordinal()).is_none();
        let share_clock = here.device == there.device
            || is_unknown && here.stream == there.stream
            || self.is_simulated();
        if here.context != there.context || !share_clock {
            return Err(self.error(
                ErrorKind::Mismatch,
                "the events belong to different contexts or devices, whose clocks differ",
            ));
        }
        self.can_time().and(end.can_time())?;
        self.wait().and_then(|()| end.wait())?;
        let elapsed = match (&self.mark, &end.mark) {
            (Mark::Host(Some(from)), Mark::Host(Some(to))) => to.checked_duration_since(*from),
            (Mark::Host(None), _) => return Err(Fault::Unsupported("the web has no clock").into()),
            (
                Mark::Device {
                    event, earliest, ..
                },
                Mark::Device { event: to, .. },
            ) => {
                let same = event.handle == to.handle;
                let ns = self.ask(0.0, |context, from| {
                    if same {
                        Ok(0.0)
                    } else {
                        context.elapsed(from.handle, to.handle)
                    }
                })?;
                let ns = match self.is_simulated() {
                    true => whole_nanoseconds(ns),
                    false => earliest.plausible(ns),
                };
                ns.ok().map(Duration::from_nanos)
            }
            _ => None,
        };
        elapsed.ok_or_else(|| {
            self.error(
                ErrorKind::Usage,
                "the end came before the start, or the driver gave an impossible time",
            )
        })
    }

    /// Makes work that is put on `stream` from now on wait for this event. The host does not wait.
    ///
    /// # Errors
    ///
    /// Also if `stream` is of another backend, or for OpenCL of another context.
    pub fn make_wait(&self, stream: &(impl AsStream + ?Sized)) -> Result<(), Error> {
        let stream = Stream::of(stream);
        let key = stream.key()?;
        self.same_backend(key, "a wait between")?;
        let Mark::Device { event, .. } = &self.mark else {
            return Ok(());
        };
        if !event.context.rules().waits_across_contexts && key.context != self.key.context {
            return Err(self.error(
                ErrorKind::Mismatch,
                "a stream of this backend cannot wait for an event of another context",
            ));
        }
        // A context that cannot be bound has taken its events with it.
        let waited = bind(&event.context)
            .map(drop)
            .and_then(|()| stream.context(key))
            .and_then(|context| bind(&context)?.make_wait(key.stream, event.handle));
        waited.map_err(|fault| self.fault(fault))
    }

    /// The `CUevent`, `hipEvent_t` or `cl_event`, which this value still owns. Null for the host
    /// and the mock.
    ///
    /// From ROCm 6.2 on, `hipEventQuery` and `hipEventSynchronize` break a capture that has since begun
    /// on the event's stream, and read freed memory if that stream was destroyed. This type calls
    /// neither, and asks with `hipEventElapsedTime`. Take the same care with the handle.
    pub fn raw(&self) -> *mut c_void {
        match &self.mark {
            Mark::Device { event, .. } if !self.is_simulated() => event.handle.0,
            _ => std::ptr::null_mut(),
        }
    }

    #[cfg(feature = "opencl")]
    pub(crate) fn adopted(key: StreamKey, event: OwnedEvent) -> Self {
        let mark = Mark::Device {
            event,
            earliest: Tick::ZERO,
            obstacle: None,
        };
        Self {
            name: None,
            flags: EventFlags::new(),
            key,
            mark,
        }
    }

    pub(crate) fn key(&self) -> StreamKey {
        self.key
    }

    /// Whether later work on `stream` runs after this event anyway.
    pub(crate) fn precedes(&self, stream: &Stream) -> Result<bool, Error> {
        let runs_in_order = match &self.mark {
            Mark::Host(_) => true,
            Mark::Device { event, .. } => event.context.rules().runs_in_order,
        };
        Ok(runs_in_order && stream.key()? == self.key)
    }

    fn is_simulated(&self) -> bool {
        matches!(&self.mark, Mark::Device { event, .. } if event.context.rules().is_simulated)
    }

    pub(crate) fn can_time(&self) -> Result<(), Error> {
        match self.mark {
            _ if self.flags.no_timing => {
                Err(self.error(ErrorKind::Usage, "the event was recorded without timing"))
            }
            Mark::Device {
                obstacle: Some(fault),
                ..
            } => Err(self.fault(fault)),
            _ => Ok(()),
        }
    }

    pub(crate) fn ask<T>(
        &self,
        on_host: T,
        question: impl FnOnce(&Bound<'_>, &OwnedEvent) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let answer = match &self.mark {
            Mark::Host(_) => Ok(on_host),
            // Asking the driver would break the capture.
            Mark::Device {
                obstacle: Some(Fault::Capture),
                ..
            } => Err(Fault::Capture),
            Mark::Device { event, .. } => {
                bind(&event.context).and_then(|context| question(&context, event))
            }
        };
        answer.map_err(|fault| self.fault(fault))
    }

    fn same_backend(&self, other: StreamKey, what: &str) -> Result<(), Error> {
        let [here, there] = [self.key, other].map(|key| key.device.backend().as_str());
        if here != there {
            return Err(self.error(
                ErrorKind::Mismatch,
                format!("{what} different backends, {here} and {there}, is not defined"),
            ));
        }
        Ok(())
    }

    fn fault(&self, fault: Fault) -> Error {
        let error = Error::from(fault);
        self.error(error.kind(), error)
    }

    fn error(&self, kind: ErrorKind, cause: impl fmt::Display) -> Error {
        match &self.name {
            Some(name) => Error::new(kind, format!("event {name:?}: {cause}")),
            None => Error::new(kind, cause.to_string()),
        }
    }
}

/// An event that cannot have a time is still good for ordering work.
fn obstacle(context: &Bound<'_>, key: StreamKey) -> Result<Option<Fault>, Fault> {
    match context.check(key.stream) {
        Err(fault @ (Fault::Capture | Fault::Unsupported(_))) => Ok(Some(fault)),
        checked => checked.map(|()| None),
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut event = f.debug_struct("Event");
        event
            .field("name", &self.name)
            .field("backend", &self.key.device.backend())
            .finish_non_exhaustive()
    }
}
