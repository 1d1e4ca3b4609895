//! The guard of an open call, and the handle to its time.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::close::Ending;
use super::frame::Start;
use super::warm::Closed;
use super::{Call, thread, warm};
use crate::backend::{self, SpanId, nvtx};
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
    const WARM: u64 = 1 << 2;
    const OPEN: NonZeroU64 = NonZeroU64::new(1 << 3).unwrap();
    const FLAGS: u32 = 4;

    #[inline]
    pub fn new(serial: u64, is_timed: bool, has_range: bool) -> Self {
        let flags = (u64::from(is_timed) * Self::TIMED) | (u64::from(has_range) * Self::RANGE);
        Self(Self::OPEN | serial << Self::FLAGS | flags)
    }

    /// A call that was opened the short way.
    #[inline]
    pub fn warm(serial: u64, is_timed: bool) -> Self {
        Self(Self::new(serial, is_timed, false).0 | Self::WARM)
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
    pub fn end<R>(self, close: impl FnOnce(&mut thread::Local, Ending<'_>) -> R) -> Option<R> {
        self.end_at(Tick::now(), close)
    }

    fn end_at<R>(
        self,
        at: Tick,
        close: impl FnOnce(&mut thread::Local, Ending<'_>) -> R,
    ) -> Option<R> {
        let state = State::load();
        if state.has(State::FINAL) {
            return None;
        }
        thread::with(|local| {
            let result = close(local, Ending::new(self.serial(), at, state));
            if self.has(Self::RANGE) {
                nvtx::pop();
            }
            result
        })
    }

    #[inline]
    #[cfg_attr(gpu_timed_off, allow(dead_code))]
    fn close(self) {
        if self.has(Self::TIMED) {
            self.close_timed()
        } else {
            self.close_untimed()
        }
    }

    #[inline(never)]
    fn close_untimed(self) {
        match self
            .has(Self::WARM)
            .then(|| warm::close_skipped(self.serial()))
        {
            Some(Closed::Wholly) => {}
            Some(Closed::ButForItsStream) => self.remove_current(),
            Some(Closed::No) | None => self.close_generally(Tick::ZERO),
        }
    }

    #[inline(never)]
    fn remove_current(self) {
        thread::with(|local| local.remove_current(self.serial()));
    }

    #[inline(never)]
    fn close_timed(self) {
        let at = Tick::now();
        if !self.has(Self::WARM) || !warm::close_timed(self.serial(), at) {
            self.close_generally(at);
        }
    }

    #[inline(never)]
    fn close_generally(self, at: Tick) {
        self.end_at(at, |local, ending| local.close(&ending));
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
                // It is dropped by hand, since the compiler cannot see that there is mostly nothing to drop.
                let mut call = ManuallyDrop::new(Call::new(local, site));
                call.describe(describe);
                (!call.is_bare()).then(|| Call::open_described(&mut call))
            },
        );
        Self::of(opened.and_then(|described| described.unwrap_or_else(|| warm::open_bare(site))))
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
                let receipt = local
                    .is_timed_everywhere(opened.serial())
                    .then(Arc::default);
                local.close(&Ending {
                    receipt: receipt.as_ref(),
                    ..ending
                });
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

    /// The call's span on its first stream, for a backend whose marks only the caller can write.
    #[allow(dead_code, reason = "only some features have such a backend")]
    pub(crate) fn span(&self) -> Option<SpanId> {
        let serial = self
            .opened
            .filter(|opened| opened.has(Opened::TIMED))?
            .serial();
        thread::with(|local| {
            let first = local
                .device_timings
                .iter()
                .find(|it| it.timing.serial == serial)?;
            match &first.start {
                Start::Span(span) => Some(span.id),
                Start::Node(..) => None,
            }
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
