//! Which of a device's timestamp queries are in use, and how far each span has come.
//!
//! A *slot* is a pair of queries. It stays taken for as long as an encoder may still write to it,
//! even if its call was cancelled long ago, so a span's id cannot serve as its slot.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::timebase::Timebase;
use crate::backend::{Fault, Handle, Reading, SpanTime, Start};
use crate::base::Cause;
use crate::base::caps::MAX_IN_FLIGHT;
use crate::base::clock::Tick;

/// wgpu walks a whole query set for each render pass that uses it, which favours small sets.
pub(super) const SLOTS_PER_SET: usize = 512;
pub(super) const MAX_SETS: usize = MAX_IN_FLIGHT / SLOTS_PER_SET;
/// Metal allows a process only 32 sets.
pub(super) const MAX_SETS_ON_METAL: usize = 16;

const NO_TIMESTAMPS: Fault = Fault::Failed(
    "wgpu wrote no timestamps: the encoder was invalid, a `timestamp_writes` value was not given \
     to a pass of its encoder, or the driver gives none",
);

/// Tells an encoder or pass from the others of its device: its type and its hash.
pub(super) type RecorderKey = (u8, u64);

/// One use of a slot. It means nothing once the slot has been freed.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub index: usize,
    generation: u32,
}

#[derive(Default)]
struct Slot {
    generation: u32,
    /// The number of the span that is waiting for the outcome, if it still is.
    owner: Option<usize>,
    /// When the call began, if the timeline wants to know.
    began: Option<Tick>,
    /// A moment at which the span's first encoder had not been submitted.
    recorded: Tick,
    is_open: bool,
    /// The encoders with a timestamp for this slot that have neither run nor been dropped. There
    /// are two if the program replaced the encoder during the call.
    recorders: u8,
    last_recorder: RecorderKey,
    has_run: bool,
    was_dropped: bool,
    /// All that will be written has been, and is still on the device.
    is_unread: bool,
    /// A query keeps its value until it is written again. One that is no later than this is stale.
    last_read: u64,
}

/// The slots that one encoder or pass writes to.
struct Batch {
    slots: Vec<usize>,
    /// When its latest call began.
    recorded: Tick,
}

pub(super) struct Slots {
    slots: Vec<Slot>,
    /// Taken in turn, so that the calls of one frame get neighbours.
    free: VecDeque<usize>,
    batches: FxHashMap<RecorderKey, Batch>,
    /// Unread slots that no readback has claimed.
    waiting: Vec<Lease>,
    /// Each span's slot and outcome, until its lane has read that. A span's start mark is its number here.
    spans: Slab<(Lease, Reading)>,
    unfinished: usize,
    max_sets: usize,
    clock: Timebase,
}

impl Slots {
    pub fn new(period: f32, max_sets: usize) -> Self {
        Self {
            slots: Vec::new(),
            free: VecDeque::new(),
            batches: FxHashMap::default(),
            waiting: Vec::new(),
            spans: Slab::new(),
            unfinished: 0,
            max_sets,
            clock: Timebase::new(period),
        }
    }

    pub fn begin(&mut self, start: Start<'_>) -> Result<(Handle, Lease), Fault> {
        if self.free.is_empty() && self.slots.len() < self.max_sets * SLOTS_PER_SET {
            let added = self.slots.len()..self.slots.len() + SLOTS_PER_SET;
            self.slots.resize_with(added.end, Slot::default);
            self.free.extend(added);
        }
        let index = self.free.pop_front();
        let index = index.ok_or(Fault::Untimed(Cause::StreamFull))?;
        let lease = self.lease(index);
        let span = self.spans.insert((lease, None));
        let slot = &mut self.slots[index];
        slot.owner = Some(span);
        slot.began = start.wants_delay.then_some(start.at);
        slot.recorded = start.at;
        slot.is_open = true;
        self.unfinished += 1;
        Ok((Handle::number(span), lease))
    }

    /// The slot of an open span.
    pub fn find(&self, span: Handle) -> Option<Lease> {
        let &(lease, _) = self.spans.get(span.0.addr())?;
        (self.is_current(lease) && self.slots[lease.index].is_open).then_some(lease)
    }

    /// Notes that `recorder` is about to get a timestamp for this slot. Gives `None` if the call is
    /// over, and otherwise whether the recorder is new and must be watched for [`Self::settle`].
    pub fn record(&mut self, lease: Lease, recorder: RecorderKey) -> Option<bool> {
        let slot = &mut self.slots[lease.index];
        if slot.generation != lease.generation || !slot.is_open {
            return None;
        }
        if slot.recorders > 0 && slot.last_recorder == recorder {
            return Some(false);
        }
        slot.recorders += 1;
        slot.last_recorder = recorder;
        let entry = self.batches.entry(recorder);
        let is_new = matches!(entry, Entry::Vacant(_));
        let batch = entry.or_insert_with(|| Batch {
            slots: Vec::new(),
            recorded: Tick::ZERO,
        });
        batch.slots.push(lease.index);
        batch.recorded = batch.recorded.max(slot.recorded);
        Some(is_new)
    }

    pub fn has_timestamps_in(&self, recorder: RecorderKey) -> bool {
        self.batches.contains_key(&recorder)
    }

    pub fn end(&mut self, span: Handle) {
        if let Some(Lease { index, .. }) = self.find(span) {
            self.slots[index].is_open = false;
            self.advance(index);
        }
    }

