//! A short way for the calls whose whole cost is ours: those on the host's clock, and those that
//! sampling leaves out. It makes them more than twice as fast.
//!
//! A thread remembers the row that [`Local::admit`] found for a call, and a later call just like it
//! goes straight there. Anything unusual takes the general way before something has been changed.

use std::mem::ManuallyDrop;

use super::current::{Current, may_assume};
use super::frame::{Credit, Frame, Timing, Total};
use super::guard::Opened;
use super::sampling::Pick;
use super::thread::{self, Local};
use super::{Call, admit};
use crate::backend::Stream;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::registry::site::Site;
use crate::registry::{self, HostSample, LabelId, PathId, RowId, Work};
use crate::report::StreamSource;

const SLOTS: usize = 512;

/// All that decides a plain call's row.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key {
    site: usize,
    /// The digest of its stream.
    stream: u64,
    caller_label_and_source: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub row: RowId,
    pub path: PathId,
    pub label: LabelId,
    /// Its callees inherit its stream.
    pub hands_down: bool,
}

/// The latest slot for each hash.
pub(super) struct Slots([(Key, Slot); SLOTS]);

impl Key {
    #[inline(always)]
    pub fn new(
        site: &'static Site,
        stream: u64,
        caller: PathId,
        label: LabelId,
        source: StreamSource,
    ) -> Self {
        Self {
            site: site.id(),
            stream,
            caller_label_and_source: caller.bits() | label.bits() << 16 | (source as u64) << 32,
        }
    }

    #[inline(always)]
    fn index(&self) -> usize {
        let mixed = (self.site as u64).rotate_left(34) ^ self.stream ^ self.caller_label_and_source;
        (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOTS.ilog2())) as usize
    }
}

impl Slots {
    pub const EMPTY: Self = {
        let key = Key {
            site: 0,
            stream: 0,
            caller_label_and_source: 0,
        };
        let slot = Slot {
            row: RowId::NONE,
            path: PathId::ROOT,
            label: LabelId::NONE,
            hands_down: false,
        };
        Self([(key, slot); SLOTS])
    };

    pub fn remember(&mut self, key: Key, slot: Slot) {
        self.0[key.index()] = (key, slot);
    }
}

/// Opens a call that has no options and no stream among its arguments.
///
/// The functions from here on call as little as they can, and hand over in their last step, so that
/// the commonest case saves no registers.
#[inline(never)]
pub(super) fn open_bare(site: &'static Site) -> Option<Opened> {
    if site.host || !may_assume() {
        open_bare_on_host(site)
    } else {
        open_bare_elsewhere(site)
    }
}

#[inline(never)]
fn open_bare_on_host(site: &'static Site) -> Option<Opened> {
    let entered = thread::with_unchanged(|local| {
        let slot = local.host_slot(site, LabelId::NONE)?;
        let counts = local
            .log
            .existing_counts(slot.row)
            .filter(|_| has_room(&local.frames))?;
        let pick = local.sampling.pick_at_once(slot.row, site)?;
        pick.counter(counts).add(1);
        Some((local.push_frame(site, slot, 0, pick), pick.is_timed()))
    });
    match entered.flatten() {
        Some((serial, true)) => time_bare(serial),
        Some((serial, false)) => Some(Opened::warm(serial, false)),
        None => open_bare_elsewhere(site),
    }
}

#[inline(never)]
fn time_bare(serial: u64) -> Option<Opened> {
    thread::with(|local| local.time_on_host(serial, Pick::CERTAIN, &Work::NONE))
}

#[inline(never)]
fn open_bare_elsewhere(site: &'static Site) -> Option<Opened> {
    thread::with(|local| Call::new(local, site).open_described())?
}

#[inline(always)]
fn has_room<T>(items: &Vec<T>) -> bool {
    items.len() != items.capacity()
}

impl Local {
    #[inline(always)]
    fn slot(
        &self,
        site: &'static Site,
        stream: u64,
        label: LabelId,
        source: StreamSource,
    ) -> Option<Slot> {
        let caller = match self.frames.last() {
            Some(caller) if caller.is_beside || stream == 0 && caller.is_shared => return None,
            Some(caller) => caller.path,
            None => PathId::ROOT,
        };
        let key = Key::new(site, stream, caller, label, source);
        let (known, slot) = &self.slots.0[key.index()];
        (*known == key).then_some(*slot)
    }

    /// The slot of a call that names no stream, if it inherits none either.
    #[inline(always)]
    fn host_slot(&self, site: &'static Site, label: LabelId) -> Option<Slot> {
        let slot = self.slot(site, 0, label, StreamSource::None);
        slot.filter(|_| self.currents.is_empty() || site.host)
    }

    /// Gives a call that has been counted its frame and serial number.
    #[inline(always)]
    fn push_frame(&mut self, site: &'static Site, slot: Slot, stream: u64, pick: Pick) -> u64 {
        let serial = self.next_serial();
        push_in_place(&mut self.frames, || Frame {
            stream,
            ..Frame::of_call(serial, site, slot.label, slot.row, slot.path, pick)
        });
        serial
    }

