//! The bookkeeping of one stream's spans. Nothing here calls a backend.

use std::collections::VecDeque;

use super::Entry;
use crate::backend::Marks;
use crate::base::Cause;
use crate::base::caps::{MAX_IN_FLIGHT, THINNING_FROM};
use crate::base::clock::Tick;

/// Spans are read this many at a time.
pub(super) const BATCH: usize = 16;
/// With each this many more spans in flight, a call's chance to be timed halves again.
const THINNING_STEP: usize = 2048;
/// The room past this is kept for calls that no sample could stand for.
const ROOM_FOR_SAMPLES: usize = MAX_IN_FLIGHT - 8192;

/// Tells a span from the others of its stream.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SpanId(u64);

/// Ended spans, in the order in which they ended.
#[derive(Default)]
pub(super) struct Batch {
    pub marks: Vec<Marks>,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Spans that have begun and have not been read.
    pub in_flight: usize,
    /// Those of them that have ended.
    pub unread: usize,
    /// How many spans have ended.
    pub ended: u64,
    pub batches: VecDeque<Batch>,
    /// For each batch that a thread is reading: its earliest span, and when the thread took it.
    pub being_read: Vec<(u64, Tick)>,
    pub spare_marks: Vec<Marks>,
    spare_batches: Vec<Batch>,
    /// The spans whose calls are running on the host, each with whether it has overlapped another.
    running: Vec<(SpanId, bool)>,
    begun: u64,
    random: Option<fastrand::Rng>,
}

impl SpanId {
    pub const NONE: Self = Self(0);
}

impl Batch {
    /// How many spans ended before the earliest here.
    pub fn order(&self) -> u64 {
        self.entries
            .iter()
            .map(|entry| entry.order)
            .min()
            .unwrap_or(u64::MAX)
    }
}

impl Queue {
    /// Makes room for a span. Gives its id and the inverse of the chance that it had.
    ///
    /// Waiting for room would change the program, and dropping old spans would lose the one that
    /// the stream is stuck in. So a full stream takes an ever thinner sample of the new ones.
    #[inline]
    pub fn admit(&mut self, is_rare: bool, is_async: bool) -> Result<(SpanId, u32), Cause> {
        let weight = match self.in_flight < THINNING_FROM {
            true => 1,
            // Many open async calls thin only their own kind.
            false => self.thin(
                is_rare,
                if is_async {
                    self.in_flight
                } else {
                    self.unread
                },
            )?,
        };
        self.in_flight += 1;
        self.begun += 1;
        Ok((SpanId(self.begun), weight))
    }

    #[cold]
    fn thin(&mut self, is_rare: bool, load: usize) -> Result<u32, Cause> {
        if self.in_flight >= MAX_IN_FLIGHT || load >= ROOM_FOR_SAMPLES && !is_rare {
            return Err(Cause::StreamFull);
        }
        let excess = load.checked_sub(THINNING_FROM).filter(|_| !is_rare);
        let period = excess.map_or(1, |excess| 2 << (excess / THINNING_STEP));
        let seed = || fastrand::Rng::with_seed(Tick::ZERO.elapsed());
        let is_kept = self.random.get_or_insert_with(seed).u32(..period) == 0;
        is_kept.then_some(period).ok_or(Cause::Thinned)
    }

    /// Notes that a span's call runs. It overlaps all that are running but its `callers`, which
    /// come innermost first.
    #[inline]
    pub fn run(&mut self, id: SpanId, mut callers: impl Iterator<Item = SpanId> + Clone) {
        let mut overlaps = false;
        // If the last is a caller that has overlapped nothing, then those before it are its callers.
        if (self.running.last())
            .is_some_and(|&last| Some(last) != callers.clone().next().zip(Some(false)))
        {
            let callers = smallvec::SmallVec::<[SpanId; 16]>::from_iter(&mut callers);
            for (_, other) in self
                .running
                .iter_mut()
                .filter(|(id, _)| !callers.contains(id))
            {
                (*other, overlaps) = (true, true);
            }
        }
        self.running.push((id, overlaps));
    }

    /// Notes that a span's call no longer runs, and says whether it has overlapped another.
    #[inline]
    pub fn stop(&mut self, id: SpanId) -> bool {
        if let Some((_, overlapped)) = self.running.pop_if(|last| last.0 == id) {
            return overlapped;
        }
        let at = self.running.iter().rposition(|running| running.0 == id);
        at.is_some_and(|at| self.running.remove(at).1)
    }

    #[inline]
    pub fn push(&mut self, marks: Marks, entry: Entry) {
        if self
            .batches
            .back()
            .is_none_or(|last| last.marks.len() == BATCH)
        {
            self.batches
                .push_back(self.spare_batches.pop().unwrap_or_default());
        }
        if let Some(last) = self.batches.back_mut() {
            last.marks.push(marks);
            last.entries.push(entry);
        }
    }

    /// Gives up the place of a span that will not be read.
    pub fn forget(&mut self, id: SpanId, marks: Marks) {
        self.stop(id);
        self.in_flight -= 1;
        self.spare_marks.push(marks);
    }

    /// Takes the oldest batch out, until [`Queue::put_back`].
    pub fn take(&mut self) -> Option<(Batch, u64)> {
        let batch = self.batches.pop_front()?;
        let order = batch.order();
        self.being_read.push((order, Tick::now()));
        Some((batch, order))
    }

    /// Takes back a batch that had `order`. It has the marks of its entries, and then those of the
    /// spans that were read. Where spans finish in any order, the others get the next turn.
    pub fn put_back(&mut self, mut batch: Batch, order: u64, finishes_in_order: bool) {
        let at = self.being_read.iter().position(|it| it.0 == order);
        at.map(|at| self.being_read.swap_remove(at));
        let read = batch.marks.len() - batch.entries.len();
        (self.in_flight, self.unread) = (self.in_flight - read, self.unread - read);
        self.spare_marks
            .extend(batch.marks.drain(batch.entries.len()..));
        if finishes_in_order && !batch.entries.is_empty() {
            let at = self
                .batches
                .iter()
                .take_while(|other| other.order() < order)
                .count();
            return self.batches.insert(at, batch);
        }
        for (marks, entry) in batch.marks.drain(..).zip(batch.entries.drain(..)) {
            self.push(marks, entry);
        }
        self.spare_batches.push(batch);
    }
}
