//! Which of a device's timestamp queries are in use, and how far each span has come.
//!
//! A *slot* is a pair of queries, with the outcome of the span that has them. It stays taken until
//! the span's lane has read that, and for as long as an encoder may still write to it, even if its call
//! was cancelled long ago.

mod timestamps;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use self::timestamps::Timing;
use super::Refusal;
use super::outermost::Outermost;
use super::policy::{Method, Policy};
use super::timebase::Timebase;
use crate::backend::{Fault, Handle, Reading, Start};
use crate::base::clock::Tick;
use crate::base::{Cause, prefetch};

pub(super) const FULL: Fault = Fault::Untimed(Cause::StreamFull);
const UNSUBMITTED: Fault = Fault::Untimed(Cause::Unsubmitted);

/// Tells an encoder or pass from the others of its device: its type and its hash.
pub(super) type RecorderKey = (u8, u64);

/// One use of a slot. It means nothing once the slot has been freed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lease {
    pub index: usize,
    generation: u32,
}

/// How far a slot's span has come. Until it is `Gone`, its start mark is the slot's index.
#[derive(Clone, Copy, Default)]
enum Progress {
    Unfinished,
    Timed(Timing),
    Failed(Fault),
    /// It has been read or cancelled.
    #[default]
    Gone,
}

#[derive(Default)]
struct Slot {
    generation: u32,
    span: Progress,
    /// The device may yet write to it, or has timestamps in it that are unread.
    is_on_device: bool,
    /// When the call began, and whether the timeline wants to know.
    began: Tick,
    wants_delay: bool,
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
    /// A second slot, for the further timestamps of a [`Method`]. It is read with this one, and then freed.
    companion: Option<(u32, Method)>,
    /// A query keeps its value until it is written again, so one that still has this is stale.
    last_read: [u64; 2],
}

/// The slots that one encoder or pass writes to.
#[derive(Default)]
struct Written {
    /// Most are neighbours.
    slots: SmallVec<[Range<usize>; 2]>,
    /// When its latest call began.
    recorded: Tick,
}

pub(super) struct Slots {
    slots: Vec<Slot>,
    /// Taken in turn, so that the calls of one frame get neighbours.
    free: VecDeque<usize>,
    written: Slab<Written>,
    by_recorder: FxHashMap<RecorderKey, usize>,
    /// The latest recorder's entry in that map. Most calls are on the same as the one before.
    latest: Option<(RecorderKey, usize)>,
    /// Unread slots that no readback has claimed.
    waiting: Vec<Lease>,
    /// How many spans have an outcome for their lane to read. It is read without the lock that guards all this.
    ready: Arc<AtomicUsize>,
    unfinished: usize,
    /// How many slots have `is_unread`, and how many `is_on_queue`.
    unread: usize,
    on_queue: usize,
    /// Some slot has had a companion. Most devices need none.
    has_companions: bool,
    outermost: Outermost,
    policy: Policy,
    clock: Timebase,
}

impl Slots {
    pub fn new(period: f32, policy: Policy) -> Self {
        Self {
            slots: Vec::new(),
            free: VecDeque::new(),
            written: Slab::new(),
            by_recorder: FxHashMap::default(),
            latest: None,
            waiting: Vec::new(),
            ready: Arc::default(),
            unfinished: 0,
            unread: 0,
            on_queue: 0,
            has_companions: false,
            outermost: Outermost::default(),
            policy,
            clock: Timebase::new(period),
        }
    }

    #[inline]
    fn take_free(&mut self) -> Option<usize> {
        self.free.pop_front().or_else(|| self.add_set())
    }

    #[cold]
    fn add_set(&mut self) -> Option<usize> {
        let (count, more) = (self.slots.len(), self.policy.slots_per_set);
        if count < self.policy.sets * more {
            self.slots.resize_with(count + more, Slot::default);
            self.free.extend(count..count + more);
        }
        self.free.pop_front()
    }

    /// Gives the new span's slot, if one is free.
    #[inline(always)]
    pub fn begin(&mut self, start: Start<'_>, is_on_queue: bool) -> Option<usize> {
        let index = self.take_free()?;
        if let Some(&next) = self.free.front() {
            prefetch(&self.slots[next], size_of::<Slot>() + 63);
        }
        let slot = &mut self.slots[index];
        (slot.span, slot.wants_delay) = (Progress::Unfinished, start.wants_delay);
        (slot.began, slot.recorded) = (start.at, start.at);
        (slot.is_open, slot.is_on_device, slot.is_on_queue) = (true, true, is_on_queue);
        self.on_queue += usize::from(is_on_queue);
        self.unfinished += 1;
        Some(index)
    }

