//! A short way for the calls whose whole cost is ours: those on the host's clock, and those that
//! sampling leaves out. It makes them about three times as fast.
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

impl Local {
    /// Opens a call that has no options and no stream among its arguments.
    #[inline(never)]
    pub fn open_bare(&mut self, site: &'static Site) -> Option<Opened> {
        match self
            .is_on_host(site)
            .then(|| self.host_slot(site, LabelId::NONE))
            .flatten()
        {
            Some(slot) if !self.sampling.may_skip(site) => {
                Some(self.time_on_host(site, slot, Pick::CERTAIN, &Work::NONE))
            }
            Some(slot) if self.sampling.skips_at_once(slot.row) => Some(self.skip(site, slot, 0)),
            Some(slot) => Some(self.pick_on_host(site, slot, &Work::NONE)),
            None => self.open_bare_elsewhere(site),
        }
    }

    #[inline(never)]
    fn open_bare_elsewhere(&mut self, site: &'static Site) -> Option<Opened> {
        Call::new(self, site).open_on_stream()
    }

    /// Whether a call that names no stream is sure to find none.
    #[inline(always)]
    fn is_on_host(&self, site: &Site) -> bool {
        site.host || self.currents.is_empty() && !may_assume()
    }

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

    #[inline(always)]
    fn host_slot(&self, site: &'static Site, label: LabelId) -> Option<Slot> {
        self.slot(site, 0, label, StreamSource::None)
    }

    /// Counts the call and gives it its frame and serial number.
    #[inline(always)]
    fn enter_slot(&mut self, site: &'static Site, slot: Slot, stream: u64, pick: Pick) -> u64 {
        self.count(slot.row, pick);
        let serial = self.next_serial();
        push_in_place(&mut self.frames, || Frame {
            stream,
            ..Frame::of_call(serial, site, slot.label, slot.row, slot.path, pick)
        });
        serial
    }

    #[inline(always)]
    fn skip(&mut self, site: &'static Site, slot: Slot, stream: u64) -> Opened {
        Opened::warm(self.enter_slot(site, slot, stream, Pick::LEFT_OUT), false)
    }

    #[inline(never)]
    fn pick_on_host(&mut self, site: &'static Site, slot: Slot, work: &Work) -> Opened {
        match self.sampling.pick(slot.row, site, work, &self.log.registry) {
            pick if pick.is_timed() => self.time_on_host(site, slot, pick, work),
            _ => self.skip(site, slot, 0),
        }
    }

    #[inline(always)]
    fn time_on_host(&mut self, site: &'static Site, slot: Slot, pick: Pick, work: &Work) -> Opened {
        let caller = self
            .frames
            .last()
            .filter(|it| it.stream == 0 && it.total != Total::Absent);
        let (within, caller_reports) = caller.map_or((RowId::NONE, false), |it| {
            (it.row, it.total == Total::Timed)
        });
        let caller_frame = (self.frames.len() as u32).checked_sub(1);
        let (serial, in_panic) = (
            self.enter_slot(site, slot, 0, pick),
            std::thread::panicking(),
        );
        push_in_place(&mut self.host_timings, || Timing {
            serial,
            call: registry::Call {
                within,
                caller_reports,
                ..admit::new_call(slot.row, pick, *work)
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

    /// Whether this is the innermost call, and nothing has happened to it since it began.
    #[inline(always)]
    fn is_undisturbed(&self, serial: u64) -> bool {
        let is_plain = |frame: &Frame| frame.serial == serial && frame.callees.is_none();
        State::load() == self.seen && self.frames.last().is_some_and(is_plain)
    }
}

/// Makes the item only once there is room, so that it is written in its place. Built on the stack
/// and then copied, it would stall the processor.
#[inline(always)]
fn push_in_place<T>(items: &mut Vec<T>, item: impl FnOnce() -> T) {
    while items.len() == items.capacity() {
        items.reserve(1);
    }
    items.push(item());
}

impl Call<'_> {
    /// Opens a plain call that has been described, and drops what is left of the description.
    #[inline(never)]
    pub(super) fn open_described(&mut self) -> Option<Opened> {
        if self.source == StreamSource::None
            && self.local.is_on_host(self.site)
            && let Some(slot) = self.local.host_slot(self.site, self.label)
        {
            return Some(self.local.pick_on_host(self.site, slot, &self.work));
        }
        let opened = self.open_on_stream();
        if self.stream.is_some() || self.others.capacity() > 0 {
            (self.stream, self.others) = (None, Vec::new());
        }
        opened
    }

    #[inline(always)]
    fn open_on_stream(&mut self) -> Option<Opened> {
        self.skip_on_stream().or_else(|| self.open(None))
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
        if self.has_work || !local.sampling.skips_at_once(slot.row) {
            let pick = local
                .sampling
                .pick(slot.row, site, &self.work, &local.log.registry);
            if pick.is_timed() {
                self.pick = Some(pick);
                return None;
            }
        }
        let opened = local.skip(site, slot, digest);
        if slot.hands_down {
            push_in_place(&mut local.currents, || Current {
                serial: opened.serial(),
                stream: self.stream.take(),
            });
        }
        Some(opened)
    }
}

/// Ends a warm call that was left out. False if it has to take the general way.
#[inline(always)]
pub(super) fn close_skipped(serial: u64) -> bool {
    let closed = thread::with(|local| {
        let current = local.currents.last().map_or(0, |current| current.serial);
        if !local.is_undisturbed(serial) || current > serial {
            return false;
        }
        // It holds nothing to drop, which the compiler cannot see.
        std::mem::forget(local.frames.pop());
        if current == serial {
            local.pop_current();
        }
        true
    });
    closed == Some(true)
}

/// Ends a warm call that was timed on the host's clock. False if it has to take the general way.
#[inline(always)]
pub(super) fn close_timed(serial: u64, at: Tick) -> bool {
    let closed = thread::with(|local| {
        // After a reset the call has no timing left.
        let timing = local
            .host_timings
            .last()
            .filter(|timing| timing.serial == serial)?;
        let ns = at.since(timing.call.began);
        if std::thread::panicking() || !local.is_undisturbed(serial) {
            return None;
        }
        // Neither the frame nor the timing holds anything to drop.
        let frame = ManuallyDrop::new(local.frames.pop()?);
        if let Some(caller) = local.frames.last_mut() {
            caller.add_callee(
                ns.saturating_mul(timing.call.weight.into()),
                timing.call.caller_reports,
            );
        }
        local.log.push(HostSample {
            call: timing.call,
            ns,
            callees_ns: frame.callees_ns,
            callees_host_ns: frame.callees_host_ns,
        });
        std::mem::forget(local.host_timings.pop());
        local.sampling.charge(None);
        Some(())
    });
    closed.flatten().is_some()
}
