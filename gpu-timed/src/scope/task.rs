//! An async call. It is opened like any other and then taken off its thread. Its frames are put on
//! whichever thread polls it, for the length of that poll.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Call;
use super::close::Ending;
use super::current::Current;
use super::frame::{DeviceTiming, Frame, Timing};
use super::thread::{self, Local};
use crate::backend::{Stream, nvtx};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::registry::Registry;
use crate::registry::site::Site;

/// A timed async call, which ends when this drops.
#[derive(Default)]
pub struct Task(AssertUnwindSafe<Option<Suspended>>);

/// What the call had on its thread.
struct Suspended {
    trace_id: u64,
    /// The registry that `frames` and `host_timing` belong to.
    registry: Arc<Registry>,
    frames: SmallVec<[Frame; 1]>,
    /// The call has no row, so `frames` is an outline of its caller, for its callees to be under.
    is_callers: bool,
    host_timing: Option<Timing>,
    device_timings: SmallVec<[DeviceTiming; 1]>,
    /// The stream that its callees inherit.
    current: Option<Stream>,
    /// `current` is a caller's bare `&CudaStream`, and the task may outlive that caller.
    is_borrowed: bool,
    range: Option<u64>,
    polls_ns: u64,
    failure: Option<Cause>,
}

/// A poll in progress.
struct Polling<'a> {
    task: &'a mut Suspended,
    serial: Option<u64>,
}

impl Task {
    /// Begins the call. `describe` evaluates its options.
    pub(crate) fn open(site: &'static Site, describe: &mut dyn FnMut(&mut Call<'_>)) -> Self {
        let open = |local: &mut Local| {
            let mut range = None;
            let serial = local.open(site, describe, Some(&mut range))?.serial();
            Some(Suspended::take(local, serial, range))
        };
        Self(AssertUnwindSafe(thread::with(open).flatten()))
    }

    /// Runs one poll as this call's own work.
    #[inline]
    pub fn poll<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        let Some(task) = &mut *self.0 else {
            return poll();
        };
        let polling = Polling::begin(task);
        // Stays in place only if the poll unwinds.
        let failure = polling.task.failure.replace(Cause::Panicked);
        let began = polling.task.is_timed().then(Tick::now);
        let result = poll();
        polling.task.polls_ns += began.map_or(0, Tick::elapsed);
        polling.task.failure = failure;
        result
    }
}

impl<'a> Polling<'a> {
    fn begin(task: &'a mut Suspended) -> Self {
        let is_over = State::load().has(State::FINAL);
        let serial = (!is_over)
            .then(|| thread::with(|local| task.resume(local)))
            .flatten();
        Self { task, serial }
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        if let Some(serial) = self.serial.filter(|_| !State::load().has(State::FINAL)) {
            thread::with(|local| self.task.suspend(local, serial));
        }
    }
}

impl Suspended {
    fn take(local: &mut Local, serial: u64, range: Option<u64>) -> Self {
        let first = local.frames.partition_point(|frame| frame.serial < serial);
        let mut frames = SmallVec::from_iter(local.frames.drain(first..));
        let is_callers = frames.is_empty();
        frames.extend(
            local
                .frames
                .last()
                .filter(|_| is_callers)
                .map(Frame::outline),
        );
        let first = local
            .device_timings
            .partition_point(|it| it.timing.serial < serial);
        let (current, is_inherited) = match local.currents.pop_if(|it| it.serial == serial) {
            Some(own) => (own.stream, false),
            None => (local.current_stream().cloned(), true),
        };
        Self {
            trace_id: thread::trace_id(serial),
            registry: local.log.registry.clone(),
            frames,
            is_callers,
            host_timing: local.host_timings.pop_if(|timing| timing.serial == serial),
            device_timings: local.device_timings.drain(first..).collect(),
            is_borrowed: is_inherited && current.as_ref().is_some_and(Stream::is_lent),
            current,
            range,
            polls_ns: 0,
            failure: None,
        }
    }

    fn is_timed(&self) -> bool {
        self.host_timing.is_some() || !self.device_timings.is_empty()
    }

    /// Makes this call the innermost on the thread, under a new serial number.
    fn resume(&mut self, local: &mut Local) -> u64 {
        local.state();
        self.follow_reset(local);
        self.check_loan(local);
        let serial = local.next_serial();
        let is_under_caller = self.is_callers
            && local.frames.last().map(|it| it.path) == self.frames.last().map(|it| it.path);
        if !is_under_caller {
            let frames = self.frames.iter().map(|frame| Frame {
                serial,
                ..frame.clone()
            });
            local.frames.extend(frames);
        }
        local.currents.push(Current {
            serial,
            stream: self.current.clone(),
        });
        serial
    }

    /// Takes back the frames, with what the poll's callees have added to them.
    fn suspend(&mut self, local: &mut Local, serial: u64) {
        self.follow_reset(local);
        local.close_above(serial);
        for own in self.frames.iter_mut().rev() {
            if let Some(frame) = local.frames.pop_if(|frame| frame.serial == serial) {
                *own = frame;
            }
        }
        local.leave(serial);
    }

    fn follow_reset(&mut self, local: &Local) {
        let registry = &local.log.registry;
        if !Arc::ptr_eq(registry, &self.registry) {
            self.frames
                .iter_mut()
                .for_each(|frame| frame.import(registry, &self.registry));
            (self.registry, self.host_timing) = (registry.clone(), None);
        }
    }

    /// A borrowed stream is known to be alive only while its lender is below us on the thread.
    fn check_loan(&mut self, local: &Local) {
        let Some(key) = self
            .current
            .as_ref()
            .filter(|_| self.is_borrowed)
            .map(Stream::key)
        else {
            return;
        };
        let mut below = local
            .currents
            .iter()
            .filter_map(|current| current.stream.as_ref());
        if !below.any(|stream| stream.is_lent() && stream.key() == key) {
            (self.current, self.is_borrowed) = (None, false);
            if !self.device_timings.is_empty() {
                self.failure.get_or_insert(Cause::StreamChanged);
            }
        }
    }

    /// Puts the call back on a thread, to end there as any other does.
    fn end(mut self, local: &mut Local, at: Tick, state: State) {
        let serial = self.resume(local);
        // Dropping the task in another's panic is no panic of its own.
        let resumed = |timing| Timing {
            serial,
            in_panic: true,
            ..timing
        };
        match (self.host_timing, self.failure) {
            (Some(timing), Some(cause)) => timing.fail(&self.registry, cause),
            (timing, _) => local.host_timings.extend(timing.map(resumed)),
        }
        for on_stream in self.device_timings {
            // A default stream is that of whichever thread and context asks for it.
            let has_moved = || on_stream.stream.key().is_ok_and(|key| key != on_stream.key);
            match self
                .failure
                .or_else(|| has_moved().then_some(Cause::StreamChanged))
            {
                Some(cause) => on_stream.fail(cause),
                None => local.device_timings.push(DeviceTiming {
                    timing: resumed(on_stream.timing),
                    ..on_stream
                }),
            }
        }
        let task = Some((self.trace_id, self.polls_ns));
        local.close(&Ending {
            task,
            ..Ending::new(serial, at, state)
        });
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

impl Task {
    fn end(&mut self) {
        let (at, state) = (Tick::now(), State::load());
        if state.has(State::FINAL) {
            return std::mem::forget(self.0.take());
        }
        thread::with(|local| self.0.take().map(|task| task.end(local, at, state)));
    }
}
