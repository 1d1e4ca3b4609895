//! Ends a call.

use std::sync::Arc;

use super::frame::{Caller, Frame, Marked, Start, Timing, Total};
use super::thread::{self, Local};
use super::{nesting, recursion};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::{Entry, Receipt};
use crate::registry::{HostSample, Measured, Registry, RowId};

/// Past a row's first calls, the driver is asked for one in this many whether it had started it.
const ASK_ONE_IN: u8 = 8;

/// How a call comes to its end.
#[derive(Clone, Copy)]
pub(super) struct Ending<'a> {
    pub serial: u64,
    pub at: Tick,
    pub state: State,
    /// For an async call, its number in the timeline and the time spent in its polls.
    pub task: Option<(u64, u64)>,
    /// Why it does not count as a whole call, if that is already known.
    pub failure: Option<Cause>,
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
            failure: None,
            receipt: None,
            is_tentative: false,
        }
    }

    fn trace_id(&self) -> u64 {
        (self.task).map_or_else(|| thread::trace_id(self.serial), |(id, _)| id)
    }

    #[inline]
    fn sign(&self, time: Result<u64, Cause>) {
        if let Some(receipt) = self.receipt {
            receipt.expect(None);
            receipt.sign(time);
        }
    }
}

/// Ends the call, and any that were opened after it. If a caller ended first, nothing is left.
#[inline(always)]
pub(super) fn close(local: &mut Local, ending: &Ending<'_>) {
    let serial = ending.serial;
    close_above(local, serial);
    // The call's weighted host time, or that of its callees if it has none of its own.
    let (mut host_ns, mut callees_host_ns, mut driver_ns) = (0, 0, None);
    while let Some(frame) = local.frames.last().filter(|frame| frame.serial == serial) {
        callees_host_ns += frame.callees_host_ns;
        let is_estimated = matches!(frame.total, Total::Sampled | Total::Backlog) && !frame.is_copy;
        let is_outlasted =
            (frame.is_shared || frame.repeat.is_some()) && end_among_others(local, ending);
        host_ns = match local.frames[local.frames.len() - 1].timing {
            Some(_) => end_timing(local, ending, callees_host_ns, is_outlasted, &mut driver_ns),
            None if is_estimated => 0,
            None if ending.task.is_some() => 0,
            None => host_ns.max(callees_host_ns),
        };
        local.frames.truncate(local.frames.len() - 1);
    }
    if let Some(caller) = local.frames.last_mut() {
        caller.callees_host_ns = caller.callees_host_ns.saturating_add(host_ns);
    }
    if let Some(begin_ns) = driver_ns {
        let driver_ns = begin_ns + ending.at.elapsed();
        local.log.add_driver_time(driver_ns);
        local.sampling.charge(Some(driver_ns));
    }
    local.remove_current(serial);
}

/// Counts the calls that were opened after `serial` and are still open as invalid.
#[inline]
pub(super) fn close_above(local: &mut Local, serial: u64) {
    if local
        .frames
        .last()
        .is_some_and(|frame| frame.serial > serial)
    {
        close_out_of_order(local, serial);
    }
}

#[cold]
fn close_out_of_order(local: &mut Local, serial: u64) {
    // If this call was itself ended by a caller, the later ones have nothing to do with it. It
    // may be open without a frame, and still have lent them its stream.
    let frames = local.frames.iter().map(|frame| frame.serial);
    let mut open = frames.chain(local.currents.iter().map(|current| current.serial));
    if !open.any(|open| open == serial) {
        return;
    }
    while let Some(later) = local
        .frames
        .last()
        .map(|frame| frame.serial)
        .filter(|&it| it > serial)
    {
        end_among_others(local, &Ending::new(later, Tick::ZERO, local.seen));
        abandon(local, local.frames.len() - 1, Cause::OutOfOrder);
        local.frames.pop();
        local.remove_current(later);
    }
}

