//! Begins a call.

use super::admit::{self, Admission};
use super::current::{self, Current};
use super::frame::{Frame, Marked, Reach, Start, Timing, Total, enclosing_spans};
use super::guard::Opened;
use super::{Call, graph, nesting};
use crate::backend::{self, Fault, Stream, StreamKey, nvtx};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::Request;
use crate::registry::Sample;

/// Opens a call that has been described, and its range if a tool listens. `None` if its end has
/// nothing to do.
#[inline(never)]
pub(super) fn open(call: &mut Call<'_>) -> Option<Opened> {
    let (state, frames) = (call.local.seen, call.local.frames.len());
    let (mut is_kept, mut has_range) = (true, false);
    if state.has(State::FILTER | State::RANGES) {
        is_kept = call.passes_filter();
        has_range = is_kept && state.has(State::RANGES) && open_range(call);
    }
    let is_timed = is_kept && state.has(State::TIMING) && count(call);
    let hands_down = (call.site.root || call.is_named()) && hand_down(call);
    let has_end = call.local.frames.len() > frames || hands_down || has_range;
    has_end.then(|| Opened::new(call.serial, is_timed, has_range))
}

/// Says whether a range was pushed that the call's end must pop.
#[inline(never)]
fn open_range(call: &mut Call<'_>) -> bool {
    if call
        .stream
        .as_ref()
        .is_some_and(Stream::is_measured_elsewhere)
    {
        return false;
    }
    let name = call.local.log.registry.tree.range(call.site, call.label);
    match call.is_async {
        true => call.async_range = Some(nvtx::start(name)),
        false => nvtx::push(name),
    }
    !call.is_async
}

/// Counts the call, and says whether it is timed.
#[inline(always)]
fn count(call: &mut Call<'_>) -> bool {
    let mut fault = None;
    let key = current::choose(call).unwrap_or_else(|(unknown, cause)| {
        fault = Some(cause);
        unknown
    });
    // A captured call is one of many replays, and measuring elsewhere costs the device nothing.
    let is_certain = call.local.capturing.is_some() && !key.is_host()
        || call
            .stream
            .as_ref()
            .is_some_and(Stream::is_measured_elsewhere);
    let Some(admission) = admit::first(call, &key, is_certain) else {
        return false;
    };
    if call.has_others && !admission.is_recursive {
        return begin_on_streams(call, &admission, fault);
    }
    if !admission.pick.is_timed() {
        return false;
    }
    if key.is_host() {
        begin_on_host(call, &admission);
        return true;
    }
    let index = call.local.frames.len() - 1;
    let began = call.began.unwrap_or_else(Tick::now);
    let sample = Sample {
        began,
        ..admission.sample(call, call.local.frames[index].row)
    };
    let stream = (call.stream.as_ref().or(call.local.current_stream()))
        .map_or(Stream::host(), Stream::clone);
    begin_on_stream(call, [index; 2], sample, admission.is_early, stream, fault)
}

#[inline(always)]
fn begin_on_host(call: &mut Call<'_>, admission: &Admission) {
    let index = call.local.frames.len() - 1;
    let mut sample = admission.sample(call, call.local.frames[index].row);
    let caller = nesting::tie(call.local, index, &mut sample, &StreamKey::HOST, None);
    let timing = call.local.frames[index].timing.insert(Timing {
        sample,
        caller,
        is_async: call.is_async,
        is_early: admission.is_early,
        in_panic: std::thread::panicking(),
        marked: None,
    });
    // Last, so that the call's time holds as little of ours as it can.
    timing.sample.began = Tick::now();
}

