//! Which of a device's timestamp queries are in use, and how far each span has come.
//!
//! A *slot* is a pair of queries. It stays taken for as long as an encoder may still write to it,
//! even if its call was cancelled long ago, so a span's id cannot serve as its slot.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use slab::Slab;

use super::Refusal;
use super::outermost::Outermost;
use super::policy::{Method, Policy};
use super::timebase::Timebase;
use crate::backend::{Fault, Handle, Reading, SpanTime, Start};
use crate::base::Cause;
use crate::base::clock::Tick;

const NO_TIMESTAMPS: Fault = Fault::Failed(
    "wgpu wrote no timestamps: the encoder was invalid, a `timestamp_writes` value was not given \
     to a pass of its encoder, or the driver gives none",
);

/// Tells an encoder or pass from the others of its device: its type and its hash.
pub(super) type RecorderKey = (u8, u64);

/// One use of a slot. It means nothing once the slot has been freed.
#[derive(Clone, Copy, PartialEq)]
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
    /// It may yet go into another encoder.
    is_open: bool,
    /// The encoders with a timestamp for this slot that have neither run nor been dropped. A span
    /// on the queue has two.
    recorders: u8,
    has_run: bool,
    was_dropped: bool,
    /// All that will be written has been, and is still on the device.
    is_unread: bool,
    /// Its two timestamps are submitted on their own, round whatever else the queue runs.
    is_on_queue: bool,
    /// A second slot, for the further timestamps of a [`Method`]. It is read and freed with this one.
    companion: Option<(usize, Method)>,
    /// A query keeps its value until it is written again, so one that still has this is stale.
    last_read: [u64; 2],
}

impl Slot {
    /// Those of its timestamps that the device has written since they were last read.
    fn fresh(&mut self, new: [u64; 2]) -> [Option<u64>; 2] {
        let old = std::mem::replace(&mut self.last_read, new);
        // Metal gives the largest number for a sample that failed.
        [0, 1].map(|at| Some(new[at]).filter(|it| ![0, u64::MAX, old[at]].contains(it)))
    }
}

/// The parts of a [`SpanTime`] that wgpu has.
#[derive(Clone, Copy)]
struct Measured {
    ns: f64,
    start_ns: i64,
    held_ns: u64,
    delay_ns: Option<u64>,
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
    spans: Slab<(Lease, Option<Result<Measured, Fault>>)>,
    /// How many of them have their outcome. It is read without the lock that guards all this.
    ready: Arc<AtomicUsize>,
    unfinished: usize,
    /// How many slots have `is_unread`, and how many `is_on_queue`.
    unread: usize,
    on_queue: usize,
    outermost: Outermost,
    policy: Policy,
    clock: Timebase,
}

impl Slots {
    pub fn new(period: f32, policy: Policy) -> Self {
        Self {
            slots: Vec::new(),
            free: VecDeque::new(),
            batches: FxHashMap::default(),
            waiting: Vec::new(),
            spans: Slab::new(),
            ready: Arc::default(),
            unfinished: 0,
            unread: 0,
            on_queue: 0,
            outermost: Outermost::default(),
            policy,
            clock: Timebase::new(period),
        }
    }

    #[inline]
    fn take_free(&mut self) -> Result<usize, Fault> {
        let (count, more) = (self.slots.len(), self.policy.slots_per_set);
        if self.free.is_empty() && count < self.policy.sets * more {
            self.slots.resize_with(count + more, Slot::default);
            self.free.extend(count..count + more);
        }
        (self.free.pop_front()).ok_or(Fault::Untimed(Cause::StreamFull))
    }

    #[inline]
    pub fn begin(&mut self, start: Start<'_>, is_on_queue: bool) -> Result<(Handle, Lease), Fault> {
        let index = self.take_free()?;
        let lease = self.lease(index);
        let span = self.spans.insert((lease, None));
        let slot = &mut self.slots[index];
        slot.owner = Some(span);
        slot.began = start.wants_delay.then_some(start.at);
        slot.recorded = start.at;
        (slot.is_open, slot.is_on_queue) = (true, is_on_queue);
        self.on_queue += usize::from(is_on_queue);
        self.unfinished += 1;
        Ok((Handle::number(span), lease))
    }

