//! Gives a call its row and its frame, counts it, and decides whether it is timed.

use super::Call;
use super::frame::{Frame, Reach, Total};
use super::recursion;
use super::sampling::Pick;
use super::stack::Stack;
use super::thread::Local;
use crate::backend::StreamKey;
use crate::collect::SpanId;
use crate::registry::{PathId, Place, RowId, RowKey, Step, Writer};
use crate::report::StreamSource;

/// The key of a call under `caller`.
#[inline(always)]
fn key_under(call: &Call<'_>, caller: PathId, stream: &StreamKey) -> RowKey {
    let mut key = RowKey::outermost(call.site, stream.device);
    (key.step.caller, key.step.label) = (caller, call.label);
    (key.kind.source, key.kind.is_async) = (call.source, call.is_async);
    key
}

/// The key of a call that has no frame yet.
pub(super) fn row_key(call: &Call<'_>, stream: &StreamKey) -> RowKey {
    let caller = call.local.frames.last().filter(|_| !call.site.root);
    key_under(call, caller.map_or(PathId::ROOT, |it| it.path), stream)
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
    frame.reach = match step.site.root {
        true => Reach::Enclosing,
        false => Reach::Callers,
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
    let mut key = key_under(call, caller, stream);
    if INHERITS {
        key.kind.source = StreamSource::Current;
    }
    // A time that is measured elsewhere costs the device nothing, so sampling passes it by.
    let is_certain = !INHERITS && call.is_measured_elsewhere();
    let (local, work) = (&mut *call.local, &call.work);
    let known = local.cache.find(&key).filter(|it| it.is_plain)?;
    let (place, registry) = (known.place, &local.log.registry);
    push(&mut local.frames, call.serial, key.step, place, stream);
    let mut pick = match is_certain {
        true => Pick::CERTAIN,
        false => (local.sampling).pick(place.row, call.site, stream, work, registry),
    };
    pick.count(&known.counts, place.row, work);
    Some(pick)
}

/// The same for a call that is the first of its row on this thread, a repeat, past a cap, or captured.
/// `None` for recursion that needs no frame.
pub(super) fn with_care(call: &mut Call<'_>, stream: &StreamKey) -> Option<Pick> {
    // A captured call is one of many replays.
    let is_captured = call.local.capturing.is_some() && !stream.is_host();
    let is_certain = is_captured || call.is_measured_elsewhere();
    let frame = recursion::place(call, row_key(call, stream), stream)?;
    let (row, is_recursive, is_repeat) = (frame.row, frame.is_recursive, frame.repeat.is_some());
    let Local { sampling, log, .. } = call.local;
    let mut pick = match is_certain {
        true => Pick::CERTAIN,
        false => sampling.pick(row, call.site, stream, &call.work, &log.registry),
    };
    // A sample carries its own work. A repeat may yet go to another row, so its work is counted at its end.
    let work = (!is_repeat && !pick.is_timed()).then_some(call.work);
    let work = work.unwrap_or_default();
    if is_recursive {
        log.counts(row).recursive(row).add(1);
        log.counts(row).add_work(row, &work);
    } else {
        pick.count(log.counts(row), row, &work);
    }
    Some(pick)
}

/// Admits a call on another of its streams. Those of one device share a row, in which it counts once.
pub(super) fn another(call: &mut Call<'_>, first: usize, stream: &StreamKey, mut pick: Pick) {
    let Frame { row, is_folded, .. } = call.local.frames[first];
    let path = call.local.log.registry.tree.row_path(row);
    let caller = path.map_or(PathId::ROOT, |(path, _)| path.step.caller);
    let key = key_under(call, caller, stream);
    let (frames, log) = (&mut call.local.frames, &call.local.log);
    let place = call.local.cache.place(key, log);
    if frames[first..].iter().all(|frame| frame.row != place.row) {
        pick.count(log.counts(place.row), place.row, &call.work);
    }
    frames[first].is_simple = false;
    let frame = push(frames, call.serial, key.step, place, stream);
    (frame.is_simple, frame.is_folded) = (false, is_folded || place.is_moved);
    frame.reach = Reach::Callers;
}

/// Moves an open call to `row`, where it is no recursion. A call that already has its
/// outcome, or that is on several streams of a device, stays. Says whether it moved.
pub(super) fn recount(frame: &mut Frame, row: RowId, log: &Writer) -> bool {
    match frame.is_timed {
        true if frame.sample.parts == 1 => {
            (frame.sample.row, frame.sample.is_recursive) = (row, false)
        }
        false if frame.total == Total::Sampled => {}
        _ => return false,
    }
    let old = std::mem::replace(&mut frame.row, row);
    if let Some((path, _)) = log.registry.tree.row_path(row) {
        frame.path = path.id;
    }
    log.counts(row).calls(row, frame.is_timed).add(1);
    match std::mem::take(&mut frame.is_recursive) {
        true => log.counts(old).recursive(old).add(-1),
        false => log.counts(old).calls(old, frame.is_timed).add(-1),
    }
    true
}
