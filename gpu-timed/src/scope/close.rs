//! Ends a call.

use std::sync::Arc;

use super::frame::{Credit, DeviceTiming, Start, Timing, Total};
use super::thread::{self, Local};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::{Destination, EndedCall, Receipt};
use crate::registry::{HostSample, Measured, Outcome, Registry};

/// The driver is asked whether it had started a call for this many of a row's first calls on each
/// thread, and after those for one in [`ASK_ONE_IN`].
const ASK_FIRST: u64 = 16;
const ASK_ONE_IN: u8 = 8;

/// How a call comes to its end.
#[derive(Clone, Copy)]
pub(super) struct Ending<'a> {
    pub serial: u64,
    pub at: Tick,
    pub state: State,
    /// For an async call, its number in the timeline and the time spent in its polls.
    pub task: Option<(u64, u64)>,
    pub receipt: Option<&'a Arc<Receipt>>,
    /// The call may yet be withdrawn.
    pub is_tentative: bool,
}

impl Ending<'_> {
    #[inline]
    pub fn new(serial: u64, at: Tick, state: State) -> Self {
        Self {
            serial,
            at,
            state,
            task: None,
            receipt: None,
            is_tentative: false,
        }
    }

    fn trace_id(&self) -> u64 {
        self.task
            .map_or_else(|| thread::trace_id(self.serial), |(id, _)| id)
    }

    fn sign(&self, time: Result<u64, Cause>) {
        if let Some(receipt) = self.receipt {
            receipt.expect(None);
            receipt.sign(time);
        }
    }
}

impl Timing {
    #[inline]
    pub fn is_unwinding(&self) -> bool {
        std::thread::panicking() && !self.in_panic
    }

    /// The call will have no time to give its caller, and its stream may be gone.
    pub fn abandon_credit(&mut self, registry: &Arc<Registry>) {
        if let Credit::Cover(callees) = std::mem::replace(&mut self.credit, Credit::None) {
            callees.leave(registry, self.call.within, false);
        }
    }

    #[cold]
    pub fn fail(mut self, registry: &Arc<Registry>, cause: Cause) {
        self.abandon_credit(registry);
        registry.add(&self.call, Outcome::Untimed(cause));
    }
}

impl DeviceTiming {
    /// Ends the timing without touching its stream, which may be gone.
    #[cold]
    pub fn fail(self, cause: Cause) {
        match self.start {
            Start::Span(_) => self.timing.fail(&self.registry, cause),
            Start::Node(graph, node) => {
                graph.end_node(node, Err(cause));
                self.registry.add(&self.timing.call, Outcome::Withdrawn);
            }
        }
    }
}

impl Local {
    /// Ends the call, and any that were opened after it. If a caller ended first, nothing is left.
    pub fn close(&mut self, ending: &Ending<'_>) {
        let serial = ending.serial;
        self.close_above(serial);
        let frames = self
            .frames
            .iter()
            .rev()
            .take_while(|frame| frame.serial == serial);
        for frame in frames.filter(|frame| frame.is_shared) {
            frame
                .callees
                .as_ref()
                .inspect(|it| it.end_caller(&self.log.registry, frame.row));
        }
        if let Some(timing) = self.host_timings.pop_if(|timing| timing.serial == serial) {
            self.end_on_host(timing, ending);
        } else if self
            .device_timings
            .last()
            .is_some_and(|it| it.timing.serial == serial)
        {
            self.end_on_streams(*ending);
        }
        while self.frames.pop_if(|frame| frame.serial == serial).is_some() {}
        self.remove_current(serial);
    }

    /// Whether the call is open, and is being timed on all its streams.
    pub fn is_timed_everywhere(&self, serial: u64) -> bool {
        let mut frames = self
            .frames
            .iter()
            .filter(|frame| frame.serial == serial)
            .peekable();
        frames.peek().is_some() && frames.all(|frame| frame.total == Total::Timed)
    }

    /// Counts the calls that were opened after `serial` and are still open as invalid.
    pub fn close_above(&mut self, serial: u64) {
        if self
            .frames
            .last()
            .is_some_and(|frame| frame.serial > serial)
        {
            self.close_out_of_order(serial);
        }
    }

    #[cold]
    fn close_out_of_order(&mut self, serial: u64) {
        // If this call was itself ended by a caller, the later ones have nothing to do with it. It
        // may be open without a frame, and still have lent them its stream.
        let frames = self.frames.iter().map(|frame| frame.serial);
        let mut open = frames.chain(self.currents.iter().map(|current| current.serial));
        if !open.any(|open| open == serial) {
            return;
        }
        while let Some(frame) = self.frames.pop_if(|frame| frame.serial > serial) {
            self.remove_current(frame.serial);
        }
        while let Some(timing) = self.host_timings.pop_if(|timing| timing.serial > serial) {
            timing.fail(&self.log.registry, Cause::OutOfOrder);
        }
        while let Some(timing) = self.device_timings.pop_if(|it| it.timing.serial > serial) {
            timing.fail(Cause::OutOfOrder);
        }
    }

