//! Ties a timed call to its *owner*, whose self time it comes off. That is the innermost call on its
//! stream that counts in a row's total.

use std::sync::Arc;

use super::frame::{Frame, Reach, Total, enclosing};
use super::thread::Local;
use crate::backend::{Stream, StreamKey};
use crate::collect::{Callees, Lanes, Link, Request, Span};
use crate::registry::RowId;

/// The index of the owner of a call above `frames`.
#[inline(always)]
fn owner(frames: &[Frame], stream: &StreamKey) -> Option<usize> {
    let mut index = frames.len();
    loop {
        index = index.checked_sub(1)?;
        let frame = &frames[index];
        if frame.stream == *stream && frame.total != Total::Absent {
            return Some(index);
        }
        if frame.reach == Reach::Unrelated {
            return None;
        }
    }
}

/// Ties a call that begins above `below`, and gives its owner's index. `stream` is `None` on the
/// host's clock.
#[inline(always)]
pub(super) fn tie(
    below: &mut [Frame],
    frame: &mut Frame,
    stream: Option<&Stream>,
    lanes: &mut Lanes,
    spare: impl FnOnce(RowId) -> Arc<Callees>,
) -> Option<usize> {
    frame.caller = None;
    let index = owner(below, stream.map_or(&StreamKey::HOST, |_| &frame.stream))?;
    let (owner, sample) = (&mut below[index], &mut frame.sample);
    (sample.within, sample.caller_reports) = (owner.row, owner.total == Total::Timed);
    match stream {
        _ if owner.is_shared => tie_to_shared(owner, frame, stream.map(|it| (it, lanes))),
        _ if !sample.caller_reports => {}
        None => frame.caller = Some(index as u32),
        Some(_) => {
            let callees = owner.callees.get_or_insert_with(|| spare(sample.within));
            frame.link.get_or_insert_with(|| Link::sum(callees.clone()));
        }
    }
    Some(index)
}

/// `unmarked` is given for a call that has yet to set its start mark, so that a cover can go before it.
#[inline(never)]
fn tie_to_shared(owner: &Frame, frame: &mut Frame, unmarked: Option<(&Stream, &mut Lanes)>) {
    frame.is_simple = false;
    let Some(callees) = &owner.callees else {
        return;
    };
    let abilities = frame.marked_on();
    // A sample stands for other calls, which a stretch cannot do. And only a queue's spans overlap.
    let may_join = frame.sample.weight == 1 && abilities.is_none_or(|it| it.is_queue);
    let link = match (abilities.is_some_and(|it| it.is_programs_own), unmarked) {
        (false, _) if may_join => callees.join(None),
        (true, Some((stream, lanes))) if may_join => callees.join(Some(&mut || {
            Some((begin_cover(lanes, &frame.stream, stream)?, stream.clone()))
        })),
        _ => callees.of_open_call().map(Link::sum),
    };
    tie_by(link, frame);
}

fn tie_by(link: Option<Link>, frame: &mut Frame) {
    frame.sample.within = link.as_ref().map_or(RowId::NONE, |it| it.callees().row());
    (frame.sample.caller_reports, frame.caller, frame.link) = (link.is_some(), None, link);
}

fn begin_cover(lanes: &mut Lanes, key: &StreamKey, stream: &Stream) -> Option<Span> {
    let (mut span, request) = (Span::default(), Request::for_no_call(stream));
    lanes.begin(&mut span, None, key, &request).ok()?;
    Some(span)
}

/// A crowded stream has made a sample of a call that was tied as a certain one.
#[cold]
pub(super) fn make_sample(link: &mut Option<Link>) {
    *link = link.take().map(|mut link| {
        link.leave();
        Link::sum(link.callees().clone())
    });
}

/// Readies all open calls for a callee that may overlap others or outlast them.
pub(super) fn share(local: &mut Local) {
    let (frames, spares) = (&mut local.frames, &mut local.spare_callees);
    let resets = local.log.registry.tree.resets;
    for index in frames.len() - enclosing(frames).count()..frames.len() {
        let (below, [frame, ..]) = frames.split_at_mut(index) else {
            continue;
        };
        if frame.site.is_none() || frame.is_shared {
            continue;
        }
        (frame.is_shared, frame.is_simple) = (true, false);
        let spare = || spares.take(frame.row, frame.total == Total::Timed, resets);
        frame.callees.get_or_insert_with(spare);
        // A callee that outlasts this call goes on inside its owner, so this call joins a stretch there.
        let is_unjoined = !frame.is_async && frame.link.as_ref().is_none_or(Link::is_sum);
        if let Some(owner) = shared_owner(below, frame).filter(|_| frame.is_timed && is_unjoined) {
            tie_to_shared(owner, frame, None);
        }
    }
}

fn shared_owner<'a>(below: &'a [Frame], frame: &Frame) -> Option<&'a Frame> {
    let below = &below[..below.partition_point(|it| it.serial < frame.serial)];
    Some(&below[owner(below, &frame.stream)?]).filter(|owner| owner.is_shared)
}

/// Ends a shared call, and says whether a callee has outlasted it.
#[cold]
pub(super) fn end_shared(frame: &Frame, below: &[Frame], lanes: &mut Lanes) -> bool {
    let linked = frame.link.as_ref().map(Link::callees);
    let outer = linked.or_else(|| shared_owner(below, frame)?.callees.as_ref());
    let begin_span = &mut |stream: &Stream| begin_cover(lanes, &frame.stream, stream);
    (frame.callees.as_ref()).is_some_and(|callees| callees.end_call(outer, begin_span))
}

/// Ties a sample that is ending to the nearest open call, since it may have outlasted its owner.
#[cold]
pub(super) fn follow(frame: &mut Frame) {
    if let Some(link) = frame.link.as_ref().filter(|link| link.is_sum()) {
        tie_by(link.callees().of_open_call().map(Link::sum), frame);
    }
}
