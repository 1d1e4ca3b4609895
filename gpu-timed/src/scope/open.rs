//! Begins a call.

use super::current::{self, Current, key_of};
use super::frame::{Frame, Reach, Timing, Total, enclosing_spans};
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
    let switches = call
        .local
        .seen
        .only(State::FILTER | State::RANGES | State::TIMING);
    // Most calls are callees that inherit their stream, and then much is known at compile time.
    match current::inherit(call).filter(|_| switches == State::TIMING) {
        Some(key) => count::<true>(call, &key),
        None => open_otherwise(call),
    }
}

#[inline(never)]
fn open_otherwise(call: &mut Call<'_>) -> Option<Opened> {
    let mut opened = open_with_switches(call);
    if (call.site.root || call.stream.is_some() || call.is_named()) && hand_down(call) {
        opened = Some(
            opened
                .unwrap_or(Opened::new(call.serial, TimedOn::None))
                .with_current(),
        );
    }
    opened
}

#[inline(always)]
fn open_with_switches(call: &mut Call<'_>) -> Option<Opened> {
    let state = call.local.seen;
    if state.has(State::FILTER) && !call.passes_filter() {
        return None;
    }
    let has_range = state.has(State::RANGES) && open_range(call);
    let opened = state
        .has(State::TIMING)
        .then(|| {
            let key = current::choose(call);
            count::<false>(call, &key)
        })
        .flatten();
    match has_range {
        true => Some(
            opened
                .unwrap_or(Opened::new(call.serial, TimedOn::None))
                .with_range(),
        ),
        false => opened,
    }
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
    let on_stream = |is_timed| {
        if is_timed {
            TimedOn::Stream
        } else {
            TimedOn::None
        }
    };
    let timer = match () {
        _ if !INHERITS && call.has_others => on_stream(begin_on_streams(call, pick)),
        _ if !pick.is_timed() => TimedOn::None,
        _ if key.is_host() => begin_on_host(call, pick),
        _ if !INHERITS && call.source.is_guess() => on_stream(begin_on_guess(call, pick)),
        _ => on_stream(begin_on_its_stream(call, pick)),
    };
    Opened::new(call.serial, timer)
}

/// Fills in all of a timing but when it began and what it has on a stream.
#[inline(always)]
fn start_timing<'a>(
    frame: &'a mut Frame,
    work: &Work,
    is_async: bool,
    pick: Pick,
) -> (&'a mut Timing, &'a StreamKey) {
    frame.total = Total::Timed;
    let timing = frame.timing.set();
    let sample = &mut timing.sample;
    (sample.row, sample.within, sample.weight) = (frame.row, RowId::NONE, pick.weight);
    (sample.caller_reports, sample.parts, sample.work) = (false, 1, *work);
    (sample.is_recursive, sample.is_outlier) = (frame.is_recursive, pick.is_outlier);
    (timing.is_async, timing.is_early) = (is_async, pick.is_early);
    timing.in_panic = std::thread::panicking();
    (timing, &frame.stream)
}

#[inline(always)]
fn begin_on_host(call: &mut Call<'_>, pick: Pick) -> TimedOn {
    let Local { frames, lanes, .. } = call.local;
    let Some((frame, below)) = frames.split_last_mut() else {
        return TimedOn::None;
    };
    let (timing, _) = start_timing(frame, &call.work, call.is_async, pick);
    let owner = nesting::tie(
        below,
        timing,
        &StreamKey::HOST,
        None,
        lanes,
        |_| unreachable!(),
    );
    // Last, so that the call's time holds as little of ours as it can.
    timing.sample.began = Tick::now();
    if owner.is_some_and(|index| below[index].is_shared) {
        frame.is_simple = false;
    }
    TimedOn::Host
}

#[inline(never)]
fn begin_on_its_stream(call: &mut Call<'_>, pick: Pick) -> bool {
    let (began, index) = (
        call.began.unwrap_or_else(Tick::now),
        call.local.frames.len() - 1,
    );
    begin_on_stream(call, pick, began, [index; 2], 1)
}

/// Its end has to gather the evidence for the guess.
#[inline(never)]
fn begin_on_guess(call: &mut Call<'_>, pick: Pick) -> bool {
    call.local
        .frames
        .last_mut()
        .into_iter()
        .for_each(|frame| frame.is_simple = false);
    begin_on_its_stream(call, pick)
}

/// Begins a call that names several streams and has been admitted on the first.
#[inline(never)]
fn begin_on_streams(call: &mut Call<'_>, pick: Pick) -> bool {
    let (first, mut others) = (
        call.local.frames.len() - 1,
        std::mem::take(&mut call.local.other_streams),
    );
    if call.local.frames[first].is_recursive {
        others.clear();
    }
    (others.iter()).for_each(|stream| admit::another(call, first, &key_of(stream), pick));
    let (began, mut is_timed) = (call.began.unwrap_or_else(Tick::now), false);
    for index in (first..call.local.frames.len()).filter(|_| pick.is_timed()) {
        let own = &call.local.frames[first..];
        let parts = own
            .iter()
            .filter(|it| it.row == own[index - first].row)
            .count() as u16;
        // Each takes its turn as the call's stream.
        let mut swap = |call: &mut Call<'_>| {
            let turn = call.stream.as_mut().zip((index - first).checked_sub(1));
            turn.map(|(stream, other)| std::mem::swap(stream, &mut others[other]))
        };
        swap(call);
        is_timed |= begin_on_stream(call, pick, began, [first, index], parts);
        swap(call);
    }
    let resumed = Tick::now();
    (call.local.frames[first..]
        .iter_mut()
        .filter_map(Frame::marked))
    .for_each(|it| it.resumed = resumed);
    call.local.other_streams = others;
    is_timed
}

