//! The timed path. All its state is the thread's own, and a warm call takes no lock that threads
//! on other streams share.

mod budget;
mod call;
mod choice;
mod close;
mod graph;
mod open;
mod plain;
mod slots;
mod task;
mod thread;
#[cfg(feature = "opencl")]
mod track;

use std::fmt;
use std::marker::PhantomData;

use crate::clock::Tick;
use crate::site::{Named, OTHER, Site};
use crate::state::{State, keeping_errno};
use crate::{AsStream, Stream, lifecycle, nvtx};
pub use call::Call;
use call::Description;
pub(crate) use graph::{capture_into, replay};
pub use task::Task;
pub(crate) use thread::muted;
#[cfg(feature = "opencl")]
pub(crate) use track::track;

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
#[must_use = "the call ends when the guard drops; bind it with `let _name =`"]
pub struct Guard {
    entry: Entry,
    thread: PhantomData<*const ()>,
}

/// A call's serial number on its thread, and in the bits below it what the call has opened.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry(u64);

impl Entry {
    const NOTHING: Self = Self(0);
    const FRAME: u64 = 1;
    const TIMING: u64 = 1 << 1;
    const LEGS: u64 = 1 << 2;
    const CURRENT: u64 = 1 << 3;
    const RANGE: u64 = 1 << 4;
    /// The timing has no more to it than a `Brief` holds.
    const BRIEF: u64 = 1 << 5;
    /// The distance between serial numbers.
    const STEP: u64 = 1 << 6;

    #[inline]
    fn has(self, parts: u64) -> bool {
        self.0 & parts != 0
    }

    #[inline]
    fn serial(self) -> u64 {
        self.0 & !(Self::STEP - 1)
    }
}

impl Guard {
    #[doc(hidden)]
    #[inline(always)]
    pub const fn inert() -> Self {
        Self::of(Entry::NOTHING)
    }

    #[inline(always)]
    const fn of(entry: Entry) -> Self {
        Self {
            entry,
            thread: PhantomData,
        }
    }

    #[inline(always)]
    #[cfg_attr(gpu_timed_off, expect(dead_code))]
    fn end(&self) {
        if self.entry != Entry::NOTHING {
            plain::close(self.entry);
        }
    }

    /// The call's number in the timeline, if it is timed.
    pub(crate) fn trace_id(&self) -> Option<u64> {
        self.entry
            .has(Entry::TIMING | Entry::LEGS)
            .then(|| thread::trace_id(self.entry.serial()))
    }
}

// With timing compiled away every guard is inert, and a destructor would link the whole crate in.
#[cfg(not(gpu_timed_off))]
impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

/// Begins a call. `describe` evaluates its options, and runs only if they are needed.
#[inline(always)]
pub fn enter(site: &'static Site, describe: impl FnMut(&mut Call<'_>)) -> Guard {
    if State::load().is_idle() {
        return Guard::inert();
    }
    Guard::of(begin(site, describe))
}

/// Generic, so that nothing is left of it for a function with nothing to describe.
#[inline(never)]
fn begin(site: &'static Site, describe: impl FnMut(&mut Call<'_>)) -> Entry {
    let mut description = None;
    if !call::describe(site, &mut description, describe) {
        return Entry::NOTHING;
    }
    let Some(description) = &mut description else {
        // There is nothing to drop, which the compiler cannot see.
        std::mem::forget(description);
        return plain::open(site);
    };
    plain::open_described(site, description)
}

#[inline(never)]
fn open(site: &'static Site, description: &mut Description) -> Entry {
    keeping_errno(|| thread::with(|local| local.open::<false>(site, description, nvtx::push)))
        .unwrap_or(Entry::NOTHING)
}

/// Begins a call that has a name and no annotation.
pub(crate) fn enter_named(named: Named<'_>, describe: impl FnMut(&mut Call<'_>)) -> Guard {
    match named_site(named) {
        Some(site) => enter(site, describe),
        None => Guard::inert(),
    }
}

fn named_site(named: Named<'_>) -> Option<&'static Site> {
    if State::load().is_idle() {
        return None;
    }
    thread::with(|local| {
        lifecycle::install_hooks();
        local.names.site(named).unwrap_or(&OTHER)
    })
}

#[inline(never)]
fn close(entry: Entry, at: Tick) {
    let state = State::load();
    if state.has(State::FINAL) {
        return;
    }
    keeping_errno(|| {
        thread::with(|local| local.close(entry, at, state));
        if entry.has(Entry::RANGE) {
            nvtx::pop();
        }
    });
}

/// Makes `stream` the thread's current stream until the guard drops. A timed call that names no
/// stream and has none among its arguments is timed on it.
///
/// ```
/// use gpu_timed::{mock, report::StreamSource, scope, use_stream};
///
/// let stream = mock::Clock::new().stream(0);
/// let _current = use_stream(&stream);
/// drop(scope!("step"));
/// assert_eq!(gpu_timed::snapshot().rows[0].stream_source, StreamSource::Current);
/// ```
pub fn use_stream(stream: &(impl AsStream + ?Sized)) -> StreamGuard {
    let stream = Stream::of(stream);
    StreamGuard {
        serial: thread::with(|local| local.push_current(Some(stream))),
        thread: PhantomData,
    }
}

/// Keeps a stream current. [`use_stream`] returns one.
///
/// ```
/// let on_the_host: gpu_timed::StreamGuard = gpu_timed::use_stream(&gpu_timed::Stream::host());
/// drop(on_the_host);
/// ```
#[derive(Debug)]
#[must_use = "the stream is current until the guard drops; bind it with `let _name =`"]
pub struct StreamGuard {
    serial: Option<u64>,
    thread: PhantomData<*const ()>,
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            thread::with(|local| {
                local.remove_current(serial);
                local.release_if_retired();
            });
        }
    }
}
