//! Begins a call.

use super::current::{self, Current, key_of};
use super::frame::{Frame, Reach, Total, enclosing_spans};
use super::guard::{Opened, TimedOn};
use super::sampling::Pick;
use super::thread::Local;
use super::{Call, admit, graph, nesting};
use crate::backend::{Start, Stream, StreamKey, nvtx};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::{Request, SpanId};
use crate::registry::{RowId, Work};
use crate::report::StreamSource;

/// Opens a call that has been described, and its range if a tool listens. `None` if its end has
/// nothing to do. It leaves nothing in `call` that needs dropping.
#[inline(never)]
pub(super) fn open(call: &mut Call<'_>) -> Option<Opened> {
    let switches = (call.local.seen).only(State::FILTER | State::RANGES | State::TIMING);
    // Most calls are callees that inherit their stream, and then much is known at compile time.
    match current::inherit(call).filter(|_| switches == State::TIMING) {
        Some(key) => count::<true>(call, &key),
        None => open_otherwise(call),
    }
}

#[inline(never)]
fn open_otherwise(call: &mut Call<'_>) -> Option<Opened> {
    let state = call.local.seen;
    let is_kept = !state.has(State::FILTER) || call.passes_filter();
    let has_range = is_kept && state.has(State::RANGES) && open_range(call);
    let mut opened = None;
    if is_kept && state.has(State::TIMING) {
        let key = current::choose(call);
        opened = count::<false>(call, &key);
    }
    let is_current =
        (call.site.root || call.stream.is_some() || call.is_named()) && hand_down(call);
    let untimed = || (is_current || has_range).then(|| Opened::new(call.serial, TimedOn::None));
    Some(opened.or_else(untimed)?.with(is_current, has_range))
}

/// Says whether a range was pushed that the call's end must pop.
#[inline(never)]
fn open_range(call: &mut Call<'_>) -> bool {
    if call.is_measured_elsewhere() {
        return false;
    }
    let name = call.local.log.registry.tree.range(call.site, call.label);
    match call.is_async {
        true => call.local.async_range = Some(nvtx::start(name)),
        false => nvtx::push(name),
    }
    !call.is_async
}

/// Counts the call, and begins its timing if it is picked. `INHERITS` says that it has only the
/// thread's current stream, and is no `root`.
#[inline(always)]
fn count<const INHERITS: bool>(call: &mut Call<'_>, key: &StreamKey) -> Option<Opened> {
    match admit::at_once::<INHERITS>(call, key) {
        Some(Pick { weight: 0, .. }) if INHERITS => Some(Opened::new(call.serial, TimedOn::None)),
        Some(pick) => Some(begin::<INHERITS>(call, pick, key)),
        None => count_with_care(call, *key, INHERITS),
    }
}

#[cold]
#[inline(never)]
fn count_with_care(call: &mut Call<'_>, key: StreamKey, inherits: bool) -> Option<Opened> {
    if inherits {
        call.source = StreamSource::Current;
    }
    let pick = admit::with_care(call, &key)?;
    Some(begin::<false>(call, pick, &key))
}

#[inline(always)]
fn begin<const INHERITS: bool>(call: &mut Call<'_>, pick: Pick, key: &StreamKey) -> Opened {
    let timer = match () {
        _ if !INHERITS && !call.local.other_streams.is_empty() => begin_on_streams(call, pick),
        _ if !pick.is_timed() => TimedOn::None,
        _ if key.is_host() => begin_on_host(call, pick),
        _ => begin_on_its_stream(call, pick),
    };
    // The end of a call on a guessed stream gathers the evidence for the guess.
    let is_guess = !INHERITS && call.source.is_guess() && timer == TimedOn::Stream;
    if let Some(frame) = call.local.frames.last_mut().filter(|_| is_guess) {
        frame.is_simple = false;
    }
    Opened::new(call.serial, timer)
}

/// Fills in what a timed call's frame has on any clock, but for when it began.
#[inline(always)]
fn start_timing(frame: &mut Frame, work: &Work, is_async: bool, pick: Pick) {
    (frame.total, frame.is_timed) = (Total::Timed, true);
    let sample = &mut frame.sample;
    (sample.row, sample.within, sample.weight) = (frame.row, RowId::NONE, pick.weight);
    (sample.caller_reports, sample.parts, sample.work) = (false, 1, *work);
    (sample.is_recursive, sample.is_outlier) = (frame.is_recursive, pick.is_outlier);
    (frame.is_async, frame.is_early) = (is_async, pick.is_early);
    frame.in_panic = std::thread::panicking();
}

#[inline(always)]
fn begin_on_host(call: &mut Call<'_>, pick: Pick) -> TimedOn {
    let Local { frames, lanes, .. } = call.local;
    let Some((frame, below)) = frames.split_last_mut() else {
        return TimedOn::None;
    };
    start_timing(frame, &call.work, call.is_async, pick);
    nesting::tie(below, frame, None, lanes, |_| unreachable!());
    // Last, so that the call's time holds as little of ours as it can.
    frame.sample.began = Tick::now();
    TimedOn::Host
}

#[inline(never)]
fn begin_on_its_stream(call: &mut Call<'_>, pick: Pick) -> TimedOn {
    let began = call.began.unwrap_or_else(Tick::now);
    begin_on_stream(call, None, pick, began, [call.local.frames.len() - 1; 2], 1)
}

