//! The stream of a call that names none: the thread's current one, or a guess.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Call;
use super::thread::{self, Local};
use crate::backend::{AsStream, Stream};
use crate::base::thread::thread_number;
use crate::report::{Note, NoteKind, StreamSource};

/// The one thread for which the default stream is assumed.
static ASSUMED_FOR: AtomicU64 = AtomicU64::new(NOBODY_YET);
const NOBODY_YET: u64 = 0;
const NOBODY_AGAIN: u64 = u64::MAX;

/// A stream that calls inherit, until the call or guard with this serial number ends.
pub(super) struct Current {
    pub serial: u64,
    /// `None` hides the streams below it.
    pub stream: Option<Stream>,
}

impl Local {
    #[inline]
    pub fn current_stream(&self) -> Option<&Stream> {
        self.currents.last()?.stream.as_ref()
    }

    #[inline]
    pub fn pop_current(&mut self) {
        self.currents.truncate(self.currents.len() - 1);
    }

    /// A `use_stream` guard may drop in any order, so the one to remove need not be the last.
    #[inline]
    pub fn remove_current(&mut self, serial: u64) {
        let mut later = self
            .currents
            .iter()
            .rev()
            .take_while(|current| current.serial >= serial);
        match later.position(|current| current.serial == serial) {
            None => {}
            Some(0) => self.pop_current(),
            Some(back) => drop(self.currents.remove(self.currents.len() - 1 - back)),
        }
    }
}

/// False if this thread is sure to have no stream to guess.
#[inline(always)]
pub(super) fn may_assume() -> bool {
    Stream::may_assume() && ASSUMED_FOR.load(Ordering::Relaxed) != NOBODY_AGAIN
}

impl Call<'_> {
    /// Applies the rules that follow the options and the arguments.
    pub(super) fn choose_stream(&mut self) {
        if self.is_named() || self.site.host || self.began.is_some() {
            return;
        }
        if let Some(stream) = self.local.current_stream().filter(|_| !self.site.root) {
            (self.stream, self.source) = (Some(stream.clone()), StreamSource::Current);
        } else if self.source == StreamSource::None
            && ASSUMED_FOR.load(Ordering::Relaxed) != NOBODY_AGAIN
            && let Some(stream) = Stream::assumed()
        {
            self.assume(stream);
        }
    }

    /// An event on the default stream is a barrier across all blocking streams, so with a second
    /// thread the guess would serialise the program.
    #[inline(never)]
    fn assume(&mut self, stream: Stream) {
        let (this, relaxed) = (thread_number(), Ordering::Relaxed);
        let first = ASSUMED_FOR.compare_exchange(NOBODY_YET, this, relaxed, relaxed);
        if first.is_ok() || first == Err(this) {
            (self.stream, self.source) = (Some(stream), StreamSource::Assumed);
            return;
        }
        ASSUMED_FOR.store(NOBODY_AGAIN, relaxed);
        self.local.log.registry.add_note(Note::new(
            NoteKind::AssumedStream,
            "A second thread made a timed call without a stream. Events on the default stream would \
             serialise the threads, so such calls are now on the host clock. Name the stream with \
             `stream =` or `use_stream`, or hand it on with `Parent`.",
        ));
    }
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
        serial: thread::with(|local| {
            let serial = local.next_serial();
            local.currents.push(Current {
                serial,
                stream: Some(stream),
            });
            serial
        }),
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
            thread::with(|local| local.remove_current(serial));
        }
    }
}
