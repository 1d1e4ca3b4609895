//! Ends the top frame's timing, and hands it to the thread's log or to its stream's lane.
//!
//! A [simple](super::frame::Frame::is_simple) frame needs no [`Ending`]. Without one, the compiler
//! leaves the rare steps out, and the frame is left empty.

use std::sync::Arc;

use super::thread::{self, Local};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::Receipt;
use crate::registry::{Measured, RowId};

/// Past a row's first calls, the driver is asked for one in this many whether it had started it.
const ASK_ONE_IN: u8 = 8;

/// How a call comes to its end.
pub(super) struct Ending {
    pub serial: u64,
    pub at: Tick,
    pub state: State,
    /// For an async call, its number in the timeline and the time spent in its polls.
    pub task: Option<(u64, u64)>,
    /// Why it does not count as a whole call, if that is already known.
    pub failure: Option<Cause>,
    pub receipt: Option<Arc<Receipt>>,
    /// The call may yet be withdrawn.
    pub is_tentative: bool,
}

/// What a frame's end leaves to be done once for the whole call.
#[derive(Default)]
pub(super) struct Ended {
    /// The weighted host time that comes off the caller's.
    pub host_ns: u64,
    /// What the marks take: the ticks of the start marks, or else an estimate of all in nanoseconds.
    mark_cost: Option<(u64, u16)>,
}

impl Ending {
    #[inline]
    pub fn new(serial: u64, at: Tick, state: State) -> Self {
        Self {
            serial,
            at,
            state,
            task: None,
            failure: None,
            receipt: None,
            is_tentative: false,
        }
    }

    fn trace_id(&self) -> u64 {
        (self.task).map_or_else(|| thread::trace_id(self.serial), |(id, _)| id)
    }

    #[inline]
    pub fn sign(&self, time: Result<u64, Cause>) {
        if let Some(receipt) = &self.receipt {
            receipt.expect(None);
            receipt.sign(time);
        }
    }
}

impl Ended {
    /// For a call that returned `at` that time, and whose frames have all been popped since.
    #[inline(always)]
    pub fn charge(self, local: &mut Local, at: Tick) {
        if let Some(caller) = local.frames.last_mut() {
            caller.callees_host_ns = caller.callees_host_ns.wrapping_add(self.host_ns);
        }
        if let Some((start_ticks, estimate_ns)) = self.mark_cost {
            let ticks = match estimate_ns {
                0 => start_ticks + Tick::now().ticks_since(at),
                _ => 0,
            };
            local.log.add_driver_time(ticks, estimate_ns);
            (local.sampling).charge(|| Some(Tick::ticks_to_ns(ticks) + u64::from(estimate_ns)));
        }
    }
}

#[inline(always)]
pub(super) fn end_on_host(
    local: &mut Local,
    at: Tick,
    ending: Option<&Ending>,
    callees_host_ns: u64,
) -> Ended {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return Ended::default();
    };
    frame.is_timed = false;
    let (sample, registry) = (&frame.sample, &local.log.registry);
    let ns = at.since(sample.began);
    let (host_ns, mut callees_ns) = (sample.weighted(ns), frame.callees_ns);
    if let Some(caller) = frame.caller.and_then(|at| below.get_mut(at as usize)) {
        caller.callees_ns = caller.callees_ns.wrapping_add(host_ns);
    }
    if let Some(ending) = ending {
        let position = Some(sample.began.since(Tick::ZERO) as i64);
        if let Some(callees) = &frame.callees {
            callees_ns += callees.settle(sample.row, ns, position, frame.link.as_ref(), registry);
        }
        if let Some(link) = &mut frame.link {
            let position = position.filter(|_| link.leave());
            link.credit(ns, position, sample.weight, registry);
        }
        ending.sign(Ok(ns));
        if ending.state.has(State::TRACE) && sample.row != RowId::NONE {
            let slice = local.thread_name.slice(ending.trace_id(), ns);
            registry.timeline.add(sample, slice, None);
        }
    }
    match ending.and_then(|it| it.task) {
        Some((_, polls_ns)) => {
            let measured = Measured {
                host_ns: Some(polls_ns),
                callees_host_ns,
                ns,
                callees_ns,
                ..Measured::default()
            };
            registry.add(sample, &Ok(measured));
        }
        None => local.log.push(
            #[inline(always)]
            |host| {
                (host.sample, host.ns, host.callees_ns) = (*sample, ns, callees_ns);
                // Callees on other threads are not in this thread's sum.
                host.callees_host_ns = callees_host_ns.max(ending.map_or(0, |_| callees_ns));
            },
        ),
    }
    local.sampling.charge(|| None);
    let mark_cost = None;
    Ended { host_ns, mark_cost }
}

/// `is_outlasted` says that one of the call's callees is still running.
#[inline(always)]
pub(super) fn end_on_stream(
    local: &mut Local,
    at: Tick,
    ending: Option<&Ending>,
    callees_host_ns: u64,
    is_outlasted: bool,
) -> Ended {
    let Some(frame) = local.frames.last_mut() else {
        return Ended::default();
    };
    frame.is_timed = false;
    let (sample, registry) = (&frame.sample, &local.log.registry);
    let is_live = !frame.abilities.is_measured_elsewhere;
    let open_ns = at.since(frame.resumed);
    let (mut slice, mut receipt, mut host_ns) = (None, None, open_ns);
    if let Some(ending) = ending {
        if let Some(((graph, node), stream)) = frame.node.as_ref().zip(frame.kept_stream.as_ref()) {
            graph.end_node(*node, Ok((stream, frame.stream)));
            ending.sign(Err(Cause::Capture));
            registry.add(sample, &Err(Cause::Withdrawn));
        }
        let length_ns = at.since(sample.began) * u64::from(is_live);
        slice = (ending.state.has(State::TRACE))
            .then(|| local.thread_name.slice(ending.trace_id(), length_ns));
        receipt = ending.receipt.as_ref().filter(|_| frame.node.is_none());
        receipt.inspect(|it| it.expect(Some(&frame.span).filter(|_| !ending.is_tentative)));
        host_ns = ending.task.map_or(open_ns, |(_, polls_ns)| polls_ns);
    }
    // Short calls are asked about as often as long ones: a row's mean says little about each call.
    let asks = frame.is_early || local.sampling.random.u8(..).is_multiple_of(ASK_ONE_IN);
    let asks = asks && (ending.is_none() || sample.row != RowId::NONE);
    frame.span.end(
        &mut frame.link,
        is_outlasted,
        asks,
        #[inline(always)]
        |entry| {
            (entry.sample, entry.resets) = (*sample, registry.resets);
            (entry.open_ns, entry.host_ns) = (open_ns, is_live.then_some(host_ns));
            entry.callees_host_ns = callees_host_ns;
            entry.asked_one_in = if frame.is_early { 1 } else { ASK_ONE_IN };
            std::mem::swap(&mut entry.callees, &mut frame.callees);
            if ending.is_some() {
                let (extras, is_guess) =
                    (entry.extras(), registry.tree.source(sample.row).is_guess());
                (extras.slice, extras.receipt) = (slice.take(), receipt.cloned());
                extras.marked_at = is_guess.then(Tick::now);
            }
        },
    );
    if frame.kept_stream.is_some() {
        frame.kept_stream = None;
    }
    let start_ticks = frame.resumed.ticks_since(sample.began);
    let (host_ns, mark_cost) = match is_live {
        true => (
            sample.weighted(open_ns),
            Some((start_ticks, frame.abilities.estimated_cost_ns)),
        ),
        false => (0, Some((0, 0))),
    };
    Ended { host_ns, mark_cost }
}