    fn end_on_host(&mut self, timing: Timing, ending: &Ending<'_>) {
        let Some(frame) = self.frames.last().filter(|_| !timing.is_unwinding()) else {
            ending.sign(Err(Cause::Panicked));
            return timing.fail(&self.log.registry, Cause::Panicked);
        };
        let (call, ns) = (timing.call, ending.at.since(timing.call.began));
        let callees_ns = frame.callees_ns + frame.callees.as_ref().map_or(0, |it| it.settle());
        let sample = HostSample {
            call,
            ns,
            callees_ns,
            callees_host_ns: frame.callees_host_ns.max(callees_ns),
        };
        let weighted_ns = ns.saturating_mul(call.weight.into());
        if let Some(caller) = timing
            .caller_frame
            .and_then(|at| self.frames.get_mut(at as usize))
        {
            caller.add_callee(weighted_ns, matches!(timing.credit, Credit::Frame));
        }
        match timing.credit {
            Credit::None | Credit::Frame => {}
            Credit::Sum(callees) => callees.add(weighted_ns, &self.log.registry, call.within),
            Credit::Cover(callees) => callees.leave(&self.log.registry, call.within, true),
        }
        match ending.task {
            Some((_, polls_ns)) => {
                let measured = Measured {
                    host_ns: Some(polls_ns),
                    ..sample.measured()
                };
                self.log.registry.add(&call, Outcome::Timed(measured));
            }
            None if ending.is_tentative => self.log.push_tentative(sample),
            None => self.log.push(sample),
        }
        ending.sign(Ok(ns));
        self.sampling.charge(None);
        if ending.state.has(State::TRACE) {
            let slice = self.slice(ending.trace_id(), ns);
            self.log.registry.timeline.add(&call, slice, None);
        }
    }

    #[inline(never)]
    fn end_on_streams(&mut self, ending: Ending<'_>) {
        let is_own = |it: &mut DeviceTiming| it.timing.serial == ending.serial;
        let (mut begin_ns, mut host_ns, mut caller_frame) = (0, 0, None);
        while let Some(timing) = self.device_timings.pop_if(is_own) {
            if timing.timing.is_unwinding() {
                ending.sign(Err(Cause::Panicked));
                timing.fail(Cause::Panicked);
                continue;
            }
            let abilities = timing.stream.abilities();
            if !abilities.is_measured_elsewhere {
                let Timing { call, .. } = &timing.timing;
                begin_ns = timing.resumed.since(call.began) + u64::from(abilities.unseen_cost_ns);
                host_ns = ending
                    .at
                    .since(timing.resumed)
                    .saturating_mul(call.weight.into());
                caller_frame = timing.timing.caller_frame;
            }
            self.end_on_stream(timing, &ending);
        }
        if let Some(caller) = caller_frame.and_then(|at| self.frames.get_mut(at as usize)) {
            caller.add_callee(host_ns, false);
        }
        let driver_ns = begin_ns + ending.at.elapsed();
        self.log.add_driver_time(driver_ns);
        self.sampling.charge(Some(driver_ns));
    }

    fn end_on_stream(&mut self, on_stream: DeviceTiming, ending: &Ending<'_>) {
        let DeviceTiming {
            timing,
            registry,
            frame,
            key,
            stream,
            start,
            resumed,
        } = on_stream;
        let call = timing.call;
        let span = match start {
            Start::Span(span) => span,
            Start::Node(graph, node) => {
                graph.end_node(node, Ok((&stream, key)));
                ending.sign(Err(Cause::Capture));
                return registry.add(&call, Outcome::Withdrawn);
            }
        };
        let own = self
            .frames
            .iter()
            .rev()
            .take_while(|it| it.serial == ending.serial)
            .count();
        let frames = &self.frames[self.frames.len() - own..];
        let (open_ns, is_live) = (
            ending.at.since(resumed),
            !stream.abilities().is_measured_elsewhere,
        );
        let measured = Measured {
            host_ns: is_live.then(|| ending.task.map_or(open_ns, |(_, polls_ns)| polls_ns)),
            callees_host_ns: frames.last().map_or(0, |last| last.callees_host_ns),
            overlapped: span.overlaps,
            ..Measured::default()
        };
        let callees = frames.get(frame).and_then(|frame| frame.callees.clone());
        let length_ns = if is_live {
            ending.at.since(call.began)
        } else {
            0
        };
        let slice = ending
            .state
            .has(State::TRACE)
            .then(|| self.slice(ending.trace_id(), length_ns));
        let (caller, cover) = match timing.credit {
            Credit::None | Credit::Frame => (None, None),
            Credit::Sum(callees) => (Some(callees), None),
            Credit::Cover(callees) => (None, Some((callees, registry.clone()))),
        };
        // No call is left out for being short: a row's mean says little about each of its calls.
        let is_early = self.log.counts(call.row).started.get() <= ASK_FIRST;
        let asked_one_in = if is_early { 1 } else { ASK_ONE_IN };
        let asks = self.sampling.random.u8(..asked_one_in) == 0;
        let measured = Measured {
            asked_one_in,
            ..measured
        };
        let receipt = ending.receipt.cloned();
        receipt
            .as_ref()
            .inspect(|receipt| receipt.expect(Some(&span).filter(|_| !ending.is_tentative)));
        let ended = EndedCall {
            registry,
            call,
            measured,
            open_ns,
            caller,
            callees,
            slice,
            receipt,
        };
        span.end(Destination::Call(ended), asks);
        if let Some((callees, registry)) = cover {
            callees.leave(&registry, call.within, true);
        }
    }
}