/// Sets the start mark of the frame at `index`, in a call whose frames start at `first`. Says
/// whether that went well.
#[inline(always)]
fn begin_on_stream(
    call: &mut Call<'_>,
    pick: Pick,
    began: Tick,
    [first, index]: [usize; 2],
    parts: u16,
) -> bool {
    let Local {
        frames,
        currents,
        lanes,
        spare_callees,
        log,
        seen,
        ..
    } = call.local;
    let inherited = || currents.last()?.stream.as_ref();
    let (Some(stream), (below, [frame, ..])) = (
        call.stream.as_ref().or_else(inherited),
        frames.split_at_mut(index),
    ) else {
        return false;
    };
    let abilities = stream.abilities();
    let (timing, key) = start_timing(frame, &call.work, call.is_async, pick);
    (
        timing.sample.began,
        timing.sample.parts,
        timing.sample.serial,
    ) = (began, parts, call.serial as u32);
    timing.marked.set().abilities = abilities;
    let spare = |row| spare_callees.take(row, true, log.registry.resets);
    let owner = nesting::tie(&mut below[..first], timing, key, Some(stream), lanes, spare);
    let owner = owner.map(|index| &below[index]);
    let (innermost, is_shared) = owner.map_or((SpanId::NONE, false), |it| (it.span, it.is_shared));
    let outer = owner.map(|it| &it.timing.used().marked.used().span);

    let Some(marked) = timing.marked.as_mut() else {
        return false;
    };
    // The lane of a span in an encoder keeps all that its end needs.
    if call.stream.is_some() && (abilities.is_queue || !abilities.is_read_late) || call.is_async {
        marked.stream = Some(stream.clone());
    }
    let request = Request {
        start: Start {
            stream,
            at: began,
            wants_delay: seen.has(State::TRACE),
        },
        // Each stream thins on its own, which would leave few calls with a time on all of theirs.
        is_rare: timing.is_early || pick.is_outlier || parts > 1,
        is_async: call.is_async,
        needs_floor: pick.weight > 1,
    };
    let below = &*below;
    let callers = move || enclosing_spans(below, key);
    let begun = match key.is_unknown() {
        false => lanes.begin(
            &mut marked.span,
            outer,
            key,
            &request,
            abilities.is_queue.then_some((innermost, callers)),
        ),
        true => Err(stream
            .key()
            .map_or_else(Cause::from, |_| Cause::StreamChanged)),
    };
    if let Err(cause) = begun {
        let stream = stream.clone();
        return begin_without_span(call, index, stream, cause);
    }
    if marked.span.weight > 1 {
        timing.sample.weight = pick.weight.saturating_mul(marked.span.weight);
        nesting::make_sample(&mut timing.link);
    }
    marked.resumed = Tick::now();
    (frame.span, frame.is_simple) = (marked.span.id, frame.is_simple & !is_shared);
    true
}

/// A call that was refused a span either goes into the graph that is being captured, or has no time.
#[cold]
fn begin_without_span(call: &mut Call<'_>, index: usize, stream: Stream, cause: Cause) -> bool {
    let node = match cause {
        Cause::Capture => graph::begin_node(call, &stream, call.local.frames[index].stream),
        _ => Err(cause),
    };
    let frame = &mut call.local.frames[index];
    let Some(mut timing) = frame.timing.take() else {
        return false;
    };
    timing.link.take().map(|mut link| link.leave());
    frame.is_simple = false;
    match (node, timing.marked.as_mut()) {
        (Ok(node), Some(marked)) => {
            (marked.node, marked.stream, marked.resumed) = (Some(node), Some(stream), Tick::now());
            *frame.timing.set() = timing;
        }
        (node, _) => {
            let cause = node.err().unwrap_or(cause);
            let is_estimated =
                matches!(cause, Cause::Thinned | Cause::StreamFull | Cause::StreamCap);
            frame.total = if is_estimated {
                Total::Backlog
            } else {
                Total::Absent
            };
            call.local.log.registry.add(&timing.sample, &Err(cause));
        }
    }
    frame.timing.is_some()
}

/// Sets what the call's callees inherit, also if the call itself is not counted. Says whether it did.
#[inline(never)]
fn hand_down(call: &mut Call<'_>) -> bool {
    let (is_named, stream) = (call.is_named(), call.stream.take());
    let (local, serial) = (&mut *call.local, call.serial);
    local.other_streams.clear();
    let named = is_named.then(|| stream.unwrap_or(Stream::host()));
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
