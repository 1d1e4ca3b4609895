//! Ties a timed call to the one that it comes off: the innermost on its stream that is in a total.

use std::sync::Arc;

use super::frame::{Frame, Reach, Timing, Total, enclosing};
use super::thread::Local;
use crate::backend::{Start, Stream, StreamKey};
use crate::base::clock::Tick;
use crate::collect::{Callees, Lanes, Link, Request, Span};
use crate::registry::RowId;

/// The index of the frame that a call above `frames` comes off.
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

/// Ties a call that begins above `frames`, and gives the index of the frame that it comes off. `stream` is `None`
/// on the host's clock.
#[inline(always)]
pub(super) fn tie(
    frames: &mut [Frame],
    timing: &mut Timing,
    key: &StreamKey,
    stream: Option<&Stream>,
    lanes: &mut Lanes,
    spare: impl FnOnce(RowId) -> Arc<Callees>,
) -> Option<usize> {
    timing.caller = None;
    let index = owner(frames, key)?;
    let (owner, sample) = (&mut frames[index], &mut timing.sample);
    (sample.within, sample.caller_reports) = (owner.row, owner.total == Total::Timed);
    match stream {
        _ if owner.is_shared => tie_to_shared(owner, timing, key, stream, Some(lanes)),
        _ if !sample.caller_reports => {}
        None => timing.caller = Some(index as u32),
        Some(_) => {
            let callees = owner.callees.get_or_insert_with(|| spare(sample.within));
            timing
                .link
                .get_or_insert_with(|| Link::sum(callees.clone()));
        }
    }
    Some(index)
}

/// `lanes` is `None` for a call that has its start mark already, so that no cover can go before it.
#[inline(never)]
fn tie_to_shared(
    owner: &Frame,
    timing: &mut Timing,
    key: &StreamKey,
    stream: Option<&Stream>,
    lanes: Option<&mut Lanes>,
) {
    let (Some(callees), abilities) = (
        &owner.callees,
        timing.marked.as_ref().map(|it| it.abilities),
    ) else {
        return;
    };
    // A stretch cannot stand for other calls as a sample does, and only a queue's spans overlap.
    let may_join = timing.sample.weight == 1 && abilities.is_none_or(|it| it.is_queue);
    let link = match (
        abilities.is_some_and(|it| it.is_programs_own),
        stream.zip(lanes),
    ) {
        (false, _) if may_join => callees.join(None),
        (true, Some((stream, lanes))) if may_join => callees.join(Some(&mut || {
            Some((begin_cover(lanes, key, stream)?, stream.clone()))
        })),
        _ => callees.of_open_call().map(Link::sum),
    };
    tie_by(link, timing);
}

fn tie_by(link: Option<Link>, timing: &mut Timing) {
    timing.sample.within = link
        .as_ref()
        .map_or(RowId::NONE, |link| link.callees().row());
    (timing.sample.caller_reports, timing.caller, timing.link) = (link.is_some(), None, link);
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
    let mut span = Span::default();
    lanes
        .begin(&mut span, None, key, &request, None::<(_, fn() -> _)>)
        .ok()?;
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
        frame.is_simple = false;
        let spare =
            || spare_callees.take(frame.row, frame.total == Total::Timed, log.registry.resets);
        frame.callees.get_or_insert_with(spare);
        // Such a callee continues the call's time in its caller, so the call joins a stretch there too.
        let is_unjoined = |timing: &Timing| timing.link.as_ref().is_none_or(Link::is_sum);
        if let Some(timing) = frame
            .timing
            .as_mut()
            .filter(|it| !it.is_async && is_unjoined(it))
            && let Some(owner) = shared_owner(below, frame.serial, &frame.stream)
        {
            tie_to_shared(owner, timing, &frame.stream, None, None);
        }
    }
}

/// The shared call that the call with `serial` comes off.
fn shared_owner<'a>(below: &'a [Frame], serial: u64, stream: &StreamKey) -> Option<&'a Frame> {
    let below = &below[..below.partition_point(|frame| frame.serial < serial)];
    Some(&below[owner(below, stream)?]).filter(|owner| owner.is_shared)
}

/// Ends a shared call, and says whether a callee has outlasted it.
#[cold]
pub(super) fn end_shared(frame: &Frame, below: &[Frame], lanes: &mut Lanes) -> bool {
    let link = frame
        .timing
        .as_ref()
        .and_then(|timing| timing.link.as_ref());
    let outer = link.map(Link::callees).or_else(|| {
        shared_owner(below, frame.serial, &frame.stream)?
            .callees
            .as_ref()
    });
    let begin_span = &mut |stream: &Stream| begin_cover(lanes, &frame.stream, stream);
    frame
        .callees
        .as_ref()
        .is_some_and(|callees| callees.end_call(outer, begin_span))
}

/// At the end of a sample that may have outlasted its caller: it comes off the nearest that is open.
#[cold]
pub(super) fn follow(timing: &mut Timing) {
    if let Some(link) = timing.link.as_ref().filter(|link| link.is_sum()) {
        tie_by(link.callees().of_open_call().map(Link::sum), timing);
    }
}