/// Begins a call that names several streams and has been admitted on the first.
#[inline(never)]
fn begin_on_streams(call: &mut Call<'_>, pick: Pick) -> TimedOn {
    let first = call.local.frames.len() - 1;
    let mut others = std::mem::take(&mut call.local.other_streams);
    if call.local.frames[first].is_recursive {
        others.clear();
    }
    for stream in &others {
        admit::another(call, first, &key_of(stream), pick);
    }
    let (began, mut timer) = (call.began.unwrap_or_else(Tick::now), TimedOn::None);
    let streams = [None].into_iter().chain(others.iter().map(Some));
    for (index, other) in (first..).zip(streams).filter(|_| pick.is_timed()) {
        let frames = &call.local.frames;
        let in_row = |it: &&Frame| it.row == frames[index].row;
        let parts = frames[first..].iter().filter(in_row).count() as u16;
        timer = begin_on_stream(call, other, pick, began, [first, index], parts).max(timer);
    }
    let resumed = Tick::now();
    for frame in &mut call.local.frames[first..] {
        frame.resumed = resumed;
    }
    call.local.other_streams = others;
    timer
}

/// Sets the start mark of the frame at `index`, in a call whose frames start at `first`. The mark goes
/// on `other`, or else on the stream that the call names or inherits.
#[inline(always)]
fn begin_on_stream(
    call: &mut Call<'_>,
    other: Option<&Stream>,
    pick: Pick,
    began: Tick,
    [first, index]: [usize; 2],
    parts: u16,
) -> TimedOn {
    let local = &mut *call.local;
    let inherited = || local.currents.last()?.stream.as_ref();
    let stream = other.or(call.stream.as_ref()).or_else(inherited);
    let (Some(stream), (below, [frame, ..])) = (stream, local.frames.split_at_mut(index)) else {
        return TimedOn::None;
    };
    let abilities = stream.abilities();
    start_timing(frame, &call.work, call.is_async, pick);
    (frame.sample.began, frame.sample.parts) = (began, parts);
    (frame.sample.serial, frame.abilities) = (call.serial as u32, abilities);
    if call.stream.is_some() && abilities.is_queue || call.is_async {
        frame.kept_stream = Some(stream.clone());
    }
    let spare = |row| (local.spare_callees).take(row, true, local.log.registry.tree.resets);
    let (below, lanes) = (&mut below[..first], &mut local.lanes);
    let owner = nesting::tie(below, frame, Some(stream), lanes, spare);
    let (below, key) = (&*below, &frame.stream);
    let outer = owner.map(|index| &below[index].span);
    let callers = || enclosing_spans(below, key);
    let request = Request {
        start: Start {
            stream,
            at: began,
            wants_delay: local.seen.has(State::TRACE),
        },
        // Each stream thins on its own, which would leave few calls with a time on all of theirs.
        is_rare: pick.is_early || pick.is_outlier || parts > 1,
        is_async: call.is_async,
        needs_floor: pick.weight > 1,
        innermost: outer.map_or(SpanId::NONE, |span| span.id),
        callers: abilities.is_queue.then_some(&callers),
    };
    let begun = match key.is_unknown() {
        false => lanes.begin(&mut frame.span, outer, key, &request),
        true => Err(stream.key().err().map_or(Cause::StreamChanged, Cause::from)),
    };
    if let Err(cause) = begun {
        let stream = stream.clone();
        return begin_without_span(call, index, stream, cause);
    }
    if frame.span.weight > 1 {
        frame.sample.weight = pick.weight.saturating_mul(frame.span.weight);
        nesting::make_sample(&mut frame.link);
    }
    let is_measured = abilities.estimated_cost_ns == 0;
    frame.resumed = if is_measured { Tick::now() } else { began };
    TimedOn::Stream
}

/// A call that was refused a span either goes into the graph that is being captured, or has no time.
#[cold]
fn begin_without_span(call: &mut Call<'_>, index: usize, stream: Stream, cause: Cause) -> TimedOn {
    let node = match cause {
        Cause::Capture => graph::begin_node(call, &stream, call.local.frames[index].stream),
        _ => Err(cause),
    };
    let frame = &mut call.local.frames[index];
    frame.link.take().map(|mut link| link.leave());
    frame.is_simple = false;
    match node {
        Ok(node) => {
            (frame.node, frame.kept_stream) = (Some(node), Some(stream));
            frame.resumed = Tick::now();
            TimedOn::Stream
        }
        Err(cause) => {
            (frame.is_timed, frame.kept_stream) = (false, None);
            frame.total = match cause {
                Cause::Thinned | Cause::StreamFull | Cause::StreamCap => Total::Backlog,
                _ => Total::Absent,
            };
            call.local.log.registry.add(&frame.sample, &Err(cause));
            TimedOn::None
        }
    }
}

/// Sets what the call's callees inherit, also if the call itself is not counted. Says whether it did.
#[inline(always)]
fn hand_down(call: &mut Call<'_>) -> bool {
    let is_queue = |stream: &Stream| stream.abilities().is_queue;
    let is_inherited = call.is_named() && call.stream.as_ref().is_none_or(is_queue);
    let (local, serial) = (&mut *call.local, call.serial);
    local.other_streams.clear();
    let inherited = is_inherited.then(|| call.stream.take().unwrap_or(Stream::host()));
    call.stream = None;
    if !is_inherited && !call.site.root {
        return false;
    }
    local.currents.push(Current::new(serial, inherited));
    if call.site.root && local.frames.last().is_none_or(|it| it.serial != serial) {
        local.frames.push(Frame::root(serial, Reach::Enclosing));
    }
    true
}