    /// The slot of an open span.
    #[inline]
    pub fn find(&self, span: Handle) -> Option<Lease> {
        let index = span.0.addr();
        self.slots.get(index)?.is_open.then(|| self.lease(index))
    }

    /// The call ends in another encoder than it began in. Between the two the device may wait for
    /// the host or run other work, so the call gets no time.
    pub fn split(&mut self, lease: Lease) {
        let refusal = Progress::Failed(Fault::Unsupported(Refusal::REPLACED.0));
        match self.slots[lease.index].span {
            _ if self.slots[lease.index].generation != lease.generation => {}
            Progress::Timed(_) | Progress::Failed(_) => self.slots[lease.index].span = refusal,
            Progress::Unfinished | Progress::Gone => self.finish(lease.index, refusal),
        }
    }

    /// The slot for the further timestamps that `method` takes, if it takes any.
    #[inline(always)]
    pub fn companion(&mut self, lease: Lease, method: Method) -> Option<usize> {
        (method != Method::Plain && self.is_on_device(lease))
            .then(|| self.add_companion(lease, method))?
    }

    fn add_companion(&mut self, lease: Lease, method: Method) -> Option<usize> {
        self.has_companions = true;
        if self.slots[lease.index].companion.is_none() {
            match self.take_free() {
                Some(index) => self.slots[lease.index].companion = Some((index as u32, method)),
                None => self.finish(lease.index, Progress::Failed(FULL)),
            }
        }
        Some(self.slots[lease.index].companion?.0 as usize)
    }

    /// Notes that `recorder` is about to get a timestamp for this slot. Gives `None` if the call is
    /// over, and otherwise whether the recorder is new and must be watched for [`Self::settle`].
    #[inline(always)]
    pub fn record(&mut self, lease: Lease, recorder: RecorderKey) -> Option<bool> {
        let slot = &mut self.slots[lease.index];
        if slot.generation != lease.generation || !slot.is_open {
            return None;
        }
        // The program cannot finish an encoder that a call has borrowed.
        (slot.recorders, slot.is_open) = (slot.recorders + 1, slot.is_on_queue);
        let recorded = slot.recorded;
        let at = match self.latest {
            Some((latest, at)) if latest == recorder => at,
            _ => self.turn_to(recorder),
        };
        let written = &mut self.written[at];
        let is_new = written.slots.is_empty();
        match written.slots.last_mut() {
            Some(last) if last.end == lease.index => last.end += 1,
            _ => written.slots.push(lease.index..lease.index + 1),
        }
        written.recorded = written.recorded.max(recorded);
        Some(is_new)
    }

    #[inline(never)]
    fn turn_to(&mut self, recorder: RecorderKey) -> usize {
        let add = || self.written.insert(Written::default());
        let at = *self.by_recorder.entry(recorder).or_insert_with(add);
        self.latest = Some((recorder, at));
        at
    }

    pub fn has_timestamps_in(&self, recorder: RecorderKey) -> bool {
        self.by_recorder.contains_key(&recorder)
    }

    pub fn end(&mut self, span: Handle) {
        if let Some(Lease { index, .. }) = self.find(span) {
            self.slots[index].is_open = false;
            self.advance(index);
        }
    }

    pub fn cancel(&mut self, span: Handle) {
        self.end(span);
        self.finish(span.0.addr(), Progress::Failed(UNSUBMITTED));
        self.take_outcome(span);
    }

    /// The recorder's work has run, or never will.
    pub fn settle(&mut self, recorder: RecorderKey, has_run: bool) {
        let Some(at) = self.by_recorder.remove(&recorder) else {
            return;
        };
        self.latest = None;
        let written = self.written.remove(at);
        for index in written.slots.into_iter().flatten() {
            let slot = &mut self.slots[index];
            if !slot.has_run {
                slot.recorded = written.recorded;
            }
            slot.recorders -= 1;
            slot.has_run |= has_run;
            slot.was_dropped |= !has_run;
            self.advance(index);
        }
    }

