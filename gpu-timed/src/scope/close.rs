//! Ends a call, whatever has become of it and of the calls round it.

use super::ending::{Ending, end_on_host, end_on_stream};
use super::frame::{Frame, Total};
use super::guard::TimedOn;
use super::thread::Local;
use super::{nesting, recursion};
use crate::backend::Abilities;
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::Entry;
use crate::registry::{Measured, RowId};

/// Ends a call that has returned `at` that time, if it is the innermost and simple. Says whether it
/// did. The timeline gets nothing.
#[inline(always)]
pub(super) fn close_simple(local: &mut Local, serial: u64, timer: TimedOn, at: Tick) -> bool {
    let callees_host_ns = match local.frames.last() {
        Some(frame) if frame.serial == serial && frame.is_simple => frame.callees_host_ns,
        _ => return false,
    };
    let host_ns = match timer {
        TimedOn::None => None,
        _ if std::thread::panicking() => return false,
        TimedOn::Host => Some(end_on_host(local, at, None, callees_host_ns)),
        TimedOn::Stream => Some(end_on_stream(local, at, None, callees_host_ns, false)),
    };
    local.frames.pop_emptied();
    host_ns.inspect(|&ns| local.frames.charge(ns));
    true
}

/// Ends the call, and any that were opened after it. If a caller ended first, nothing is left.
#[inline(never)]
pub(super) fn close(local: &mut Local, mut ending: Ending) {
    let Ending { serial, at, .. } = ending;
    close_above(local, serial);
    if State::load().has(State::TRACE) {
        local.name_thread();
    }
    let (mut host_ns, mut callees_host_ns) = (0, 0);
    while let Some(frame) = local.frames.last().filter(|frame| frame.serial == serial) {
        callees_host_ns += frame.callees_host_ns;
        let is_estimated = matches!(frame.total, Total::Sampled | Total::Backlog) && !frame.is_copy;
        let is_outlasted = end_among_others(local, &ending);
        fail_if_unfinished(local, &mut ending);
        if let Some(frame) = local.frames.last_mut().filter(|frame| frame.is_timed) {
            if frame.sample.weight > 1 {
                nesting::follow(frame);
            }
            host_ns = match frame.stream.is_host() {
                true => end_on_host(local, at, Some(&ending), callees_host_ns),
                false => end_on_stream(local, at, Some(&ending), callees_host_ns, is_outlasted),
            };
        } else if !is_estimated {
            // The call has no time of its own, so its callees' host time comes off its caller.
            host_ns = host_ns.max(callees_host_ns);
        }
        local.frames.pop();
    }
    // An async call's polls have come off whichever calls made them.
    (local.frames).charge(host_ns * u64::from(ending.task.is_none()));
    local.remove_current(serial);
}

/// Ends the calls of a thread that exits the process, on another thread. One stays pending if only
/// its own thread could mark its end, or if that would run the program's code.
pub(super) fn close_all(local: &mut Local, at: Tick) {
    local.state();
    while let Some(frame) = local.frames.last() {
        let is_on_any_thread = frame.stream.thread.is_none() && frame.node.is_none();
        let can_mark = |it: Abilities| it.is_queue && !it.is_programs_own && is_on_any_thread;
        match frame.marked_on().is_none_or(can_mark) {
            true => close(local, Ending::new(frame.serial, at)),
            false => _ = local.frames.pop(),
        }
    }
}

/// Counts the calls that were opened after `serial` and are still open as invalid.
pub(super) fn close_above(local: &mut Local, serial: u64) {
    let later = |local: &Local| Some(local.frames.last()?.serial).filter(|&top| top > serial);
    // If this call was itself ended by a caller, the later ones have nothing to do with it. It
    // may be open without a frame, and still have lent them its stream.
    let has_current = |local: &Local| local.currents.iter().any(|it| it.serial == serial);
    if later(local).is_none() || local.frames.of(serial).is_empty() && !has_current(local) {
        return;
    }
    while let Some(later) = later(local) {
        end_among_others(local, &Ending::new(later, Tick::ZERO));
        abandon(local, local.frames.len() - 1, Cause::OutOfOrder);
        local.frames.pop();
        local.remove_current(later);
    }
}

/// Tells other threads' and tasks' calls that the top frame ends. Says whether one has outlasted it.
#[cold]
fn end_among_others(local: &mut Local, ending: &Ending) -> bool {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return false;
    };
    let is_direct = recursion::settle(frame, &local.log);
    let is_outlasted =
        frame.is_shared && !frame.is_copy && nesting::end_shared(frame, below, &mut local.lanes);
    // Recursive branches that run side by side would each bring the other's work into the row's self
    // time. So their callees come off the outer call, as with recursion on one thread.
    let has_positions = frame.marked_on().is_some_and(|it| !it.is_programs_own);
    if is_direct && has_positions && ending.receipt.is_none() {
        let mut on_host =
            Measured::on_host([0, 0, ending.task.map_or(0, |_| frame.callees_host_ns)]);
        on_host.host_ns = Some(ending.task.map_or(0, |(_, polls_ns)| polls_ns));
        local.log.registry.add(&frame.sample, &Ok(on_host));
        abandon(local, local.frames.len() - 1, Cause::Withdrawn);
    }
    is_outlasted
}

/// Ends a frame's timing without touching its stream, which may be gone.
#[cold]
pub(super) fn abandon(local: &mut Local, index: usize, mut cause: Cause) {
    let (below, [frame @ Frame { is_timed: true, .. }, ..]) = local.frames.split_at_mut(index)
    else {
        return;
    };
    (frame.is_timed, frame.total) = (false, Total::Absent);
    if let Some((graph, node)) = frame.node.take() {
        graph.end_node(node, Err(cause));
        cause = Cause::Withdrawn;
    }
    if let Some(caller) = frame.caller.map(|at| &mut below[at as usize]) {
        caller.callees_ns = caller.callees_ns.wrapping_add(frame.callees_ns);
    }
    if let Some(link) = &frame.link {
        link.credit(frame.callees_ns, None, 1, &local.log.registry);
    }
    let mut entry = Entry::default();
    (entry.sample, entry.resets) = (frame.sample, local.log.registry.tree.resets);
    (entry.link, entry.callees) = (frame.link.take(), frame.callees.clone());
    entry.fail(cause);
    frame.span = frame.span.only_id();
    frame.kept_stream = None;
}

/// If the top frame's call was cancelled or has panicked, counts it as having no time. It still gets
/// an end mark if it can, so that the time which it took comes off its caller.
fn fail_if_unfinished(local: &mut Local, ending: &mut Ending) -> Option<()> {
    let frame = local.frames.last_mut().filter(|frame| frame.is_timed)?;
    let is_unwinding = std::thread::panicking() && !frame.in_panic && !frame.is_async;
    let cause = ending.failure.or(is_unwinding.then_some(Cause::Panicked))?;
    ending.sign(Err(cause));
    ending.receipt = None;
    // A `Source` is the program's own code, which a panic may have left in no state to run.
    let can_mark = |it: Abilities| it.is_queue && !(it.is_programs_own && cause == Cause::Panicked);
    if frame.node.is_none() && frame.marked_on().is_none_or(can_mark) {
        local.log.registry.add(&frame.sample, &Err(cause));
        frame.sample.row = RowId::NONE;
    } else {
        abandon(local, local.frames.len() - 1, cause);
    }
    Some(())
}