    /// Begins to time the call whose frame is the last.
    #[inline(always)]
    fn time_on_host(&mut self, serial: u64, pick: Pick, work: &Work) -> Opened {
        let (own, callers) = self.frames.split_last().expect("the call has its frame");
        let caller = callers
            .last()
            .filter(|it| it.stream == 0 && it.total != Total::Absent);
        let (within, caller_reports) = caller.map_or((RowId::NONE, false), |it| {
            (it.row, it.total == Total::Timed)
        });
        let (row, caller_frame) = (own.row, (callers.len() as u32).checked_sub(1));
        let in_panic = std::thread::panicking();
        push_in_place(&mut self.host_timings, || Timing {
            serial,
            call: registry::Call {
                within,
                caller_reports,
                ..admit::new_call(row, pick, *work)
            },
            caller_frame,
            credit: if caller_reports {
                Credit::Frame
            } else {
                Credit::None
            },
            in_panic,
        });
        // Last, so that the call's time holds as little of ours as it can.
        if let Some(timing) = self.host_timings.last_mut() {
            timing.call.began = Tick::now();
        }
        Opened::warm(serial, true)
    }

    /// Takes the call's frame off, if it is the innermost and nothing has happened to it.
    #[inline(always)]
    fn pop_plain_frame(&mut self, serial: u64) -> Option<ManuallyDrop<Frame>> {
        // It holds nothing to drop, which the compiler cannot see.
        let is_plain = |frame: &mut Frame| frame.serial == serial && frame.callees.is_none();
        self.frames.pop_if(is_plain).map(ManuallyDrop::new)
    }
}

/// Makes the item only once there is room, so that it is written in its place. Built on the stack
/// and then copied, it would stall the processor.
#[inline(always)]
fn push_in_place<T>(items: &mut Vec<T>, item: impl FnOnce() -> T) {
    while !has_room(items) {
        items.reserve(1);
    }
    items.push(item());
}

impl Call<'_> {
    /// Opens a plain call that has been described, and drops what is left of the description.
    #[inline(never)]
    pub(super) fn open_described(&mut self) -> Option<Opened> {
        let is_on = self.state().has(State::TIMING | State::RANGES);
        let opened = is_on.then(|| {
            self.open_on_host()
                .or_else(|| self.skip_on_stream())
                .or_else(|| self.open(None))
        });
        if self.stream.is_some() || self.others.capacity() > 0 {
            (self.stream, self.others) = (None, Vec::new());
        }
        opened.flatten()
    }

    #[inline(always)]
    fn open_on_host(&mut self) -> Option<Opened> {
        let (local, site) = (&mut *self.local, self.site);
        let slot =
            (self.source == StreamSource::None).then(|| local.host_slot(site, self.label))?;
        let slot = slot.filter(|_| site.host || !may_assume())?;
        let pick = local
            .sampling
            .pick(slot.row, site, &self.work, &local.log.registry);
        local.count(slot.row, pick);
        let serial = local.push_frame(site, slot, 0, pick);
        Some(match pick.is_timed() {
            true => local.time_on_host(serial, pick, &self.work),
            false => Opened::warm(serial, false),
        })
    }

    /// Opens a call on one stream if sampling leaves it out.
    #[inline(always)]
    fn skip_on_stream(&mut self) -> Option<Opened> {
        let (is_named, local, site) = (self.is_named(), &mut *self.local, self.site);
        if !local.sampling.may_skip(site)
            || !self.others.is_empty()
            || local.capturing.is_some()
            || site.host
        {
            return None;
        }
        let (stream, source) = match is_named {
            true => (self.stream.as_ref()?, self.source),
            false => (local.current_stream()?, StreamSource::Current),
        };
        let digest = Stream::digest(stream)?;
        let slot = local.slot(site, digest, self.label, source)?;
        if self.has_work || local.sampling.pick_at_once(slot.row, site).is_none() {
            let pick = local
                .sampling
                .pick(slot.row, site, &self.work, &local.log.registry);
            if pick.is_timed() {
                self.pick = Some(pick);
                return None;
            }
        }
        local.count(slot.row, Pick::LEFT_OUT);
        let serial = local.push_frame(site, slot, digest, Pick::LEFT_OUT);
        if slot.hands_down {
            push_in_place(&mut local.currents, || Current {
                serial,
                stream: self.stream.take(),
            });
        }
        Some(Opened::warm(serial, false))
    }
}

/// How far a warm call that was left out has been ended.
pub(super) enum Closed {
    Wholly,
    ButForItsStream,
    No,
}

#[inline(always)]
pub(super) fn close_skipped(serial: u64) -> Closed {
    let closed = thread::with_unchanged(|local| {
        local.pop_plain_frame(serial)?;
        Some(
            match local
                .currents
                .last()
                .is_some_and(|current| current.serial >= serial)
            {
                true => Closed::ButForItsStream,
                false => Closed::Wholly,
            },
        )
    });
    closed.flatten().unwrap_or(Closed::No)
}

/// Ends a warm call that was timed on the host's clock. False if it has to take the general way.
#[inline(always)]
pub(super) fn close_timed(serial: u64, at: Tick) -> bool {
    let closed = thread::with_unchanged(|local| {
        // After a reset the call has no timing left.
        let timing = local
            .host_timings
            .last()
            .filter(|timing| timing.serial == serial);
        let ns = at.since(timing.filter(|_| !std::thread::panicking())?.call.began);
        let frame = local.pop_plain_frame(serial)?;
        let call = &local.host_timings.last()?.call;
        if let Some(caller) = local.frames.last_mut() {
            caller.add_callee(ns.saturating_mul(call.weight.into()), call.caller_reports);
        }
        local.log.push(HostSample {
            call: *call,
            ns,
            callees_ns: frame.callees_ns,
            callees_host_ns: frame.callees_host_ns,
        });
        // The timing holds nothing to drop either.
        std::mem::forget(local.host_timings.pop());
        local.sampling.charge(None);
        Some(())
    });
    closed.flatten().is_some()
}