/// Tells other threads' and tasks' calls that the top frame ends. Says whether one has outlasted it.
#[cold]
fn end_among_others(local: &mut Local, ending: &Ending<'_>) -> bool {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return false;
    };
    let is_direct = recursion::settle(frame, &local.log);
    let is_outlasted =
        frame.is_shared && !frame.is_copy && nesting::end_shared(frame, below, &mut local.lanes);
    // Branches that run side by side would each bring the other's work into the row's self time. So
    // their callees come off the outer call, as with recursion on one thread.
    let is_coverless = |it: &&Timing| {
        it.marked
            .as_ref()
            .is_some_and(|it| !it.abilities.is_programs_own)
    };
    if let Some(timing) = frame
        .timing
        .as_ref()
        .filter(is_coverless)
        .filter(|_| is_direct && ending.receipt.is_none())
    {
        let on_host = Measured {
            host_ns: Some(ending.task.map_or(0, |(_, polls_ns)| polls_ns)),
            callees_host_ns: ending.task.map_or(0, |_| frame.callees_host_ns),
            ..Measured::default()
        };
        local.log.registry.add_timed(&timing.sample, &on_host);
        abandon(local, local.frames.len() - 1, Cause::Withdrawn);
    }
    is_outlasted
}

/// Ends a frame's timing without touching its stream, which may be gone.
#[cold]
pub(super) fn abandon(local: &mut Local, index: usize, mut cause: Cause) {
    let frame = &mut local.frames[index];
    let Some(mut timing) = frame.timing.take() else {
        return;
    };
    if let Some(Marked {
        start: Start::Node(graph, node),
        ..
    }) = &timing.marked
    {
        graph.end_node(*node, Err(cause));
        cause = Cause::Withdrawn;
    }
    frame.total = Total::Absent;
    let (callees, callees_ns) = (frame.callees.clone(), frame.callees_ns);
    credit_on_host(
        &mut local.frames,
        &timing.caller,
        callees_ns,
        &local.log.registry,
    );
    let mut entry = Entry::new(timing.sample, local.log.registry.resets);
    (entry.link, entry.callees) = (timing.caller.take_link(), callees);
    entry.fail(cause);
}

#[inline]
fn credit_on_host(frames: &mut [Frame], caller: &Caller, weighted_ns: u64, registry: &Registry) {
    match caller {
        Caller::None => {}
        Caller::Frame(index) => {
            frames[*index].callees_ns = frames[*index].callees_ns.saturating_add(weighted_ns)
        }
        Caller::Link(link) => link.credit(weighted_ns, None, 1, registry),
    }
}

/// Ends the top frame's timing, and gives its weighted host time. A call on a stream notes in
/// `begin_ns` what its start marks took.
#[inline(always)]
fn end_timing(
    local: &mut Local,
    ending: &Ending<'_>,
    callees_host_ns: u64,
    is_outlasted: bool,
    begin_ns: &mut Option<u64>,
) -> u64 {
    let index = local.frames.len() - 1;
    let Some(timing) = &mut local.frames[index].timing else {
        return 0;
    };
    if timing.sample.weight > 1 {
        nesting::follow(&mut timing.caller, &mut timing.sample);
    }
    let (is_on_host, weight) = (timing.marked.is_none(), timing.sample.weight);
    let is_unwinding = std::thread::panicking() && !timing.in_panic && !timing.is_async;
    let failed;
    let ending = match ending.failure.or(is_unwinding.then_some(Cause::Panicked)) {
        None => ending,
        Some(cause) if fail(local, ending, cause) => {
            failed = Ending {
                receipt: None,
                is_tentative: false,
                ..*ending
            };
            &failed
        }
        Some(_) => return callees_host_ns,
    };
    let host_ns = match is_on_host {
        true => end_on_host(local, ending, callees_host_ns),
        false => end_on_stream(local, ending, callees_host_ns, is_outlasted, begin_ns),
    };
    // An async call's polls have come off whichever calls made them.
    if ending.task.is_some() {
        0
    } else {
        host_ns.saturating_mul(weight.into())
    }
}

/// Counts the top frame's call as having no time. Says whether it still gets an end mark, so that
/// the time which it took comes off its caller.
#[cold]
fn fail(local: &mut Local, ending: &Ending<'_>, cause: Cause) -> bool {
    ending.sign(Err(cause));
    let index = local.frames.len() - 1;
    // A `Source` is the program's own code, which a panic may have left in no state to run.
    let takes_mark = |marked: &Marked| {
        let abilities = marked.abilities;
        matches!(marked.start, Start::Span(_))
            && abilities.is_queue
            && !(abilities.is_programs_own && cause == Cause::Panicked)
    };
    let Some(timing) = local.frames[index]
        .timing
        .as_mut()
        .filter(|it| it.marked.as_ref().is_none_or(takes_mark))
    else {
        abandon(local, index, cause);
        return false;
    };
    local.log.registry.add(&timing.sample, &Err(cause));
    timing.sample.row = RowId::NONE;
    true
}

