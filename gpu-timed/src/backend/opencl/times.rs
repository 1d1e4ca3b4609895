//! Reads an event's times, and refuses those that cannot be right.

use opencl3::error_codes::CL_PROFILING_INFO_NOT_AVAILABLE;
use opencl3::event::{
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END as END,
    CL_PROFILING_COMMAND_QUEUED as QUEUED, CL_PROFILING_COMMAND_START as START,
    CL_PROFILING_COMMAND_SUBMIT as SUBMIT, get_event_info, get_event_profiling_info,
};

use super::device::{Device, Submits};
use super::failed;
use crate::backend::{Fault, Handle};

pub(super) const NO_PROFILING: Fault =
    Fault::Unsupported("the queue has no profiling: create it with CL_QUEUE_PROFILING_ENABLE");
const LEFT_BEHIND: Fault = Fault::Unsupported(
    "Oclgrind runs commands only while the program waits, so the time of a call that waits would \
     include the host's work after it: pass each command's event to gpu_timed::opencl::track",
);

/// No command ends this soon after its device's clock began. Mesa's rusticl gives every command the
/// times 0, 1, 2 and 3 where it has no clock.
const EARLIEST_END_NS: u64 = 100;
/// The most by which a fill may end after the one before it, and still overlap that one.
const MAX_OVERLAP_NS: u64 = 100_000;
/// How late a marker may run without spoiling a time: by so much, or by this share of the time.
const MAX_LATE_NS: f64 = 20_000.0;
const MAX_LATE_SHARE: f64 = 0.03;

pub(super) fn is_complete(event: Handle) -> Result<bool, Fault> {
    let status = get_event_info(event.0, CL_EVENT_COMMAND_EXECUTION_STATUS).map_err(failed)?;
    match status.to_int() {
        ..0 => Err(Fault::Failed("an OpenCL command ended with an error")),
        status => Ok(status == CL_COMPLETE),
    }
}

fn time(event: Handle, moment: u32) -> Result<u64, Fault> {
    let read = || get_event_profiling_info(event.0, moment).map(|time| time.to_ulong());
    let time = match read() {
        // One code stands for "not yet", "failed" and "never". It may have finished in between.
        Err(CL_PROFILING_INFO_NOT_AVAILABLE) if !is_complete(event)? => {
            return Err(Fault::NotReady);
        }
        Err(CL_PROFILING_INFO_NOT_AVAILABLE) => read(),
        time => time,
    };
    time.map_err(|code| match code {
        CL_PROFILING_INFO_NOT_AVAILABLE => NO_PROFILING,
        code => failed(code),
    })
}

fn end_of(device: &'static Device, event: Handle) -> Result<u64, Fault> {
    device.check_clock()?;
    match time(event, END)? {
        // Some runtimes leave out the times of some kinds of command only.
        0 => Err(device.wrong_times()),
        1..EARLIEST_END_NS => {
            device.distrust_clock();
            Err(device.wrong_times())
        }
        end => Ok(end),
    }
}

fn start_of(device: &'static Device, event: Handle) -> Result<u64, Fault> {
    match time(event, START)? {
        0 => Err(device.wrong_times()),
        start => Ok(start),
    }
}

/// Intel's CPU runtime gives a marker no time of queueing, and submits it at once.
fn queued(event: Handle) -> Result<u64, Fault> {
    match time(event, QUEUED)? {
        0 => time(event, SUBMIT),
        queued => Ok(queued),
    }
}

/// When a finished command was queued, submitted, started and ended.
pub(crate) fn command_times(event: Handle) -> Result<[u64; 4], Fault> {
    let [submitted, start, end] = [SUBMIT, START, END].map(|moment| time(event, moment));
    Ok([queued(event)?, submitted?, start?, end?])
}

/// When a finished mark was queued, and when the work after it could start.
pub(super) fn queued_and_ended(event: Handle) -> Option<(u64, u64)> {
    let queued = queued(event).ok().filter(|&queued| queued != 0)?;
    Some((queued, time(event, END).ok()?))
}

/// How long a finished command waited in its queue.
pub(super) fn delay(event: Handle) -> Option<u64> {
    let queued = queued(event).ok().filter(|&queued| queued != 0)?;
    time(event, START).ok()?.checked_sub(queued)
}

/// Nanoseconds from a command's start to its end.
pub(super) fn own(device: &'static Device, command: Handle) -> Result<f64, Fault> {
    let end = end_of(device, command)?;
    Ok(difference(start_of(device, command)?, end))
}

/// Nanoseconds from the end of one command to the end of another.
pub(super) fn between(device: &'static Device, first: Handle, last: Handle) -> Result<f64, Fault> {
    let (from, to) = (end_of(device, first)?, end_of(device, last)?);
    Ok(difference(from, to))
}

/// The same, where the second is a marker of ours.
pub(super) fn to_marker(
    device: &'static Device,
    first: Handle,
    marker: Handle,
) -> Result<f64, Fault> {
    let ns = between(device, first, marker)?;
    if device.behavior.submits == Submits::WhileWaiting {
        // If the program waited between the two, the marker stayed behind until its next wait.
        let queued = queued(marker)?;
        let lateness = difference(queued, time(marker, END)?);
        if time(first, END)? < queued && lateness > MAX_LATE_NS.max(ns * MAX_LATE_SHARE) {
            return Err(LEFT_BEHIND);
        }
    }
    Ok(ns)
}

/// Nanoseconds from the end of a command to the start of a fill of ours, whose own run is no part
/// of the time.
pub(super) fn to_fill(device: &'static Device, first: Handle, fill: Handle) -> Result<f64, Fault> {
    let (from, end) = (end_of(device, first)?, end_of(device, fill)?);
    if from == end && command_times(first)? == command_times(fill)? {
        return Err(device.wrong_times());
    }
    let start = start_of(device, fill)?;
    // A device may begin one fill as it ends another, if there is nothing between them.
    let overlaps = start < from && (from..from.saturating_add(MAX_OVERLAP_NS)).contains(&end);
    Ok(difference(from, if overlaps { from } else { start }))
}

fn difference(from: u64, to: u64) -> f64 {
    to.wrapping_sub(from).cast_signed() as f64
}
