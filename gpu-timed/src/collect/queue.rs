//! The bookkeeping of one stream's spans. Nothing here calls a backend.

#![expect(
    clippy::vec_box,
    reason = "marks change hands three times in each call"
)]

use std::collections::VecDeque;

use super::Entry;
use crate::backend::{Abilities, Marks};
use crate::base::Cause;
use crate::base::caps::{MAX_IN_FLIGHT, THINNING_FROM};
use crate::base::clock::Tick;

/// Spans are read up to this many at a time. It is more than end between two readings, also where
/// calls are nested, so that a stream that keeps up takes one question each time.
pub(super) const BATCH: usize = 24;
/// With each this many more spans in flight, a call's chance to be timed halves again.
const THINNING_STEP: usize = 2048;
/// The room past this is kept for calls that no sample could stand for.
const ROOM_FOR_SAMPLES: usize = MAX_IN_FLIGHT - 8192;

/// Tells a span from the others of its stream.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SpanId(u64);

/// Lists the spans that a call's callers hold on its stream.
pub(crate) type Callers<'a> = &'a dyn Fn() -> SpanIds;

pub(crate) type SpanIds = smallvec::SmallVec<[SpanId; 8]>;

/// Ended spans, in the order in which they ended.
#[derive(Default)]
pub(super) struct Batch {
    pub marks: Vec<Box<Marks>>,
    /// One for each of the marks, and then spare ones.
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
    older: VecDeque<Batch>,
    newest: Batch,
    /// For each batch that a thread is reading: its earliest span, and when the thread took it.
    pub being_read: Vec<(u64, Tick)>,
    pub spare_marks: Vec<Box<Marks>>,
    spare_batches: Vec<Batch>,
    /// The spans whose calls are running on the host, each with whether it has overlapped another.
    running: Vec<(SpanId, bool)>,
    begun: u64,
    /// This many more spans may be in flight before thinning begins.
    slack: usize,
    random: Option<fastrand::Rng>,
}

impl SpanId {
    pub const NONE: Self = Self(0);
}

impl Batch {
    /// How many spans ended before the earliest here.
    pub fn order(&self) -> u64 {
        self.entries[..self.marks.len()]
            .iter()
            .map(|entry| entry.order)
            .min()
            .unwrap_or(u64::MAX)
    }
}

impl Queue {
    pub fn new(abilities: Abilities) -> Self {
        Self {
            slack: usize::from(abilities.is_read_late) * 2 * THINNING_FROM,
            ..Self::default()
        }
    }

