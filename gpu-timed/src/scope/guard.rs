//! The guard of an open call, and the handle to its time.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::close::{close, close_timed, close_untimed};
use super::ending::Ending;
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
    pub const CURRENT: u64 = 1 << 2;
    /// The call has pushed a range.
    pub const RANGE: u64 = 1 << 3;
    const OPEN: NonZeroU64 = NonZeroU64::new(1 << 4).unwrap();
    const FLAGS: u32 = 5;

    #[inline]
    pub fn new(serial: u64, timer: TimedOn) -> Self {
        Self(Self::OPEN | serial << Self::FLAGS | timer as u64)
    }

    pub fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    #[inline]
    pub fn serial(self) -> u64 {
        self.0.get() >> Self::FLAGS
    }

    #[inline]
    fn has(self, flag: u64) -> bool {
        self.0.get() & flag != 0
    }

    /// Has `close` end the call, which returned `at` that time.
    #[inline(always)]
    pub fn end<R>(
        self,
        at: Tick,
        close: impl FnOnce(&mut thread::Local, Ending) -> R,
    ) -> Option<R> {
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

    #[inline(always)]
    #[cfg_attr(gpu_timed_off, allow(dead_code))]
    fn close(self) {
        match self.0.get() & Self::TIMED {
            0 => self.close_untimed(),
            1 => self.close_timed::<false>(),
            _ => self.close_timed::<true>(),
        }
    }

    #[inline(never)]
    fn close_timed<const ON_STREAM: bool>(self) {
        let at = Tick::now();
        let is_usual = !State::load().has(State::FINAL | State::TRACE);
        match is_usual
            && thread::with(
                #[inline(always)]
                |local| close_timed::<ON_STREAM>(local, self.serial(), at),
            ) == Some(true)
        {
            true => self.tidy(),
            false => self.close_with_care(at),
        }
    }

    #[inline(never)]
    fn close_untimed(self) {
        match thread::with_briefly(
            #[inline(always)]
            |local| close_untimed(local, self.serial()),
        ) {
            true => self.tidy(),
            false => self.close_with_care(Tick::ZERO),
        }
    }

    /// Undoes what the call did besides its frame.
    #[inline(always)]
    fn tidy(self) {
        #[inline(never)]
        fn tidy(opened: Opened) {
            opened.end(Tick::ZERO, |local, ending| {
                local.remove_current(ending.serial)
            });
        }
        if self.has(Self::CURRENT | Self::RANGE) {
            tidy(self);
        }
    }

    #[cold]
    #[inline(never)]
    fn close_with_care(self, at: Tick) {
        self.end(at, |local, ending| close(local, &ending));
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
        let opened = self.opened.take().filter(|_| !cfg!(gpu_timed_off));
        let receipt = opened.and_then(|opened| {
            opened.end(Tick::now(), |local, mut ending| {
                let tree = &local.log.registry.tree;
                let will_have_time = |frame: &Frame| {
                    frame.is_timed && !(frame.stream.is_host() && tree.source(frame.row).is_guess())
                };
                let own = local.frames.of(ending.serial);
                let receipt =
                    (!own.is_empty() && own.iter().all(will_have_time)).then(Arc::default);
                ending.receipt = receipt.clone();
                close(local, &ending);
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

    /// The first start mark of a call that has just begun, for a backend whose marks only the caller
    /// can write.
    #[allow(dead_code, reason = "only some features have such a backend")]
    #[inline]
    pub(crate) fn span(&self) -> Option<Handle> {
        let serial = self.opened.filter(|it| it.has(Opened::TIMED))?.serial();
        thread::with_existing(|local| {
            let own = local
                .frames
                .iter()
                .rev()
                .take_while(|it| it.serial == serial);
            own.filter_map(|frame| frame.span.start_mark()).last()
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
