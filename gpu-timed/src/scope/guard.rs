//! The guard of an open call, and the handle to its time.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::close::{Ending, close};
use super::frame::Frame;
use super::{Call, open, thread};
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
#[must_use = "the call ends when the guard drops, so `let _ = scope!(...)` times nothing; bind it with `let _name =`"]
pub struct Guard {
    pub(super) opened: Option<Opened>,
    thread: PhantomData<*const ()>,
}

/// A call's serial number, and in the bits below it what its end has to do. One word, so that a
/// guard lives in a register.
#[derive(Clone, Copy)]
pub(super) struct Opened(NonZeroU64);

impl Opened {
    const TIMED: u64 = 1;
    const RANGE: u64 = 1 << 1;
    const OPEN: NonZeroU64 = NonZeroU64::new(1 << 2).unwrap();
    const FLAGS: u32 = 3;

    #[inline]
    pub fn new(serial: u64, is_timed: bool, has_range: bool) -> Self {
        let flags = (u64::from(is_timed) * Self::TIMED) | (u64::from(has_range) * Self::RANGE);
        Self(Self::OPEN | serial << Self::FLAGS | flags)
    }

    #[inline]
    pub fn serial(self) -> u64 {
        self.0.get() >> Self::FLAGS
    }

    #[inline]
    fn has(self, flag: u64) -> bool {
        self.0.get() & flag != 0
    }

    /// Reads the clock before anything else, and has `close` end the call.
    #[inline(always)]
    pub fn end<R>(self, close: impl FnOnce(&mut thread::Local, Ending<'_>) -> R) -> Option<R> {
        let at = if self.has(Self::TIMED) {
            Tick::now()
        } else {
            Tick::ZERO
        };
        let state = State::load();
        if state.has(State::FINAL) {
            return None;
        }
        thread::with(
            #[inline(always)]
            |local| {
                let result = close(local, Ending::new(self.serial(), at, state));
                if self.has(Self::RANGE) {
                    nvtx::pop();
                }
                result
            },
        )
    }

    #[inline(never)]
    #[cfg_attr(gpu_timed_off, allow(dead_code))]
    fn close(self) {
        self.end(
            #[inline(always)]
            |local, ending| close(local, &ending),
        );
    }
}

impl Guard {
    #[doc(hidden)]
    #[inline(always)]
    pub const fn inert() -> Self {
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
                let mut call = Call::new(local, site);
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
        let opened = self.opened.take().filter(|_| !cfg!(gpu_timed_off));
        let receipt = opened.and_then(|opened| {
            opened.end(|local, ending| {
                let mut own = local.frames_of(opened.serial()).peekable();
                let is_timed = own.peek().is_some() && own.all(|frame| frame.timing.is_some());
                drop(own);
                let receipt = is_timed.then(Arc::default);
                close(
                    local,
                    &Ending {
                        receipt: receipt.as_ref(),
                        ..ending
                    },
                );
                receipt
            })
        });
        CallTime(receipt.flatten())
    }

    /// The call's number in the timeline, if it is timed.
    pub(crate) fn trace_id(&self) -> Option<u64> {
        let opened = self.opened.filter(|opened| opened.has(Opened::TIMED))?;
        Some(thread::trace_id(opened.serial()))
    }

    /// The call's start mark on its first stream, for a backend whose marks only the caller can write.
    #[allow(dead_code, reason = "only some features have such a backend")]
    pub(crate) fn span(&self) -> Option<Handle> {
        let serial = self
            .opened
            .filter(|opened| opened.has(Opened::TIMED))?
            .serial();
        thread::with(|local| {
            Some(
                local
                    .frames_of(serial)
                    .find_map(Frame::span_mut)?
                    .start_mark(),
            )
        })?
    }
}

// With timing compiled away every guard is inert, and a destructor would link the whole crate in.
#[cfg(not(gpu_timed_off))]
impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(opened) = self.opened {
            opened.close();
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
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
        let receipt = self.0.as_ref().ok_or_else(|| {
            let text = "the call was not timed: timing is off, the call was left out, or a note in the report says why";
            Error::new(ErrorKind::Unsupported, text)
        })?;
        let outcome = thread::muted(|| receipt.poll()).transpose();
        outcome
            .map(|ns| ns.map(Duration::from_nanos))
            .map_err(|cause| match cause {
                Cause::Driver(text) | Cause::Source(text) => Error::new(ErrorKind::Driver, text),
                Cause::Unsupported(text) => Error::new(ErrorKind::Unsupported, text),
                _ => Error::new(
                    ErrorKind::Unsupported,
                    "the call has no time; a note in the report says why",
                ),
            })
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