    /// Makes room for a span. Gives its id and the inverse of the chance that it had.
    ///
    /// Waiting for room would change the program, and dropping old spans would lose the one that
    /// the stream is stuck in. So a full stream takes an ever thinner sample of the new ones.
    #[inline(always)]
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
        let excess = load
            .checked_sub(THINNING_FROM + self.slack)
            .filter(|_| !is_rare);
        let period = excess.map_or(1, |excess| 2 << (excess / THINNING_STEP));
        let seed = || fastrand::Rng::with_seed(Tick::ZERO.elapsed());
        let is_kept = self.random.get_or_insert_with(seed).u32(..period) == 0;
        is_kept.then_some(period).ok_or(Cause::Thinned)
    }

    /// Notes that a span's call runs. It overlaps all that are running but its `callers`, of
    /// which `innermost` is the first if that is at hand.
    #[inline(always)]
    pub fn run(&mut self, id: SpanId, innermost: SpanId, callers: Callers<'_>) {
        // If the last is a caller that has overlapped nothing, then those before it are its callers.
        let overlaps = match self.running.last() {
            None => false,
            Some(&(last, false)) if innermost == last => false,
            Some(_) => self.mark_all_but(&callers()),
        };
        self.running.push((id, overlaps));
    }

    #[inline(never)]
    fn mark_all_but(&mut self, callers: &[SpanId]) -> bool {
        let others = self
            .running
            .iter_mut()
            .filter(|(id, _)| !callers.contains(id));
        others.map(|(_, overlapped)| *overlapped = true).count() > 0
    }

    /// Notes that a span's call no longer runs, and says whether it has overlapped another.
    #[inline(always)]
    pub fn stop(&mut self, id: SpanId) -> bool {
        match self.running.pop_if(|last| last.0 == id) {
            Some((_, overlapped)) => overlapped,
            None => self.stop_another(id),
        }
    }

    #[inline(never)]
    fn stop_another(&mut self, id: SpanId) -> bool {
        let at = self.running.iter().rposition(|running| running.0 == id);
        at.is_some_and(|at| self.running.remove(at).1)
    }

    /// Adds an ended span. Its entry owns nothing, and is otherwise as an earlier span left it.
    #[inline(always)]
    pub fn push(&mut self, marks: Box<Marks>) -> &mut Entry {
        if self.newest.marks.len() >= self.newest.entries.len() {
            self.make_room();
        }
        let Batch {
            marks: all,
            entries,
        } = &mut self.newest;
        all.push(marks);
        &mut entries[all.len() - 1]
    }

    #[inline(never)]
    fn make_room(&mut self) {
        if self.newest.marks.len() == BATCH {
            self.begin_batch();
        }
        if self.newest.marks.len() == self.newest.entries.len() {
            self.newest.entries.push(Entry::default());
        }
    }

    /// Takes back the span that was just added.
    pub fn pop(&mut self) -> Entry {
        self.spare_marks.extend(self.newest.marks.pop());
        (self.in_flight, self.unread) = (self.in_flight - 1, self.unread - 1);
        std::mem::take(&mut self.newest.entries[self.newest.marks.len()])
    }

    #[inline(never)]
    fn begin_batch(&mut self) {
        let spare = self.spare_batches.pop().unwrap_or_default();
        self.older
            .push_back(std::mem::replace(&mut self.newest, spare));
    }

    /// Oldest first.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.older
            .iter()
            .chain(Some(&self.newest).filter(|batch| !batch.marks.is_empty()))
    }

    pub fn batch_count(&self) -> usize {
        self.older.len() + usize::from(!self.newest.marks.is_empty())
    }

    /// Takes out the marks that are spare or belong to ended spans.
    pub fn drain_marks(&mut self) -> impl Iterator<Item = Box<Marks>> {
        let batches = self.older.iter_mut().chain([&mut self.newest]);
        batches
            .flat_map(|batch| batch.marks.drain(..))
            .chain(self.spare_marks.drain(..))
    }

    /// Gives up the place of a span that will not be read.
    pub fn forget(&mut self, id: SpanId, marks: Box<Marks>) {
        self.stop(id);
        self.in_flight -= 1;
        self.spare_marks.push(marks);
    }

    /// Takes the oldest batch out, until [`Queue::put_back`].
    pub fn take(&mut self, is_in_order: bool) -> Option<(Batch, u64)> {
        if self.older.is_empty() && !self.newest.marks.is_empty() {
            self.begin_batch();
        }
        let batch = self.older.pop_front()?;
        let order = if is_in_order {
            batch.entries[0].order
        } else {
            batch.order()
        };
        self.being_read.push((order, Tick::now()));
        Some((batch, order))
    }

    /// Takes back a batch that had `order`, of which only the first `kept` spans are still unread.
    /// Where spans finish in any order, those go behind the others.
    pub fn put_back(&mut self, mut batch: Batch, order: u64, kept: usize, finishes_in_order: bool) {
        let at = self.being_read.iter().position(|it| it.0 == order);
        at.map(|at| self.being_read.swap_remove(at));
        let read = batch.marks.len() - kept;
        (self.in_flight, self.unread) = (self.in_flight - read, self.unread - read);
        match kept {
            0 => self.spare_marks.append(&mut batch.marks),
            _ => self.spare_marks.extend(batch.marks.drain(kept..)),
        }
        // A stalled stream's only batch fills up before another is begun.
        if finishes_in_order && kept > 0 && self.batch_count() > 0 {
            let at = self
                .older
                .iter()
                .take_while(|other| other.order() < order)
                .count();
            return self.older.insert(at, batch);
        }
        for (marks, entry) in batch.marks.drain(..).zip(&mut batch.entries) {
            std::mem::swap(self.push(marks), entry);
        }
        self.spare_batches.push(batch);
    }
}
