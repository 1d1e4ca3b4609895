//! Gives a call its row and its frame, counts it, and decides whether it is timed.

use super::Call;
use super::frame::{Frame, Reach, Total};
use super::recursion::{self, Repeat};
use super::sampling::{FIRST_CALLS, Pick};
use crate::backend::StreamKey;
use crate::base::clock::Tick;
use crate::registry::{PathId, Place, RowId, RowKey, RowKind, Sample, Step, Writer};

/// Where a call goes on one of its streams.
pub(super) struct Seat {
    pub place: Place,
    /// The path that it was placed under.
    pub caller: PathId,
    pub is_recursive: bool,
    pub is_folded: bool,
    pub repeat: Option<Box<Repeat>>,
}

/// What a call's first stream decides for all of them.
#[derive(Clone, Copy)]
pub(super) struct Admission {
    pub pick: Pick,
    pub is_recursive: bool,
    /// It is among the first calls of its row on this thread.
    pub is_early: bool,
    caller: PathId,
}

impl Seat {
    #[inline]
    pub fn plain(place: Place, caller: PathId) -> Self {
        Self {
            place,
            caller,
            is_recursive: false,
            is_folded: false,
            repeat: None,
        }
    }
}

impl Admission {
    #[inline]
    pub fn sample(&self, call: &Call<'_>, row: RowId) -> Sample {
        Sample {
            is_recursive: self.is_recursive,
            is_outlier: self.pick.is_outlier,
            serial: call.serial as u32,
            weight: self.pick.weight,
            work: call.work,
            ..Sample::new(row, Tick::ZERO)
        }
    }
}

#[inline]
fn row_key(call: &Call<'_>, caller: PathId, stream: &StreamKey) -> RowKey {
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

/// Admits a call on its first stream, and leaves its frame on top. `None` for recursion that needs
/// no frame. With `is_certain` it is timed whatever sampling would say.
#[inline(always)]
pub(super) fn first(
    call: &mut Call<'_>,
    stream: &StreamKey,
    is_certain: bool,
) -> Option<Admission> {
    let caller = call.local.frames.last().filter(|_| !call.site.root);
    let (caller, is_folded) = caller.map_or((PathId::ROOT, false), |it| (it.path, it.is_folded));
    let (key, local) = (row_key(call, caller, stream), &mut *call.local);
    let seat = match local.cache.plain_place(key) {
        Some(place) if !is_folded => Seat::plain(place, caller),
        _ => recursion::seat(local, key, stream, &call.work)?,
    };
    let (row, log) = (seat.place.row, &local.log);
    let pick = match is_certain {
        true => Pick::CERTAIN,
        false => (local.sampling).pick(row, call.site, stream, &call.work, &log.registry),
    };
    let counts = log.counts().of(row);
    match seat.is_recursive {
        true => log.counts().recursive(row).add(1),
        false => pick.counter(counts).add(1),
    }
    if !pick.is_timed() && call.work.is_given() && seat.repeat.is_none() {
        log.counts().add_work(row, &call.work);
    }
    let admission = Admission {
        pick,
        is_recursive: seat.is_recursive,
        is_early: counts.started.get() <= FIRST_CALLS as i64,
        caller: seat.caller,
    };
    let reach = if call.site.root {
        Reach::Enclosing
    } else {
        Reach::Callers
    };
    push(call, seat, stream, pick, reach);
    Some(admission)
}

/// Admits a call on another of its streams. Those of one device share a row, in which it counts once.
pub(super) fn another(call: &mut Call<'_>, stream: &StreamKey, admission: &Admission) {
    let (key, local) = (row_key(call, admission.caller, stream), &mut *call.local);
    let place = local.cache.place(key, &local.log.registry.tree);
    let mut own = (local.frames.iter().rev()).take_while(|frame| frame.serial == call.serial);
    let is_folded = place.is_moved || own.clone().any(|frame| frame.is_folded);
    if own.all(|frame| frame.row != place.row) {
        admission
            .pick
            .counter(local.log.counts().of(place.row))
            .add(1);
        if !admission.pick.is_timed() && call.work.is_given() {
            local.log.counts().add_work(place.row, &call.work);
        }
    }
    let seat = Seat {
        is_folded,
        ..Seat::plain(place, admission.caller)
    };
    push(call, seat, stream, admission.pick, Reach::Callers);
}

#[inline(always)]
fn push(call: &mut Call<'_>, seat: Seat, stream: &StreamKey, pick: Pick, reach: Reach) {
    let (serial, site, label) = (call.serial, Some(call.site), call.label);
    // Built in place, which `push` would not do.
    call.local.frames.extend(std::iter::once_with(|| Frame {
        site,
        label,
        path: seat.place.path,
        row: seat.place.row,
        stream: *stream,
        total: if pick.is_timed() {
            Total::Timed
        } else {
            Total::Sampled
        },
        is_recursive: seat.is_recursive,
        may_move: seat.repeat.as_ref().is_some_and(|repeat| repeat.may_move()),
        is_folded: seat.is_folded,
        repeat: seat.repeat,
        ..Frame::root(serial, reach)
    }));
}

/// Moves an open call to `row`, where it is no recursion. A call that already has its
/// outcome, or that is on several streams of a device, stays. Says whether it moved.
pub(super) fn recount(frame: &mut Frame, row: RowId, log: &Writer) -> bool {
    let pick = match &mut frame.timing {
        Some(timing) if timing.sample.parts == 1 => {
            (timing.sample.row, timing.sample.is_recursive) = (row, false);
            Pick::CERTAIN
        }
        None if frame.total == Total::Sampled => Pick::LEFT_OUT,
        _ => return false,
    };
    let (counts, old) = (log.counts(), std::mem::replace(&mut frame.row, row));
    frame.path = log
        .registry
        .tree
        .row_path(row)
        .map_or(frame.path, |(path, _)| path.id);
    pick.counter(counts.of(row)).add(1);
    match std::mem::take(&mut frame.is_recursive) {
        true => counts.recursive(old).add(-1),
        false => pick.counter(counts.of(old)).add(-1),
    }
    true
}
