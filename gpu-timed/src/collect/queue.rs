//! The bookkeeping of one stream's spans. Nothing here calls a backend.

#![expect(clippy::vec_box, reason = "a span changes hands in each call")]

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::entry::{Entry, Extras};
use crate::backend::{Abilities, Fault, Marks};
use crate::base::caps::{MAX_IN_FLIGHT, THINNING_FROM};
use crate::base::clock::Tick;
use crate::base::{Cause, prefetch};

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

pub(crate) type SpanIds = SmallVec<[SpanId; 8]>;

/// Lists the spans that a call's callers hold on its stream.
pub(crate) type Callers<'a> = &'a dyn Fn() -> SpanIds;

/// A span from its start mark until it has been read. Then it serves for another, with its events.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Pending {
    pub marks: Marks,
    /// How many spans of the stream ended before it.
    pub order: u64,
    pub entry: Entry,
}

/// Ended spans that are read together. On a stream that runs in order, they are in that order.
pub(super) struct Batch {
    /// It has room for exactly [`BATCH`].
    pub spans: Vec<Box<Pending>>,
    /// The lowest order among them.
    order: u64,
}

#[derive(Default)]
pub(super) struct SpanQueue {
    /// Spans that have begun and have not been read.
    pub in_flight: usize,
    /// Those of them that have ended.
    pub unread: usize,
    /// How many spans have ended.
    pub ended: u64,
    /// The unread spans that no thread is reading, oldest first. No batch here is empty.
    pub waiting: VecDeque<Batch>,
    /// For each batch that a thread is reading: its earliest span, and when the thread took it.
    pub being_read: Vec<(u64, Tick)>,
    pub spare: Vec<Box<Pending>>,
    /// It takes no more spans, and why if its device was lost.
    pub closed: Option<Option<Fault>>,
    pub last_used: Tick,
    pub last_read: Tick,
    pub since_read: u32,
    /// Room for a batch, so that reading need not allocate.
    spare_batches: Vec<Vec<Box<Pending>>>,
    /// The spans whose calls are running on the host, each with whether it has overlapped another.
    running: Vec<(SpanId, bool)>,
    begun: u64,
    abilities: Abilities,
    random: Option<fastrand::Rng>,
}

impl SpanId {
    pub const NONE: Self = Self(0);
}

impl Pending {
    /// Fetches all but the entry's extras into the cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(
            self,
            size_of::<Self>() - size_of::<Extras>().next_multiple_of(64),
        );
    }
}

impl SpanQueue {
    pub fn new(abilities: Abilities) -> Self {
        Self {
            abilities,
            last_used: Tick::now(),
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
            false => self.thin(is_rare, is_async)?,
        };
        self.in_flight += 1;
        self.begun += 1;
        Ok((SpanId(self.begun), weight))
    }

    #[cold]
    fn thin(&mut self, is_rare: bool, is_async: bool) -> Result<u32, Cause> {
        // Many open async calls thin only their own kind.
        let load = [self.unread, self.in_flight][usize::from(is_async)];
        if self.in_flight >= MAX_IN_FLIGHT || load >= ROOM_FOR_SAMPLES && !is_rare {
            return Err(Cause::StreamFull);
        }
        let from = THINNING_FROM * if self.abilities.is_read_late { 3 } else { 1 };
        let excess = load.checked_sub(from).filter(|_| !is_rare);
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
            .filter(|it| !callers.contains(&it.0));
        others.map(|(_, overlapped)| *overlapped = true).count() > 0
    }

    /// Notes that a span's call no longer runs, and says whether it has overlapped another.
    #[inline(always)]
    pub fn stop(&mut self, id: SpanId) -> bool {
        match self.running.pop_if(|last| last.0 == id) {
            Some((_, overlapped)) => overlapped,
            None => !self.running.is_empty() && self.stop_another(id),
        }
    }

    #[cold]
    fn stop_another(&mut self, id: SpanId) -> bool {
        let at = self.running.iter().rposition(|running| running.0 == id);
        at.is_some_and(|at| self.running.remove(at).1)
    }

    /// Keeps a span that has ended until it is read.
    #[inline(always)]
    pub fn push(&mut self, id: SpanId, mut span: Box<Pending>) {
        span.entry.has_overlapped |= self.stop(id);
        span.order = self.ended;
        self.ended += 1;
        self.unread += 1;
        self.add_last(span);
    }

    #[inline(always)]
    fn add_last(&mut self, span: Box<Pending>) {
        match self.waiting.back_mut() {
            Some(Batch { spans, order }) if spans.len() < spans.capacity() => {
                *order = span.order.min(*order);
                spans.push(span);
            }
            _ => self.begin_batch(span),
        }
    }

    #[cold]
    fn begin_batch(&mut self, span: Box<Pending>) {
        let mut spans = (self.spare_batches.pop()).unwrap_or_else(|| Vec::with_capacity(BATCH));
        let order = span.order;
        spans.push(span);
        self.waiting.push_back(Batch { spans, order });
    }

    /// Gives up the place of a span that will not be read.
    #[cold]
    pub fn forget(&mut self, id: SpanId, span: Box<Pending>) {
        self.stop(id);
        self.in_flight -= 1;
        self.spare.push(span);
    }

    /// Takes out the first batch, until [`SpanQueue::put_back`].
    pub fn take(&mut self) -> Option<Batch> {
        let batch = self.waiting.pop_front()?;
        self.being_read.push((batch.order, Tick::now()));
        Some(batch)
    }

    /// Takes back a batch, of which only the first `kept` spans are still unread. Unless they keep
    /// their place, they go last, so that they hide no span that has finished.
    pub fn put_back(&mut self, Batch { mut spans, order }: Batch, kept: usize, keeps_place: bool) {
        let at = self.being_read.iter().position(|it| it.0 == order);
        at.map(|at| self.being_read.swap_remove(at));
        self.in_flight -= spans.len() - kept;
        self.unread -= spans.len() - kept;
        self.spare.extend(spans.drain(kept..));
        if keeps_place && let Some(order) = spans.iter().map(|span| span.order).min() {
            let earlier = self.waiting.iter().take_while(|it| it.order < order);
            return self.waiting.insert(earlier.count(), Batch { spans, order });
        }
        spans.drain(..).for_each(|span| self.add_last(span));
        self.spare_batches.push(spans);
    }

    /// Whether the first `count` spans to end have reached their rows.
    pub fn has_read(&self, count: u64) -> bool {
        self.waiting.iter().all(|batch| batch.order >= count)
            && self.being_read.iter().all(|it| it.0 >= count)
    }
}