    /// The slot of an open span.
    pub fn find(&self, span: Handle) -> Option<Lease> {
        let &(lease, _) = self.spans.get(span.0.addr())?;
        self.is_open(lease).then_some(lease)
    }

    fn is_open(&self, lease: Lease) -> bool {
        self.is_current(lease) && self.slots[lease.index].is_open
    }

    /// The call ends in another encoder than it began in. Between the two the device may wait for
    /// the host or run other work, so the call gets no time.
    pub fn split(&mut self, span: Handle, lease: Lease) {
        let refusal = Fault::Unsupported(Refusal::REPLACED.0);
        match self.spans.get_mut(span.0.addr()).filter(|it| it.0 == lease) {
            Some((_, Some(outcome))) => *outcome = Err(refusal),
            Some(_) => self.finish(lease.index, Err(refusal)),
            None => {}
        }
    }

    /// The slot for the further timestamps that `method` takes, if it takes any.
    pub fn companion(&mut self, lease: Lease, method: Method) -> Option<usize> {
        if method == Method::Plain || !self.is_current(lease) {
            return None;
        }
        if self.slots[lease.index].companion.is_none() {
            match self.take_free() {
                Ok(index) => self.slots[lease.index].companion = Some((index, method)),
                Err(fault) => self.finish(lease.index, Err(fault)),
            }
        }
        Some(self.slots[lease.index].companion?.0)
    }