    pub fn cancel(&mut self, span: Handle) {
        if let Some(Lease { index, .. }) = self.find(span) {
            self.slots[index].owner = None;
            self.unfinished -= 1;
            self.end(span);
            self.spans.remove(span.0.addr());
        }
    }

    /// The recorder's work has run, or never will.
    pub fn settle(&mut self, recorder: RecorderKey, has_run: bool) {
        let Some(batch) = self.batches.remove(&recorder) else {
            return;
        };
        for index in batch.slots {
            let slot = &mut self.slots[index];
            if !slot.has_run {
                slot.recorded = batch.recorded;
            }
            slot.recorders -= 1;
            slot.has_run |= has_run;
            slot.was_dropped |= !has_run;
            self.advance(index);
        }
    }

    fn advance(&mut self, index: usize) {
        let slot = &self.slots[index];
        if slot.is_open || slot.recorders > 0 {
            return;
        }
        let has_run = slot.has_run;
        if slot.was_dropped || !has_run {
            self.finish(index, Err(Fault::Untimed(Cause::Unsubmitted)));
        }
        // A slot that was written is read even if nobody wants it, to keep `last_read` true.
        if has_run {
            self.slots[index].is_unread = true;
            self.waiting.push(self.lease(index));
        } else {
            self.free(index);
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The unread slots that no readback has claimed.
    pub fn claim(&mut self) -> Vec<Lease> {
        std::mem::take(&mut self.waiting)
    }

    /// Every unread slot, since the encoder that claimed one may never be submitted. The first
    /// readback to arrive counts.
    pub fn claim_all(&mut self) -> Vec<Lease> {
        self.waiting.clear();
        let unread = (0..self.slots.len()).filter(|&index| self.slots[index].is_unread);
        unread.map(|index| self.lease(index)).collect()
    }

    /// Takes back the claims of a readback that was dropped.
    pub fn unclaim(&mut self, mut claims: Vec<Lease>) {
        claims.retain(|&lease| self.is_current(lease));
        self.waiting.append(&mut claims);
    }

    /// Finishes the claimed spans. `pair` gives a slot's two timestamps.
    pub fn deliver(&mut self, claims: &[Lease], pair: impl Fn(usize) -> [u64; 2]) {
        // The clock is set first, so that calls which are read together keep their distances.
        for &lease in claims {
            let (slot, [start, _]) = (&self.slots[lease.index], pair(lease.index));
            if slot.began.is_some() && self.is_current(lease) && start > slot.last_read {
                self.clock.observe(start, slot.recorded);
            }
        }
        for &lease in claims {
            if self.is_current(lease) {
                let [start, end] = pair(lease.index);
                let outcome = self.measure(lease.index, start, end);
                self.slots[lease.index].last_read = start.max(end);
                self.finish(lease.index, outcome);
                self.free(lease.index);
            }
        }
    }

    fn measure(&mut self, index: usize, start: u64, end: u64) -> Result<SpanTime, Fault> {
        let slot = &self.slots[index];
        if start.min(end) <= slot.last_read {
            return Err(NO_TIMESTAMPS);
        }
        let delay = |began| self.clock.after(began, start) as u64;
        Ok(SpanTime {
            delay_ns: slot.began.map(delay),
            start_ns: Some(self.clock.position(start)),
            ..SpanTime::new(self.clock.between(start, end))
        })
    }

    pub fn fail(&mut self, claims: &[Lease], fault: Fault) {
        for &lease in claims {
            if self.is_current(lease) {
                self.finish(lease.index, Err(fault));
                self.free(lease.index);
            }
        }
    }

    /// At exit, an encoder that has not been submitted never will be.
    pub fn give_up_on_recorders(&mut self) {
        for index in 0..self.slots.len() {
            if !self.slots[index].is_open && self.slots[index].recorders > 0 {
                self.finish(index, Err(Fault::Untimed(Cause::Unsubmitted)));
            }
        }
    }

    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    /// Gives a span's outcome if it has one, and then forgets the span.
    pub fn take_outcome(&mut self, span: Handle) -> Reading {
        self.spans.get(span.0.addr())?.1.as_ref()?;
        self.spans.remove(span.0.addr()).1
    }

    fn finish(&mut self, index: usize, outcome: Result<SpanTime, Fault>) {
        if let Some(span) = self.slots[index].owner.take() {
            self.unfinished -= 1;
            self.spans[span].1 = Some(outcome);
        }
    }

    fn free(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        *slot = Slot {
            generation: slot.generation.wrapping_add(1),
            last_read: slot.last_read,
            ..Slot::default()
        };
        self.free.push_back(index);
    }

    fn lease(&self, index: usize) -> Lease {
        let generation = self.slots[index].generation;
        Lease { index, generation }
    }

    fn is_current(&self, lease: Lease) -> bool {
        self.slots[lease.index].generation == lease.generation
    }
}

/// For each query set, one range of slots that holds all its claims. A range starts at a multiple
/// of `alignment`.
pub(super) fn cover(claims: &[Lease], alignment: usize) -> Vec<Range<usize>> {
    let mut ranges = [const { None::<Range<usize>> }; MAX_SETS];
    for &Lease { index, .. } in claims {
        let range = ranges[index / SLOTS_PER_SET].get_or_insert(index..index);
        *range = range.start.min(index - index % alignment)..range.end.max(index + 1);
    }
    ranges.into_iter().flatten().collect()
}