#[inline(always)]
fn end_on_host(local: &mut Local, ending: &Ending<'_>, callees_host_ns: u64) -> u64 {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return 0;
    };
    let Some(Timing { sample, caller, .. }) = &mut frame.timing else {
        return 0;
    };
    let (ns, registry) = (ending.at.since(sample.began), &local.log.registry);
    let position = || Some(sample.began.since(Tick::ZERO) as i64);
    let mut callees_ns = frame.callees_ns;
    if let Some(callees) = &frame.callees {
        callees_ns += callees.settle(sample.row, ns, position(), caller.link(), registry);
    }
    match caller {
        Caller::Link(link) if !link.is_sum() => {
            let position = link.leave().then(position).flatten();
            link.credit(ns, position, 1, registry);
        }
        _ => credit_on_host(
            below,
            caller,
            ns.saturating_mul(sample.weight.into()),
            registry,
        ),
    }
    let host = HostSample {
        sample: *sample,
        ns,
        callees_ns,
        callees_host_ns: callees_host_ns.max(callees_ns),
    };
    match ending.task {
        Some((_, polls_ns)) => {
            let measured = Measured {
                host_ns: Some(polls_ns),
                callees_host_ns,
                ..host.measured()
            };
            registry.add_timed(sample, &measured);
        }
        None if ending.is_tentative => local.log.push_tentative(host),
        None => local.log.push(host),
    }
    ending.sign(Ok(ns));
    local.sampling.charge(None);
    if ending.state.has(State::TRACE) && sample.row != RowId::NONE {
        let slice = local.identity.slice(ending.trace_id(), ns);
        local.log.registry.timeline.add(sample, slice, None);
    }
    ns
}

#[inline(never)]
fn end_on_stream(
    local: &mut Local,
    ending: &Ending<'_>,
    callees_host_ns: u64,
    is_outlasted: bool,
    begin_ns: &mut Option<u64>,
) -> u64 {
    let Some(frame) = local.frames.last_mut() else {
        return 0;
    };
    let Some(Timing {
        sample,
        caller,
        is_early,
        marked: Some(marked),
        ..
    }) = &mut frame.timing
    else {
        return 0;
    };
    let (is_live, open_ns) = (
        !marked.abilities.is_measured_elsewhere,
        ending.at.since(marked.resumed),
    );
    let marks_ns =
        || marked.resumed.since(sample.began) + u64::from(marked.abilities.unseen_cost_ns);
    *begin_ns = Some(if is_live { marks_ns() } else { 0 });
    match &mut marked.start {
        Start::Node(graph, node) => {
            graph.end_node(*node, Ok((&marked.stream, frame.stream)));
            ending.sign(Err(Cause::Capture));
            local.log.registry.add(sample, &Err(Cause::Withdrawn));
        }
        Start::Span(span) => {
            let mut entry = Entry::new(*sample, local.log.registry.resets);
            (entry.link, entry.callees) = (caller.take_link(), frame.callees.take());
            (entry.open_ns, entry.is_outlasted) = (open_ns, is_outlasted);
            entry.measured.host_ns =
                is_live.then(|| ending.task.map_or(open_ns, |(_, polls_ns)| polls_ns));
            entry.measured.callees_host_ns = callees_host_ns;
            if ending.state.has(State::TRACE) {
                let length_ns = if is_live {
                    ending.at.since(sample.began)
                } else {
                    0
                };
                entry.slice = Some(local.identity.slice(ending.trace_id(), length_ns));
            }
            if let Some(receipt) = ending.receipt {
                receipt.expect(Some(&*span).filter(|_| !ending.is_tentative));
                entry.receipt = Some(receipt.clone());
            }
            // No call is left out for being short: a row's mean says little about each of its calls.
            entry.measured.asked_one_in = if *is_early { 1 } else { ASK_ONE_IN };
            let asks = *is_early || local.sampling.random.u8(..).is_multiple_of(ASK_ONE_IN);
            span.end(entry, asks && sample.row != RowId::NONE);
        }
    }
    if is_live { open_ns } else { 0 }
}
