//! Gives a call its row and its frame, counts it, and decides whether it is timed.

use super::Call;
use super::frame::{Frame, Reach, Total};
use super::recursion;
use super::sampling::Pick;
use super::stack::Stack;
use super::thread::Local;
use crate::backend::StreamKey;
use crate::collect::SpanId;
use crate::registry::{PathId, Place, RowId, RowKey, RowKind, Step, Writer};
use crate::report::StreamSource;

#[inline(always)]
pub(super) fn row_key(call: &Call<'_>, caller: PathId, stream: &StreamKey) -> RowKey {
    let (site, label, source, is_async) = (call.site, call.label, call.source, call.is_async);
    RowKey {
        step: Step {
            site,
            caller,
            label,
        },
        kind: RowKind {
            device: stream.device,
            source,
            is_async,
        },
    }
}

/// Puts a frame for a call on top. It counts as left out until its timing begins.
#[inline(always)]
pub(super) fn push<'a>(
    frames: &'a mut Stack,
    serial: u64,
    step: Step,
    place: Place,
    stream: &StreamKey,
) -> &'a mut Frame {
    let frame = frames.push_used();
    (frame.serial, frame.site, frame.label) = (serial, Some(step.site), step.label);
    (frame.path, frame.row, frame.stream) = (place.path, place.row, *stream);
    (frame.span.id, frame.callees_ns, frame.callees_host_ns) = (SpanId::NONE, 0, 0);
    (frame.is_simple, frame.is_recursive, frame.may_move) = (true, false, false);
    (frame.is_folded, frame.is_shared, frame.is_copy) = (false, false, false);
    frame.total = Total::Sampled;
    frame.reach = if step.site.root {
        Reach::Enclosing
    } else {
        Reach::Callers
    };
    frame
}

/// Admits a call on its first stream if its row is known and plain, and leaves its frame on top.
#[inline(always)]
pub(super) fn at_once<const INHERITS: bool>(
    call: &mut Call<'_>,
    stream: &StreamKey,
) -> Option<Pick> {
    let (caller, is_folded) = match &call.local.frames[..] {
        [.., caller] if INHERITS || !call.site.root => (caller.path, caller.is_folded),
        _ => (PathId::ROOT, false),
    };
    if is_folded || call.local.capturing.is_some() {
        return None;
    }
    let mut key = row_key(call, caller, stream);
    if INHERITS {
        key.kind.source = StreamSource::Current;
    }
    // A time that is measured elsewhere costs the device nothing, so sampling passes it by.
    let is_certain = !INHERITS && call.is_measured_elsewhere();
    let local = &mut *call.local;
    let known = local.cache.find(&key).filter(|it| it.is_plain)?;
    push(
        &mut local.frames,
        call.serial,
        key.step,
        known.place,
        stream,
    );
    let mut pick = match is_certain {
        true => Pick::CERTAIN,
        false => (local.sampling).pick(
            known.place.row,
            call.site,
            stream,
            &call.work,
            &local.log.registry,
        ),
    };
    if pick.is_timed() {
        pick.count(known.counts.get());
    } else {
        known.counts.get().skipped.add(1);
        if call.work.is_given() {
            known.counts.add_work(&call.work);
        }
    }
    Some(pick)
}

/// The same for a call that is the first of its row on this thread, a repeat, past a cap, or captured.
/// `None` for recursion that needs no frame.
pub(super) fn with_care(call: &mut Call<'_>, stream: &StreamKey) -> Option<Pick> {
    let caller = call.local.frames.last().filter(|_| !call.site.root);
    let key = row_key(call, caller.map_or(PathId::ROOT, |it| it.path), stream);
    let frame = recursion::place(call, key, stream)?;
    let (row, is_recursive) = (frame.row, frame.is_recursive);
    let has_certain_row = frame.repeat.is_none();
    // A captured call is one of many replays.
    let is_captured = call.local.capturing.is_some() && !stream.is_host();
    let is_certain = is_captured || call.is_measured_elsewhere();
    let Local { sampling, log, .. } = call.local;
    let mut pick = match is_certain {
        true => Pick::CERTAIN,
        false => sampling.pick(row, call.site, stream, &call.work, &log.registry),
    };
    match is_recursive {
        true => log.counts().recursive(row).add(1),
        false => pick.count(log.counts().of(row)),
    }
    if !pick.is_timed() && call.work.is_given() && has_certain_row {
        log.counts().add_work(row, &call.work);
    }
    Some(pick)
}

/// Admits a call on another of its streams. Those of one device share a row, in which it counts once.
pub(super) fn another(call: &mut Call<'_>, first: usize, stream: &StreamKey, pick: Pick) {
    let Frame { row, is_folded, .. } = call.local.frames[first];
    let tree = &call.local.log.registry.tree;
    let caller = tree
        .row_path(row)
        .map_or(PathId::ROOT, |(path, _)| path.step.caller);
    let key = row_key(call, caller, stream);
    let place = call.local.cache.place(key, &call.local.log);
    if call.local.frames[first..]
        .iter()
        .all(|frame| frame.row != place.row)
    {
        pick.counter(call.local.log.counts().of(place.row)).add(1);
        if !pick.is_timed() && call.work.is_given() {
            call.local.log.counts().add_work(place.row, &call.work);
        }
    }
    call.local.frames[first].is_simple = false;
    let frame = push(&mut call.local.frames, call.serial, key.step, place, stream);
    (frame.is_simple, frame.is_folded, frame.reach) =
        (false, is_folded || place.is_moved, Reach::Callers);
}

/// Moves an open call to `row`, where it is no recursion. A call that already has its
/// outcome, or that is on several streams of a device, stays. Says whether it moved.
pub(super) fn recount(frame: &mut Frame, row: RowId, log: &Writer) -> bool {
    let pick = match frame.is_timed {
        true if frame.sample.parts == 1 => {
            (frame.sample.row, frame.sample.is_recursive) = (row, false);
            Pick::CERTAIN
        }
        false if frame.total == Total::Sampled => Pick::LEFT_OUT,
        _ => return false,
    };
    let (counts, old) = (log.counts(), std::mem::replace(&mut frame.row, row));
    if let Some((path, _)) = log.registry.tree.row_path(row) {
        frame.path = path.id;
    }
    pick.counter(counts.of(row)).add(1);
    match std::mem::take(&mut frame.is_recursive) {
        true => counts.recursive(old).add(-1),
        false => pick.counter(counts.of(old)).add(-1),
    }
    true
}