/// Begins a call that names several streams and has been admitted on the first.
#[inline(never)]
fn begin_on_streams(call: &mut Call<'_>, admission: &Admission, fault: Option<Fault>) -> bool {
    let (first, others) = (
        call.local.frames.len() - 1,
        std::mem::take(&mut call.local.other_streams),
    );
    let mut faults = smallvec::SmallVec::<[Option<Fault>; 8]>::from_elem(fault, 1);
    for stream in &others {
        let key = stream.key();
        admit::another(
            call,
            &key.unwrap_or_else(|_| StreamKey::unknown(stream.backend())),
            admission,
        );
        faults.push(key.err());
    }
    let (began, mut is_timed) = (call.began.unwrap_or_else(Tick::now), false);
    let first_stream = call.stream.clone();
    let streams = first_stream
        .iter()
        .chain(&others)
        .filter(|_| admission.pick.is_timed());
    for ((index, stream), fault) in (first..).zip(streams).zip(faults) {
        let row = call.local.frames[index].row;
        let parts = call.local.frames[first..]
            .iter()
            .filter(|it| it.row == row)
            .count() as u16;
        let sample = Sample {
            began,
            parts,
            ..admission.sample(call, row)
        };
        // Thinning is each stream's own, and would leave few calls with a time on all.
        let is_rare = admission.is_early || parts > 1;
        is_timed |= begin_on_stream(call, [first, index], sample, is_rare, stream.clone(), fault);
    }
    let resumed = Tick::now();
    let timings = call.local.frames[first..]
        .iter_mut()
        .filter_map(|it| it.timing.as_mut());
    timings
        .filter_map(|it| it.marked.as_mut())
        .for_each(|marked| marked.resumed = resumed);
    call.local.other_streams = others;
    is_timed
}

/// Sets the start mark of the frame at `index`, in a call whose frames start at `first`. Says
/// whether that went well.
#[inline(never)]
fn begin_on_stream(
    call: &mut Call<'_>,
    [first, index]: [usize; 2],
    mut sample: Sample,
    is_early: bool,
    stream: Stream,
    fault: Option<Fault>,
) -> bool {
    let local = &mut *call.local;
    let (key, abilities) = (local.frames[index].stream, stream.abilities());
    let mut caller = nesting::tie(local, first, &mut sample, &key, Some(&stream));
    let request = Request {
        start: backend::Start {
            stream: &stream,
            at: sample.began,
            wants_delay: local.seen.has(State::TRACE),
        },
        is_rare: is_early || sample.is_outlier,
        is_async: call.is_async,
        needs_floor: sample.weight > 1,
    };
    let callers = || enclosing_spans(&local.frames[..index], &key);
    let span = match fault {
        None => local
            .lanes
            .begin(&key, &request, abilities.is_queue.then(callers)),
        Some(fault) => Err(fault.into()),
    };
    let start = match span {
        Ok(span) => {
            if span.weight > 1 {
                sample.weight = sample.weight.saturating_mul(span.weight);
                nesting::make_sample(&mut caller);
            }
            local.frames[index].span = span.id;
            Start::Span(span)
        }
        Err(cause) => {
            caller.take_link().map(|mut link| link.leave());
            match begin_without_span(call, index, &sample, &stream, cause) {
                Some(node) => node,
                None => return false,
            }
        }
    };
    call.local.frames[index].timing = Some(Timing {
        sample,
        caller,
        is_async: call.is_async,
        is_early,
        in_panic: std::thread::panicking(),
        marked: Some(Marked {
            start,
            stream,
            abilities,
            resumed: Tick::now(),
        }),
    });
    true
}

/// A call that was refused a span either goes into the graph that is being captured, or has no time.
#[cold]
fn begin_without_span(
    call: &mut Call<'_>,
    index: usize,
    sample: &Sample,
    stream: &Stream,
    cause: Cause,
) -> Option<Start> {
    let node = match cause {
        Cause::Capture => graph::begin_node(call, stream, call.local.frames[index].stream),
        _ => Err(cause),
    };
    node.inspect_err(|&cause| {
        let is_estimated = matches!(cause, Cause::Thinned | Cause::StreamFull | Cause::StreamCap);
        call.local.frames[index].total = if is_estimated {
            Total::Backlog
        } else {
            Total::Absent
        };
        call.local.log.registry.add(sample, &Err(cause));
    })
    .ok()
}

/// Sets what the call's callees inherit, also if the call itself is not counted. Says whether it did.
#[inline(never)]
fn hand_down(call: &mut Call<'_>) -> bool {
    let is_named = call.is_named();
    let (local, serial) = (&mut *call.local, call.serial);
    local.other_streams.clear();
    let named = is_named.then(|| call.stream.take().unwrap_or(Stream::host()));
    let inherited = named.filter(|stream| stream.abilities().is_queue);
    if inherited.is_none() && !call.site.root {
        return false;
    }
    local.currents.push(Current::new(serial, inherited));
    if call.site.root
        && local
            .frames
            .last()
            .is_none_or(|frame| frame.serial != serial)
    {
        local.frames.push(Frame::root(serial, Reach::Enclosing));
    }
    true
}
