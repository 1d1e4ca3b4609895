//! An async call. It is opened like any other, then taken off its thread, and stands on whichever
//! thread polls it only for the length of that poll.

use std::panic::AssertUnwindSafe;

use super::call::{self, Description};
use super::close::Ending;
use super::thread::{self, Frame, Leg, Local, Timing};
use super::{Call, Entry, Guard};
use crate::clock::Tick;
use crate::registry::Cause;
use crate::report::StreamSource;
use crate::site::Site;
use crate::state::{State, keeping_errno};
use crate::{Stream, nvtx};

/// A timed async call, which ends when this drops.
#[derive(Default)]
pub struct Task(AssertUnwindSafe<Option<Parked>>);

#[derive(Default)]
struct Parked {
    id: u64,
    frame: Option<Frame>,
    timing: Option<Timing>,
    /// The first apart, so that the usual call allocates nothing.
    leg: Option<Leg>,
    more_legs: Vec<Leg>,
    /// The stream that its callees inherit.
    current: Option<Stream>,
    /// `current` is a caller's borrowed stream, and the task may outlive that caller.
    is_borrowed: bool,
    range: Option<u64>,
    polls_ns: u64,
    failure: Option<Cause>,
}

impl Task {
    /// Begins the call. `describe` evaluates its options, and runs only if they are needed.
    #[inline]
    pub fn start(site: &'static Site, describe: impl FnMut(&mut Call<'_>)) -> Self {
        let mut description = None;
        if State::load().is_idle() || !call::describe(site, &mut description, describe) {
            return Self::default();
        }
        Self::open(site, description.get_or_insert_with(Description::blank))
    }

    fn open(site: &'static Site, call: &mut Description) -> Self {
        let parked = keeping_errno(|| thread::with(|local| Parked::open(local, site, call)));
        Self(AssertUnwindSafe(parked))
    }

    /// Runs one poll as this call's own work.
    #[inline]
    pub fn poll<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        let Some(parked) = &mut *self.0 else {
            return poll();
        };
        let _standing = parked.stand();
        // Stays in place only if the poll unwinds.
        let failure = parked.failure.replace(Cause::Panicked);
        let began = parked.is_timed().then(Tick::now);
        let result = poll();
        parked.polls_ns += began.map_or(0, Tick::elapsed);
        parked.failure = failure;
        result
    }
}

impl Parked {
    fn open(local: &mut Local, site: &'static Site, call: &mut Description) -> Self {
        let mut range = None;
        let entry = local.open::<true>(site, call, |name| range = Some(nvtx::start(name)));
        let serial = entry.serial();
        let (mut frame, mut leg, mut more_legs) = (None, None, Vec::new());
        while let Some(earlier) = local.frames.pop_if(|frame| frame.serial == serial) {
            frame = Some(earlier);
        }
        while let Some(earlier) = local.legs.pop_if(|leg| leg.timing.serial == serial) {
            more_legs.extend(leg.replace(earlier));
        }
        let (source, current) = match local.currents.pop_if(|current| current.serial == serial) {
            Some(own) => (StreamSource::Argument, own.stream),
            None => (
                StreamSource::Current,
                local
                    .currents
                    .last()
                    .and_then(|current| current.stream.clone()),
            ),
        };
        let parked = Self {
            id: thread::trace_id(serial),
            // A call that is filtered out or recursive hands its own caller on to its callees.
            frame: frame.or(local.frames.last().copied()),
            timing: local.timings.pop_if(|timing| timing.serial == serial),
            leg,
            more_legs,
            is_borrowed: source == StreamSource::Current
                && current.as_ref().is_some_and(Stream::is_lent),
            current,
            range,
            ..Self::default()
        };
        local.release_if_retired();
        parked
    }

    fn is_timed(&self) -> bool {
        self.timing.is_some() || self.leg.is_some()
    }

    /// Makes this call the innermost on the thread.
    fn stand(&mut self) -> Guard {
        if State::load().has(State::FINAL) {
            return Guard::inert();
        }
        let entry = thread::with(|local| {
            self.check_loan(local);
            let serial = local.push_current(self.current.clone());
            local
                .frames
                .extend(self.frame.map(|frame| Frame { serial, ..frame }));
            Entry(serial | Entry::FRAME | Entry::CURRENT)
        });
        Guard::of(entry.unwrap_or(Entry::NOTHING))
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
            if self.leg.is_some() {
                self.failure.get_or_insert(Cause::StreamChanged);
            }
        }
    }

    fn close(&mut self, local: &mut Local, ending: Ending) {
        self.check_loan(local);
        if let Some(timing) = self.timing {
            match self.failure {
                Some(cause) => local.log(timing.ticket.untimed(cause)),
                None => local.end_timing(timing, ending),
            }
        }
        for leg in self.leg.take().into_iter().chain(self.more_legs.drain(..)) {
            // A default stream is whichever thread's and context's asks for it.
            let moved = || {
                leg.stream
                    .key()
                    .is_ok_and(|key| key != leg.key)
                    .then_some(Cause::StreamChanged)
            };
            match self.failure.or_else(moved) {
                Some(cause) => local.discard(leg, cause),
                None => local.end_leg(leg, ending),
            }
        }
        local.release_if_retired();
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            keeping_errno(|| self.end());
        }
    }
}

impl Task {
    fn end(&mut self) {
        let Some(mut parked) = self.0.take() else {
            return;
        };
        let state = State::load();
        if state.has(State::FINAL) {
            return std::mem::forget(parked);
        }
        if parked.is_timed() {
            let ending = Ending {
                at: Tick::now(),
                state,
                task: Some((parked.id, parked.polls_ns)),
            };
            thread::with(|local| {
                local.state();
                parked.close(local, ending);
            });
        }
        if let Some(range) = parked.range {
            nvtx::end(range);
        }
    }
}