    /// Notes that `recorder` is about to get a timestamp for this slot. Gives `None` if the call is
    /// over, and otherwise whether the recorder is new and must be watched for [`Self::settle`].
    pub fn record(&mut self, lease: Lease, recorder: RecorderKey) -> Option<bool> {
        let slot = &mut self.slots[lease.index];
        if slot.generation != lease.generation || !slot.is_open {
            return None;
        }
        // The program cannot finish an encoder that a call has borrowed.
        (slot.recorders, slot.is_open) = (slot.recorders + 1, slot.is_on_queue);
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
        if let Some(&(lease, outcome)) = self.spans.get(span.0.addr()) {
            if outcome.is_none() {
                self.slots[lease.index].owner = None;
                self.unfinished -= 1;
            }
            self.end(span);
            self.remove(span);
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
            self.unread += 1;
            self.waiting.push(self.lease(index));
        } else {
            self.free(index);
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_unread(&self) -> bool {
        self.unread > 0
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

    /// For each query set, one range of slots that holds all that a readback of `claims` needs. A
    /// range starts at a multiple of `alignment`.
    pub fn cover(&self, claims: &[Lease], alignment: usize) -> Vec<Range<usize>> {
        let mut ranges: Vec<Option<Range<usize>>> = vec![None; self.policy.sets];
        for &Lease { index, .. } in claims {
            let companion = self.slots[index].companion.map(|it| it.0);
            for index in companion.into_iter().chain([index]) {
                let range = ranges[index / self.policy.slots_per_set].get_or_insert(index..index);
                *range = range.start.min(index - index % alignment)..range.end.max(index + 1);
            }
        }
        ranges.into_iter().flatten().collect()
    }

    /// Finishes the claimed spans. `pair` gives a slot's two timestamps.
    pub fn deliver(&mut self, claims: &[Lease], pair: impl Fn(usize) -> [u64; 2]) {
        let mut spans = Vec::with_capacity(claims.len());
        for &lease in claims {
            if !self.is_current(lease) {
                continue;
            }
            match self.read(lease.index, &pair) {
                Some((start, ns)) => spans.push((lease.index, start, ns)),
                None => self.fail(&[lease], NO_TIMESTAMPS),
            }
        }
        let has_holders = self.on_queue > 0;
        match has_holders {
            true => spans
                .sort_by_key(|&(_, start, ns)| (start.saturating_add(ns as i64), Reverse(start))),
            false => self.outermost.clear(),
        }
        for (index, start, ns) in spans {
            let slot = &self.slots[index];
            let is_held = has_holders && slot.owner.is_some() && ns > 0.0;
            let held_ns =
                is_held.then(|| self.outermost.add(start..start.saturating_add(ns as i64)));
            let time = Measured {
                ns,
                start_ns: start,
                held_ns: held_ns.filter(|_| slot.is_on_queue).unwrap_or(0),
                delay_ns: (slot.began).map(|began| self.clock.after(began, start) as u64),
            };
            self.finish(index, Ok(time));
            self.free(index);
        }
    }

    /// A span's position and length, if the device has written both its ends.
    fn read(&mut self, index: usize, pair: impl Fn(usize) -> [u64; 2]) -> Option<(i64, f64)> {
        let ends = self.slots[index].fresh(pair(index));
        let fence = self.slots[index].companion.and_then(|(index, method)| {
            self.slots[index].fresh(pair(index))[0].filter(|_| method == Method::Fenced)
        });
        let (mut start, end) = (ends[0]?, ends[1]?);
        if let Some(fence) = fence.filter(|&fence| self.clock.between(start, fence) > 0.0) {
            // A short pass can be over before the one ahead of it.
            start = if self.clock.between(fence, end) > 0.0 {
                fence
            } else {
                end
            };
        }
        let (slot, position) = (&self.slots[index], self.clock.position(start));
        // The clock is set before any span is placed, so that those read together keep their distances.
        if slot.began.is_some() {
            self.clock.observe(position, slot.recorded);
        }
        Some((position, self.clock.between(start, end)))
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

    /// The device is lost.
    pub fn fail_ended(&mut self, fault: Fault) {
        for index in 0..self.slots.len() {
            if !self.slots[index].is_open {
                self.finish(index, Err(fault));
            }
        }
    }

    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    /// Gives a span's outcome if it has one, and then forgets the span.
    #[inline]
    pub fn take_outcome(&mut self, span: Handle) -> Reading {
        let outcome = self.spans.get(span.0.addr())?.1?;
        self.remove(span);
        Some(outcome.map(|time| SpanTime {
            start_ns: Some(time.start_ns),
            held_ns: time.held_ns,
            delay_ns: time.delay_ns,
            ..SpanTime::new(time.ns)
        }))
    }

    pub fn ready(&self) -> Arc<AtomicUsize> {
        self.ready.clone()
    }

    #[inline]
    fn remove(&mut self, span: Handle) {
        let was_ready = self.spans.remove(span.0.addr()).1.is_some();
        (self.ready).store(self.ready.load(Relaxed) - usize::from(was_ready), Relaxed);
    }

    #[inline]
    fn finish(&mut self, index: usize, outcome: Result<Measured, Fault>) {
        if let Some(span) = self.slots[index].owner.take() {
            self.unfinished -= 1;
            self.spans[span].1 = Some(outcome);
            self.ready.store(self.ready.load(Relaxed) + 1, Relaxed);
        }
    }

    fn free(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        self.unread -= usize::from(slot.is_unread);
        self.on_queue -= usize::from(slot.is_on_queue);
        let companion = slot.companion.map(|it| it.0);
        *slot = Slot {
            generation: slot.generation.wrapping_add(1),
            last_read: slot.last_read,
            ..Slot::default()
        };
        self.free.push_back(index);
        self.free.extend(companion);
    }

    fn lease(&self, index: usize) -> Lease {
        let generation = self.slots[index].generation;
        Lease { index, generation }
    }

    fn is_current(&self, lease: Lease) -> bool {
        self.slots[lease.index].generation == lease.generation
    }
}

#[cfg(test)]
mod tests;