    #[inline(always)]
    fn advance(&mut self, index: usize) {
        let slot = &self.slots[index];
        if slot.is_open || slot.recorders > 0 {
            return;
        }
        let has_run = slot.has_run;
        if slot.was_dropped || !has_run {
            self.finish(index, Progress::Failed(UNSUBMITTED));
        }
        // A slot that was written is read even if nobody wants it, to keep `last_read` true.
        if has_run {
            self.slots[index].is_unread = true;
            self.unread += 1;
            self.waiting.push(self.lease(index));
        } else {
            self.leave_device(index);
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
        let room = Vec::with_capacity(self.waiting.len());
        std::mem::replace(&mut self.waiting, room)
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
        claims.retain(|&lease| self.is_on_device(lease));
        self.waiting.append(&mut claims);
    }

    /// For each query set, one range of slots that holds all that a readback of `claims` needs. A
    /// range starts at a multiple of `alignment`.
    pub fn cover(&self, claims: &[Lease], alignment: usize) -> Vec<Range<usize>> {
        let mut ranges = Vec::<Range<usize>>::new();
        let set = |index| self.policy.locate(index).0;
        let mut include = |index| match ranges.iter_mut().rfind(|it| set(it.start) == set(index)) {
            Some(range) => *range = range.start.min(index)..range.end.max(index + 1),
            None => ranges.push(index..index + 1),
        };
        claims.iter().for_each(|lease| include(lease.index));
        if self.has_companions {
            let companions = (claims.iter()).filter_map(|it| self.slots[it.index].companion);
            companions.for_each(|(index, _)| include(index as usize));
        }
        ranges.sort_unstable_by_key(|range| range.start);
        let aligned = |range: Range<usize>| range.start - range.start % alignment..range.end;
        ranges.into_iter().map(aligned).collect()
    }

    pub fn fail(&mut self, claims: &[Lease], fault: Fault) {
        for &lease in claims {
            if self.is_on_device(lease) {
                self.finish(lease.index, Progress::Failed(fault));
                self.leave_device(lease.index);
            }
        }
    }

    /// At exit, an encoder that has not been submitted never will be.
    pub fn give_up_on_recorders(&mut self) {
        for index in 0..self.slots.len() {
            if !self.slots[index].is_open && self.slots[index].recorders > 0 {
                self.finish(index, Progress::Failed(UNSUBMITTED));
            }
        }
    }

    /// The device is lost.
    pub fn fail_ended(&mut self, fault: Fault) {
        for index in 0..self.slots.len() {
            if !self.slots[index].is_open {
                self.finish(index, Progress::Failed(fault));
            }
        }
    }

    pub fn has_unfinished(&self) -> bool {
        self.unfinished > 0
    }

    /// Gives a span's outcome if it has one, and then forgets the span.
    #[inline(always)]
    pub fn take_outcome(&mut self, span: Handle) -> Reading {
        let index = span.0.addr();
        let outcome = match self.slots[index].span {
            Progress::Unfinished | Progress::Gone => return None,
            Progress::Failed(fault) => Err(fault),
            Progress::Timed(time) => Ok(time.into()),
        };
        self.slots[index].span = Progress::Gone;
        self.ready.store(self.ready.load(Relaxed) - 1, Relaxed);
        self.free_if_unused(index);
        Some(outcome)
    }

    pub fn ready(&self) -> Arc<AtomicUsize> {
        self.ready.clone()
    }

    /// Gives the slot's span an outcome, unless it has had one.
    #[inline]
    fn finish(&mut self, index: usize, outcome: Progress) {
        if let span @ Progress::Unfinished = &mut self.slots[index].span {
            *span = outcome;
            self.unfinished -= 1;
            self.ready.store(self.ready.load(Relaxed) + 1, Relaxed);
        }
    }

    /// Nothing more will be written to the slot, or read from it.
    #[inline(always)]
    fn leave_device(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        self.unread -= usize::from(slot.is_unread);
        self.on_queue -= usize::from(slot.is_on_queue);
        (slot.is_on_device, slot.is_unread) = (false, false);
        (slot.has_run, slot.was_dropped) = (false, false);
        if let Some((companion, _)) = slot.companion.take() {
            self.free.push_back(companion as usize);
        }
        self.free_if_unused(index);
    }

    #[inline]
    fn free_if_unused(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if matches!(slot.span, Progress::Gone) && !slot.is_on_device {
            slot.generation = slot.generation.wrapping_add(1);
            self.free.push_back(index);
        }
    }

    fn lease(&self, index: usize) -> Lease {
        let generation = self.slots[index].generation;
        Lease { index, generation }
    }

    fn is_on_device(&self, lease: Lease) -> bool {
        let slot = &self.slots[lease.index];
        slot.generation == lease.generation && slot.is_on_device
    }
}

#[cfg(test)]
mod tests;
