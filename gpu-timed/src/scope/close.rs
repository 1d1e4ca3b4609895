//! Ends a call, whatever has become of it and of the calls round it.

use super::ending::{Books, Ending};
use super::frame::{Marked, Timing, Total};
use super::thread::Local;
use super::{nesting, recursion};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::Entry;
use crate::registry::{Measured, RowId};

/// Ends a call that is not timed, if it is the innermost and simple. Says whether it did.
#[inline(always)]
pub(super) fn close_untimed(local: &mut Local, serial: u64) -> bool {
    let is_simple =
        (local.frames.last()).is_some_and(|frame| frame.serial == serial && frame.is_simple);
    if is_simple {
        local.frames.pop_emptied();
    }
    is_simple
}

/// The same for one that is timed and has returned `at` that time, with no timeline being kept.
#[inline(always)]
pub(super) fn close_timed<const ON_STREAM: bool>(local: &mut Local, serial: u64, at: Tick) -> bool {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return false;
    };
    if frame.serial != serial || !frame.is_simple || std::thread::panicking() {
        return false;
    }
    let (ending, callees_host_ns) = (
        &Ending::new(serial, at, State::UNSEEN),
        frame.callees_host_ns,
    );
    let mut books = Books {
        log: &mut local.log,
        sampling: &mut local.sampling,
        thread_name: &mut local.thread_name,
    };
    let (host_ns, marks) = match ON_STREAM {
        false => (
            books.end_on_host::<true>(frame, below, ending, callees_host_ns),
            None,
        ),
        true => books.end_on_stream::<true>(frame, ending, callees_host_ns, false),
    };
    if let Some(caller) = below.last_mut() {
        caller.callees_host_ns = caller.callees_host_ns.wrapping_add(host_ns);
    }
    books.charge_marks(marks, at);
    local.frames.pop_emptied();
    true
}

/// Ends the call, and any that were opened after it. If a caller ended first, nothing is left.
#[inline(never)]
pub(super) fn close(local: &mut Local, ending: &Ending<'_>) {
    let serial = ending.serial;
    close_above(local, serial);
    // The call's weighted host time, or that of its callees if it has none of its own.
    let (mut host_ns, mut callees_host_ns, mut marks) = (0, 0, None);
    while let Some(frame) = local.frames.last().filter(|frame| frame.serial == serial) {
        callees_host_ns += frame.callees_host_ns;
        let is_estimated = matches!(frame.total, Total::Sampled | Total::Backlog) && !frame.is_copy;
        let is_outlasted = end_among_others(local, ending);
        let ending = fail_if_unfinished(local, ending);
        let Some((frame, below)) = local.frames.split_last_mut() else {
            break;
        };
        if frame.timing.is_some() {
            let mut books = Books {
                log: &mut local.log,
                sampling: &mut local.sampling,
                thread_name: &mut local.thread_name,
            };
            (host_ns, marks) = books.end(frame, below, &ending, callees_host_ns, is_outlasted);
        } else if !is_estimated {
            host_ns = host_ns.max(callees_host_ns);
        }
        local.frames.pop();
    }
    // An async call's polls have come off whichever calls made them.
    if let Some(caller) = local.frames.last_mut().filter(|_| ending.task.is_none()) {
        caller.callees_host_ns = caller.callees_host_ns.wrapping_add(host_ns);
    }
    let mut books = Books {
        log: &mut local.log,
        sampling: &mut local.sampling,
        thread_name: &mut local.thread_name,
    };
    books.charge_marks(marks, ending.at);
    local.remove_current(serial);
}

/// Ends the calls of a thread that exits the process, on another thread. One stays pending if only
/// its own thread could mark its end, or if that would run the program's code.
pub(super) fn close_all(local: &mut Local, at: Tick) {
    let state = local.state();
    while let Some(frame) = local.frames.last_mut() {
        let (serial, is_on_any_thread) = (frame.serial, frame.stream.thread.is_none());
        let can_mark = |it: &mut Marked| {
            let is_plain = it.abilities.is_queue && !it.abilities.is_programs_own;
            is_plain && is_on_any_thread && it.node.is_none()
        };
        match frame.marked().is_none_or(can_mark) {
            true => close(local, &Ending::new(serial, at, state)),
            false => _ = local.frames.pop(),
        }
    }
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
        local.log.registry.add(&timing.sample, &Ok(on_host));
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
    if let Some((graph, node)) = timing.marked.as_ref().and_then(|it| it.node.as_ref()) {
        graph.end_node(*node, Err(cause));
        cause = Cause::Withdrawn;
    }
    frame.total = Total::Absent;
    let (callees, callees_ns) = (frame.callees.clone(), frame.callees_ns);
    timing
        .caller
        .inspect(|&caller| local.frames[caller as usize].add_callee(callees_ns));
    timing
        .link
        .as_ref()
        .inspect(|link| link.credit(callees_ns, None, 1, &local.log.registry));
    let mut entry = Entry::default();
    (entry.sample, entry.resets) = (timing.sample, local.log.registry.resets);
    (entry.link, entry.callees) = (timing.link.take(), callees);
    entry.fail(cause);
}

/// If the top frame's call was cancelled or has panicked, counts it as having no time. It still gets
/// an end mark if it can, so that the time which it took comes off its caller. Gives the ending for that.
fn fail_if_unfinished<'a>(local: &mut Local, ending: &Ending<'a>) -> Ending<'a> {
    let index = local.frames.len() - 1;
    let Some(timing) = local.frames[index].timing.as_mut() else {
        return *ending;
    };
    let is_unwinding = std::thread::panicking() && !timing.in_panic && !timing.is_async;
    let Some(cause) = ending.failure.or(is_unwinding.then_some(Cause::Panicked)) else {
        return *ending;
    };
    ending.sign(Err(cause));
    // A `Source` is the program's own code, which a panic may have left in no state to run.
    let takes_mark = |Marked {
                          node, abilities, ..
                      }: &Marked| {
        node.is_none()
            && abilities.is_queue
            && !(abilities.is_programs_own && cause == Cause::Panicked)
    };
    if timing.marked.as_ref().is_none_or(takes_mark) {
        local.log.registry.add(&timing.sample, &Err(cause));
        timing.sample.row = RowId::NONE;
    } else {
        abandon(local, index, cause);
    }
    Ending {
        receipt: None,
        is_tentative: false,
        ..*ending
    }
}
