//! The guard of an open call, and the handle to its time.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::close::{close, close_simple};
use super::ending::Ending;
use super::frame::Frame;
use super::thread::{self, Local};
use super::{Call, open};
use crate::backend::{self, Handle, nvtx};
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::base::{Cause, Error, ErrorKind};
use crate::collect::Receipt;
use crate::registry::site::Site;

/// A timed call, which ends when this drops. [`scope!`](crate::scope!) returns one.
///
/// Guards must drop in the reverse of the order they were made in, on their own thread. One that
/// drops early ends those made after it, which then count as `invalid`.
///
/// ```
/// let upload: gpu_timed::Guard = gpu_timed::scope!("upload");
/// drop(upload);
/// assert_eq!(gpu_timed::snapshot().rows[0].calls, 1);
/// ```
#[derive(Debug)]
#[must_use = "the call ends when the guard drops, so `let _ = scope!(...)` times nothing; bind it with `let _name =`"]
pub struct Guard {
    pub(super) opened: Option<Opened>,
    thread: PhantomData<*const ()>,
}

/// A call's serial number, and in the bits below it what its end has to do. One word, so that a
/// guard lives in a register.
#[derive(Debug, Clone, Copy)]
pub(super) struct Opened(NonZeroU64);

/// What a call is timed on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimedOn {
    None = 0,
    Host = 1,
    Stream = 2,
}

impl Opened {
    const TIMED: u64 = TimedOn::Host as u64 | TimedOn::Stream as u64;
    /// The call has set the current stream.
    const CURRENT: u64 = 1 << 2;
    /// The call has pushed a range.
    const RANGE: u64 = 1 << 3;
    const OPEN: NonZeroU64 = NonZeroU64::new(1 << 4).unwrap();
    const FLAGS: u32 = 5;

    #[inline]
    pub fn new(serial: u64, timer: TimedOn) -> Self {
        Self(Self::OPEN | serial << Self::FLAGS | timer as u64)
    }

    pub fn with(self, is_current: bool, has_range: bool) -> Self {
        let current = if is_current { Self::CURRENT } else { 0 };
        Self(self.0 | current | if has_range { Self::RANGE } else { 0 })
    }

    #[inline]
    pub fn serial(self) -> u64 {
        self.0.get() >> Self::FLAGS
    }

    #[inline]
    fn has(self, flag: u64) -> bool {
        self.0.get() & flag != 0
    }

    /// Has `close` end the call, and then pops its range.
    pub fn end<R>(self, close: impl FnOnce(&mut Local) -> R) -> Option<R> {
        thread::unless_final(|local| {
            let result = close(local);
            self.has(Self::RANGE).then(nvtx::pop);
            result
        })
    }

    /// `TIMER` is the call's [`TimedOn`].
    #[inline(never)]
    #[cfg_attr(gpu_timed_off, allow(dead_code))]
    fn close<const TIMER: usize>(self) {
        let timer = [TimedOn::None, TimedOn::Host, TimedOn::Stream][TIMER];
        let at = if TIMER == 0 { Tick::ZERO } else { Tick::now() };
        let is_closed = match timer {
            TimedOn::None => thread::with_briefly(|it| close_simple(it, self.serial(), timer, at)),
            _ if State::load().has(State::FINAL | State::TRACE) => false,
            _ => thread::with(
                #[inline(always)]
                |local| close_simple(local, self.serial(), timer, at),
            )
            .unwrap_or(false),
        };
        if !is_closed || self.has(Self::CURRENT | Self::RANGE) {
            self.close_rest(at, is_closed);
        }
    }

    #[cold]
    #[inline(never)]
    fn close_rest(self, at: Tick, is_closed: bool) {
        self.end(|local| match is_closed {
            true => local.remove_current(self.serial()),
            false => close(local, Ending::new(self.serial(), at)),
        });
    }
}

impl Guard {
    #[inline(always)]
    pub(crate) const fn inert() -> Self {
        Self::of(None)
    }

    #[inline(always)]
    const fn of(opened: Option<Opened>) -> Self {
        Self {
            opened,
            thread: PhantomData,
        }
    }

