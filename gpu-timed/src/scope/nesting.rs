//! Ties a timed call to the one that it comes off: the innermost on its stream that is in a total.

use std::sync::Arc;

use super::frame::{Caller, Frame, Total, enclosing};
use super::thread::Local;
use crate::backend::{Start, Stream, StreamKey};
use crate::base::clock::Tick;
use crate::collect::{Callees, Lanes, Link, Request, Span, SpanId};
use crate::registry::{RowId, Sample};

/// The index of the frame that a call above `frames` comes off.
#[inline]
fn owner(frames: &[Frame], stream: &StreamKey) -> Option<usize> {
    let depth =
        enclosing(frames).position(|it| it.stream == *stream && it.total != Total::Absent)?;
    Some(frames.len() - 1 - depth)
}

/// Ties a call that begins above the first `below` frames. `stream` is `None` on the host's clock.
#[inline(always)]
pub(super) fn tie(
    local: &mut Local,
    below: usize,
    sample: &mut Sample,
    key: &StreamKey,
    stream: Option<&Stream>,
) -> Caller {
    let Some(index) = owner(&local.frames[..below], key) else {
        return Caller::None;
    };
    let owner = &mut local.frames[index];
    if let Some(callees) = owner.callees.as_ref().filter(|_| owner.is_shared) {
        return tie_to_shared(callees, sample, key, stream, Some(&mut local.lanes));
    }
    (sample.within, sample.caller_reports) = (owner.row, owner.total == Total::Timed);
    match stream {
        _ if !sample.caller_reports => Caller::None,
        None => Caller::Frame(index),
        Some(_) => {
            let spare =
                || (local.spare_callees).take(sample.within, true, local.log.registry.resets);
            Caller::Link(Link::sum(owner.callees.get_or_insert_with(spare).clone()))
        }
    }
}

/// `lanes` is `None` for a call that has its start mark already, so that no cover can go before it.
#[inline(never)]
fn tie_to_shared(
    callees: &Arc<Callees>,
    sample: &mut Sample,
    key: &StreamKey,
    stream: Option<&Stream>,
    lanes: Option<&mut Lanes>,
) -> Caller {
    let abilities = stream.map(Stream::abilities);
    // A stretch cannot stand for other calls as a sample does, and only a queue's spans overlap.
    let may_join = sample.weight == 1 && abilities.is_none_or(|it| it.is_queue);
    let covered = stream.filter(|_| abilities.is_some_and(|it| it.is_programs_own));
    let link = match (may_join, covered, lanes) {
        (true, None, _) => callees.join(None),
        (true, Some(stream), Some(lanes)) => callees.join(Some(&mut || {
            Some((begin_cover(lanes, key, stream)?, stream.clone()))
        })),
        _ => callees.of_open_call().map(Link::sum),
    };
    tied_by(link, sample)
}

fn tied_by(link: Option<Link>, sample: &mut Sample) -> Caller {
    sample.within = link
        .as_ref()
        .map_or(RowId::NONE, |link| link.callees().row());
    sample.caller_reports = link.is_some();
    link.map_or(Caller::None, Caller::Link)
}

fn begin_cover(lanes: &mut Lanes, key: &StreamKey, stream: &Stream) -> Option<Span> {
    let request = Request {
        start: Start {
            stream,
            at: Tick::now(),
            wants_delay: false,
        },
        is_rare: true,
        is_async: false,
        needs_floor: false,
    };
    lanes
        .begin(key, &request, None::<std::iter::Empty<SpanId>>)
        .ok()
}

/// A crowded stream has made a sample of a call that was tied as a certain one.
#[cold]
pub(super) fn make_sample(caller: &mut Caller) {
    if let Some(mut link) = caller.take_link() {
        link.leave();
        *caller = Caller::Link(Link::sum(link.callees().clone()));
    }
}

/// Readies all open calls for a callee that may overlap others or outlast them.
pub(super) fn share(local: &mut Local) {
    let Local {
        frames,
        spare_callees,
        log,
        ..
    } = local;
    for index in frames.len() - enclosing(frames).count()..frames.len() {
        let (below, [frame, ..]) = frames.split_at_mut(index) else {
            continue;
        };
        if frame.site.is_none() || std::mem::replace(&mut frame.is_shared, true) {
            continue;
        }
        let spare =
            || spare_callees.take(frame.row, frame.total == Total::Timed, log.registry.resets);
        frame.callees.get_or_insert_with(spare);
        // Such a callee continues the call's time in its caller, so the call joins a stretch there too.
        let is_unjoined = |caller: &Caller| caller.link().is_none_or(Link::is_sum);
        if let Some(timing) = frame
            .timing
            .as_mut()
            .filter(|it| !it.is_async && is_unjoined(&it.caller))
            && let Some(outer) = outer_callees(below, frame.serial, &frame.stream)
        {
            let stream = timing.marked.as_ref().map(|marked| &marked.stream);
            timing.caller = tie_to_shared(outer, &mut timing.sample, &frame.stream, stream, None);
        }
    }
}

/// The callees of the shared call that the call with `serial` comes off.
fn outer_callees<'a>(
    below: &'a [Frame],
    serial: u64,
    stream: &StreamKey,
) -> Option<&'a Arc<Callees>> {
    let below = &below[..below.partition_point(|frame| frame.serial < serial)];
    let owner = &below[owner(below, stream)?];
    owner.callees.as_ref().filter(|_| owner.is_shared)
}

/// Ends a shared call, and says whether a callee has outlasted it.
#[cold]
pub(super) fn end_shared(frame: &Frame, below: &[Frame], lanes: &mut Lanes) -> bool {
    let link = frame
        .timing
        .as_ref()
        .and_then(|timing| timing.caller.link());
    let outer = link
        .map(Link::callees)
        .or_else(|| outer_callees(below, frame.serial, &frame.stream));
    let begin_span = &mut |stream: &Stream| begin_cover(lanes, &frame.stream, stream);
    frame
        .callees
        .as_ref()
        .is_some_and(|callees| callees.end_call(outer, begin_span))
}

/// At the end of a sample that may have outlasted its caller: it comes off the nearest that is open.
#[cold]
pub(super) fn follow(caller: &mut Caller, sample: &mut Sample) {
    if let Some(link) = caller.link().filter(|link| link.is_sum()) {
        *caller = tied_by(link.callees().of_open_call().map(Link::sum), sample);
    }
}
