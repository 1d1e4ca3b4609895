//! An async call. It is opened like any other and then taken off its thread. Its frames are put on
//! whichever thread polls it, for the length of that poll.

use std::panic::AssertUnwindSafe;

use smallvec::SmallVec;

use super::ending::Ending;
use super::frame::{Detached, enclosing_spans};
use super::thread::{self, Local};
use super::{Call, close, nesting, open, recursion};
use crate::backend::{Stream, nvtx};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::SpanId;
use crate::registry::site::Site;

/// A timed async call, which ends when this drops.
#[derive(Default)]
pub struct Task(AssertUnwindSafe<Option<Suspended>>);

/// What the call had on its thread.
#[derive(Default)]
struct Suspended {
    trace_id: u64,
    /// If it has no frame, this is a copy of its caller's, for its callees to be under.
    frames: SmallVec<[Detached; 1]>,
    is_timed: bool,
    /// The spans that enclosed it on its first stream when it began.
    callers: SmallVec<[SpanId; 2]>,
    /// The stream that its callees inherit.
    current: Option<Stream>,
    /// `current` is a caller's bare `&CudaStream`, and the task may outlive that caller.
    is_borrowed: bool,
    /// That caller has gone, so the stream may be gone too.
    has_lost_stream: bool,
    range: Option<u64>,
    polls_ns: u64,
    failure: Option<Cause>,
}

impl Task {
    /// Begins the call. `describe` evaluates its options.
    pub(crate) fn open(site: &'static Site, describe: &mut dyn FnMut(&mut Call<'_>)) -> Self {
        let open = |local: &mut Local| {
            if local.state().has(State::TIMING) {
                nesting::share(local);
            }
            let mut call = Call::new(local, site);
            call.is_async = true;
            call.describe(describe);
            open::open(&mut call);
            let (serial, range) = (call.serial, call.local.async_range.take());
            drop(call);
            Suspended::take(local, serial, range)
        };
        Self(AssertUnwindSafe(thread::with(open)))
    }

    /// Runs one poll as this call's own work.
    #[inline]
    pub fn poll<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        let Some(task) = &mut *self.0 else {
            return poll();
        };
        let serial = thread::unless_final(|local| task.run(local));
        let began = task.is_timed.then(Tick::now);
        let mut task = scopeguard::guard(task, |task| {
            let poll_ns = began.map_or(0, Tick::elapsed);
            task.polls_ns += poll_ns;
            serial.map(|serial| thread::unless_final(|local| task.suspend(local, serial, poll_ns)));
        });
        // Stays in place only if the poll unwinds.
        let failure = task.failure.replace(Cause::Panicked);
        let result = poll();
        task.failure = failure;
        result
    }

    /// The call's future is being dropped unfinished.
    pub(crate) fn cancel(&mut self) {
        if let Some(task) = &mut *self.0 {
            task.failure.get_or_insert(Cause::Cancelled);
        }
    }

    #[inline(never)]
    fn end(&mut self) {
        let at = Tick::now();
        thread::unless_final(|local| self.0.take().map(|task| task.end(local, at)));
        // In a forked child or at exit, letting go of its spans could wait for a lock.
        if State::load().has(State::FINAL) {
            std::mem::forget(self.0.take());
        }
    }
}

impl Suspended {
    fn take(local: &mut Local, serial: u64, range: Option<u64>) -> Self {
        let (current, is_inherited) = match local.currents.pop_if(|it| it.serial == serial) {
            Some(own) => (own.stream, false),
            None => (local.current_stream().cloned(), true),
        };
        let (below, own) = local.frames.split_at(local.frames.start_of(serial));
        let callers = own.first().map(|it| enclosing_spans(below, &it.stream));
        let stand_in = below.last().filter(|_| own.is_empty());
        let stand_in = stand_in.map(|it| Detached::new(it.copy(), &local.log.registry));
        let mut task = Self {
            trace_id: thread::trace_id(serial),
            frames: SmallVec::from_iter(stand_in),
            is_timed: own.iter().any(|frame| frame.is_timed),
            callers: callers.into_iter().flatten().collect(),
            is_borrowed: is_inherited && current.as_ref().is_some_and(Stream::is_lent),
            current,
            range,
            ..Self::default()
        };
        task.suspend(local, serial, 0);
        task
    }

    /// Makes this call the innermost on the thread, under a new serial number.
    fn resume(&mut self, local: &mut Local) -> u64 {
        self.check_loan(local);
        local.state();
        let top = (local.frames.last()).map(|top| (top.path, local.log.registry.tree.resets));
        let is_top = |it: &Detached| it.frame.is_copy && top == Some((it.frame.path, it.resets));
        let kept = usize::from(self.frames.last().is_some_and(is_top)) * self.frames.len();
        local.attach(self.frames.drain(kept..), self.current.clone())
    }

    /// The same for a poll, in which its spans can overlap others.
    fn run(&mut self, local: &mut Local) -> u64 {
        let serial = self.resume(local);
        let first = local.frames.start_of(serial);
        let (below, own) = local.frames.split_at_mut(first);
        for frame in own {
            if frame.repeat.is_some() {
                recursion::promote_if_outlasted(frame, &local.log);
            }
            let polled_in = || enclosing_spans(below, &frame.stream).into_iter();
            (frame.span).resume(&|| polled_in().chain(self.callers.clone()).collect());
        }
        serial
    }

    /// Takes back the frames, with what the poll's callees have added to them.
    fn suspend(&mut self, local: &mut Local, serial: u64, poll_ns: u64) {
        close::close_above(local, serial);
        let mut weight = 0;
        while let Some(mut frame) = local.frames.pop_if(|frame| frame.serial == serial) {
            if frame.is_timed {
                weight = frame.sample.weight;
                frame.span.suspend();
            }
            let frame = Detached::new(frame, &local.log.registry);
            self.frames.insert(0, frame);
        }
        local.frames.charge(poll_ns.saturating_mul(weight.into()));
        local.remove_current(serial);
    }

    /// A borrowed stream is known to be alive only while its lender is below us on the thread.
    fn check_loan(&mut self, local: &Local) {
        let Some(borrowed) = self.current.as_ref().filter(|_| self.is_borrowed) else {
            return;
        };
        let key = borrowed.key();
        let mut below = local.currents.iter().filter_map(|it| it.stream.as_ref());
        if !below.any(|stream| stream.is_lent() && stream.key() == key) {
            (self.current, self.is_borrowed, self.has_lost_stream) = (None, false, true);
        }
    }

    /// Puts the call back on a thread, to end there as any other does.
    fn end(mut self, local: &mut Local, at: Tick) {
        let serial = self.resume(local);
        for index in local.frames.start_of(serial)..local.frames.len() {
            let frame = &local.frames[index];
            // A default stream is that of whichever thread and context asks for it.
            let is_another = |it: &Stream| it.key().is_ok_and(|key| key != frame.stream);
            if (frame.kept_stream.as_ref()).is_some_and(|it| self.has_lost_stream || is_another(it))
            {
                close::abandon(local, index, self.failure.unwrap_or(Cause::StreamChanged));
            }
        }
        let mut ending = Ending::new(serial, at);
        (ending.task, ending.failure) = (Some((self.trace_id, self.polls_ns)), self.failure);
        close::close(local, ending);
        self.range.into_iter().for_each(nvtx::end);
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.end();
        }
    }
}