    /// Begins a call. `describe` evaluates its options. This is generic, so that nothing is left of
    /// the description for a function that has nothing to describe.
    #[inline(never)]
    pub(crate) fn open(site: &'static Site, describe: impl FnMut(&mut Call<'_>)) -> Self {
        let opened = thread::with(
            #[inline(always)]
            |local| {
                // `open` leaves nothing to drop, which the compiler cannot see.
                let mut call = std::mem::ManuallyDrop::new(Call::new(local, site));
                call.describe(describe);
                open::open(&mut call)
            },
        );
        Self::of(opened.flatten())
    }

    /// Ends the call now, and gives a handle to its own time, for a log line or a header. The call
    /// counts in the report as any other does, and nothing more is put on its stream.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = gpu_timed::mock::Clock::new();
    /// # let stream = clock.stream(0);
    /// let request = gpu_timed::scope!("request", stream = stream);
    /// stream.launch(Duration::from_millis(4));
    /// let time = request.finish();
    /// assert_eq!(time.try_elapsed()?, None);
    ///
    /// clock.advance(Duration::from_millis(4)); // the program waits for its results
    /// assert_eq!(time.try_elapsed()?, Some(Duration::from_millis(4)));
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    pub fn finish(mut self) -> CallTime {
        let Some(opened) = self.opened.take().filter(|_| !cfg!(gpu_timed_off)) else {
            return CallTime(None);
        };
        let mut ending = Ending::new(opened.serial(), Tick::now());
        let receipt = opened.end(|local| {
            let is_unknown = |it: &Frame| local.log.registry.tree.source(it.row).is_guess();
            let has_time = |it: &Frame| it.is_timed && !(it.stream.is_host() && is_unknown(it));
            let own = local.frames.of(ending.serial);
            let receipt = (!own.is_empty() && own.iter().all(has_time)).then(Arc::default);
            ending.receipt = receipt.clone();
            close(local, ending);
            receipt
        });
        CallTime(receipt.flatten())
    }

    /// The call's number in the timeline, if it is timed.
    pub(crate) fn trace_id(&self) -> Option<u64> {
        let opened = self.opened.filter(|opened| opened.has(Opened::TIMED))?;
        Some(thread::trace_id(opened.serial()))
    }

    /// The first start mark of a call that has just begun, for a backend whose marks only the caller
    /// can write.
    #[allow(dead_code, reason = "only some features have such a backend")]
    #[inline]
    pub(crate) fn span(&self) -> Option<Handle> {
        let serial = self.opened.filter(|it| it.has(Opened::TIMED))?.serial();
        thread::with_existing(|local| {
            let own = (local.frames.iter().rev()).take_while(|it| it.serial == serial);
            own.filter_map(|frame| frame.span.start_mark()).last()
        })?
    }
}

// With timing compiled away every guard is inert, and a destructor would link the whole crate in.
#[cfg(not(gpu_timed_off))]
impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(opened) = self.opened else { return };
        match opened.0.get() & Opened::TIMED {
            0 => opened.close::<0>(),
            1 => opened.close::<1>(),
            _ => opened.close::<2>(),
        }
    }
}

/// The time of one call, which [`Guard::finish`] returns. It can go to another thread.
///
/// ```
/// let time: gpu_timed::CallTime = gpu_timed::scope!("parse").finish();
/// assert!(time.try_elapsed()?.is_some());
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Clone)]
pub struct CallTime(Option<Arc<Receipt>>);

const NO_TIME: &str = "the call has no time; a note in the report says why";
const NOT_TIMED: &str = "the call was not timed: timing is off, the call was left out, or a note in the report says why";

impl CallTime {
    /// The call's time, or `None` while the device has not finished it. It never waits. For a call
    /// on several streams it is the longest.
    ///
    /// # Errors
    ///
    /// If the call will never have a time: timing is off, sampling or the filter left the call out,
    /// or the driver failed.
    pub fn try_elapsed(&self) -> Result<Option<Duration>, Error> {
        backend::usable()?;
        let outcome = (self.0.as_ref()).map(|receipt| thread::muted(|| receipt.poll()));
        let (kind, text) = match outcome.map(Option::transpose) {
            Some(Ok(ns)) => return Ok(ns.map(Duration::from_nanos)),
            Some(Err(Cause::Driver(text) | Cause::Source(text))) => (ErrorKind::Driver, text),
            Some(Err(Cause::Unsupported(text))) => (ErrorKind::Unsupported, text),
            Some(Err(_)) => (ErrorKind::Unsupported, NO_TIME),
            None => (ErrorKind::Unsupported, NOT_TIMED),
        };
        Err(Error::new(kind, text))
    }
}

impl fmt::Debug for CallTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallTime").finish_non_exhaustive()
    }
}

// No lock here is held while the program's code runs, so its panic leaves nothing half changed.
impl std::panic::UnwindSafe for CallTime {}
impl std::panic::RefUnwindSafe for CallTime {}
