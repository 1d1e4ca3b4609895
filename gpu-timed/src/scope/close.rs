//! Ends a call.

use super::thread::{self, Leg, Local, Start, Timing};
use super::{Entry, graph};
use crate::clock::Tick;
use crate::collect;
use crate::registry::{Cause, Measured, Outcome};
use crate::state::State;

/// How a call came to its end.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub at: Tick,
    pub state: State,
    /// For an async call, its number in the timeline and the time spent in its polls.
    pub task: Option<(u64, u64)>,
}

impl Timing {
    #[inline(always)]
    fn is_unwinding(&self) -> bool {
        std::thread::panicking() && !self.in_panic
    }
}

impl Local {
    pub fn close(&mut self, entry: Entry, at: Tick, state: State) {
        let serial = entry.serial();
        if self
            .frames
            .last()
            .is_some_and(|frame| frame.serial > serial)
        {
            self.close_above(serial);
        }
        // If a caller ended first, this finds nothing left of the call.
        while self.frames.pop_if(|frame| frame.serial == serial).is_some() {}
        let ending = Ending {
            at,
            state,
            task: None,
        };
        if entry.has(Entry::TIMING)
            && let Some(timing) = self.timings.pop_if(|timing| timing.serial == serial)
        {
            match timing.is_unwinding() {
                true => self.log(timing.ticket.untimed(Cause::Panicked)),
                false => self.end_timing(timing, ending),
            }
        }
        if entry.has(Entry::LEGS) {
            self.close_legs(serial, ending);
        }
        if entry.has(Entry::CURRENT) {
            self.remove_current(serial);
        }
        self.release_if_retired();
    }

    #[inline(never)]
    fn close_legs(&mut self, serial: u64, ending: Ending) {
        while let Some(leg) = self.legs.pop_if(|leg| leg.timing.serial == serial) {
            match leg.timing.is_unwinding() {
                true => self.discard(leg, Cause::Panicked),
                false => self.end_leg(leg, ending),
            }
        }
    }

    #[cold]
    fn close_above(&mut self, serial: u64) {
        // A call that a caller has ended is below nothing. One with no frame may still have lent
        // its stream to those above it.
        let frames = self.frames.iter().map(|frame| frame.serial);
        if !frames
            .chain(self.currents.iter().map(|current| current.serial))
            .any(|open| open == serial)
        {
            return;
        }
        while let Some(frame) = self.frames.pop_if(|frame| frame.serial > serial) {
            self.remove_current(frame.serial);
        }
        while let Some(timing) = self.timings.pop_if(|timing| timing.serial > serial) {
            self.log(timing.ticket.untimed(Cause::OutOfOrder));
        }
        while let Some(leg) = self.legs.pop_if(|leg| leg.timing.serial > serial) {
            self.discard(leg, Cause::OutOfOrder);
        }
    }

    #[inline(always)]
    pub fn end_timing(&mut self, Timing { serial, ticket, .. }: Timing, ending: Ending) {
        let ns = ending.at.since(ticket.began);
        let host_ns = ending.task.map(|(_, polls)| polls);
        self.log(ticket.timed(Measured {
            ns,
            host_ns,
            ..Measured::default()
        }));
        if let Some(budget) = &mut self.budget {
            budget.charge(None);
        }
        if ending.state.has(State::TRACE) {
            let trace = self.trace(ending.trace_id(serial), ns);
            collect::add_slice(&ticket, trace, None);
        }
    }

    pub fn end_leg(&mut self, leg: Leg, ending: Ending) {
        let Timing { serial, ticket, .. } = leg.timing;
        let begun = match leg.start {
            Start::Event(begun) => begun,
            Start::Node(recording, node) => {
                graph::end_node(&recording, node, &leg.stream, leg.key);
                return self.log(ticket.with(Outcome::Withdrawn));
            }
        };
        let traced = ending.state.has(State::TRACE);
        let trace =
            traced.then(|| self.trace(ending.trace_id(serial), ending.at.since(ticket.began)));
        let ended = begun.end(ticket, trace, |ran_dry| {
            // With several streams, each leg sees the others' cost too.
            let cost = (leg.resumed.since(ticket.began) + ending.at.elapsed())
                .try_into()
                .unwrap_or(u32::MAX);
            if let Some(budget) = &mut self.budget {
                budget.charge(Some(cost));
            }
            Measured {
                ns: 0,
                host_ns: Some(
                    ending
                        .task
                        .map_or(ending.at.since(leg.resumed), |(_, polls)| polls),
                ),
                cost_ns: if ticket.secondary { 0 } else { cost },
                ran_dry,
            }
        });
        if let Err(cause) = ended {
            self.log(ticket.untimed(cause));
        }
    }

    /// Ends a leg without touching its stream, which may be gone.
    #[cold]
    pub fn discard(&mut self, leg: Leg, cause: Cause) {
        let outcome = match leg.start {
            Start::Event(begun) => {
                begun.discard();
                Outcome::Untimed(cause)
            }
            Start::Node(recording, node) => {
                recording.end(node, Err(cause));
                Outcome::Withdrawn
            }
        };
        self.log(leg.timing.ticket.with(outcome));
    }
}

impl Ending {
    fn trace_id(&self, serial: u64) -> u64 {
        self.task
            .map_or_else(|| thread::trace_id(serial), |(id, _)| id)
    }
}
