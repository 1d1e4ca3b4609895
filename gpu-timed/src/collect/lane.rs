//! One stream's calls in flight.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::queue::{BATCH, Batch, Callers, Pending, SpanId, SpanQueue};
use crate::backend::devices::{self, FLOOR_SPANS, FloorClaim};
use crate::backend::{Abilities, Effort, Fault, Reading, Spans, Start, Stream, StreamKey, usable};
use crate::base::Cause;
use crate::base::caps::THINNING_FROM;
use crate::base::clock::{MILLISECOND, Tick};
use crate::registry::{self, Registry, RowId};

/// A call reads if it is this many since the last reading, or fewer if they were slow.
const CALLS_PER_READ: u32 = 16;
const SLOW_CALLS_PER_READ: u32 = 4;
const SLOW_AFTER: u64 = 10 * MILLISECOND;
/// More than one, so that a stream catches up.
const BATCHES_PER_CALL: usize = 3;
const UNUSED_AFTER: u64 = 1000 * MILLISECOND;

pub(super) struct Lane {
    pub key: StreamKey,
    pub abilities: Abilities,
    pub spans: Box<dyn Spans>,
    /// Alive as long as the thread that opened the lane.
    opener: Weak<()>,
    /// The backend is never called under this lock.
    pub queue: Mutex<SpanQueue>,
    has_seen_to_floor: AtomicBool,
    floor_ns: OnceLock<u32>,
    is_given_up: AtomicBool,
}

/// A span to begin.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub start: Start<'a>,
    /// No sample could stand for it, so it is timed even on a crowded stream.
    pub is_rare: bool,
    /// It may stay open for long, while the stream does other work.
    pub is_async: bool,
    /// It is a sample, which stands for calls that have no marks.
    pub needs_floor: bool,
    /// See [`SpanQueue::run`] for these two. A span that can overlap no other has no `callers`.
    pub innermost: SpanId,
    pub callers: Option<Callers<'a>>,
}

impl<'a> Request<'a> {
    /// For a span of our own, which begins now.
    pub fn for_no_call(stream: &'a Stream) -> Self {
        Self {
            start: Start {
                stream,
                at: Tick::now(),
                wants_delay: false,
            },
            is_rare: true,
            is_async: false,
            needs_floor: false,
            innermost: SpanId::NONE,
            callers: None,
        }
    }
}

/// Why a lane did not begin a span.
pub(super) enum NoSpan {
    /// Another lane for the same stream may do.
    Closed(Option<Fault>),
    Cause(Cause),
}

impl From<Fault> for NoSpan {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Lost(_) => Self::Closed(Some(fault)),
            _ => Self::Cause(fault.into()),
        }
    }
}

impl Lane {
    pub fn new(key: StreamKey, stream: &Stream, spans: Box<dyn Spans>, opener: Weak<()>) -> Self {
        Self {
            key,
            abilities: stream.abilities(),
            spans,
            opener,
            queue: Mutex::new(SpanQueue::new(stream.abilities())),
            has_seen_to_floor: AtomicBool::new(false),
            floor_ns: OnceLock::new(),
            is_given_up: AtomicBool::new(false),
        }
    }

    /// Reads finished spans if that is due, and begins one. Gives its id and its weight with it.
    #[inline(always)]
    pub fn begin(&self, request: &Request<'_>) -> Result<(SpanId, u32, Box<Pending>), NoSpan> {
        if !self.has_seen_to_floor.load(Relaxed) {
            self.measure_floor(request.start.stream, request.needs_floor);
        }
        let mut queue = self.queue.lock();
        queue.last_used = request.start.at;
        queue.since_read += 1;
        if queue.since_read.is_multiple_of(SLOW_CALLS_PER_READ) || queue.closed.is_some() {
            self.read_if_due(&mut queue)?;
        }
        let admitted = queue.admit(request.is_rare, request.is_async);
        let (id, weight) = admitted.map_err(NoSpan::Cause)?;
        if let Some(callers) = request.callers {
            queue.run(id, request.innermost, callers);
        }
        let spare = queue.spare.pop();
        if self.abilities.is_read_late {
            queue.spare.last().inspect(|next| next.prefetch());
        }
        drop(queue);
        let mut span = spare.unwrap_or_default();
        span.entry.has_overlapped = false;
        if let Err(fault) = self.spans.begin(&mut span.marks, request.start) {
            self.queue.lock().forget(id, span);
            return Err(fault.into());
        }
        Ok((id, weight, span))
    }

    /// Queues a few empty spans, unless the device's floor is known or being measured.
    #[cold]
    fn measure_floor(&self, stream: &Stream, needs_floor: bool) {
        // The program's own clock is asked for no marks that nothing needs.
        let is_programs_own = self.abilities.is_programs_own;
        if !(self.abilities.has_floor || is_programs_own && needs_floor) {
            return self.has_seen_to_floor.store(!is_programs_own, Relaxed);
        }
        let Some(claim) = FloorClaim::new(self.key.device).map(Arc::new) else {
            return self.has_seen_to_floor.store(true, Relaxed);
        };
        let (spans, start) = (&self.spans, Request::for_no_call(stream).start);
        for _ in 0..FLOOR_SPANS {
            let Ok((id, _)) = self.queue.lock().admit(true, false) else {
                return;
            };
            let mut span = Box::<Pending>::default();
            let marks = &mut span.marks;
            // A stream that is being captured gets another try with its next call.
            if spans.begin(marks, start).is_err() || spans.end(marks, false).is_err() {
                return self.queue.lock().forget(id, span);
            }
            self.has_seen_to_floor.store(true, Relaxed);
            span.entry.extras().floor = Some(claim.clone());
            self.enqueue(id, span);
        }
    }

    /// Keeps an ended span until it has been read, unless the lane has closed.
    #[inline(always)]
    pub fn enqueue(&self, id: SpanId, span: Box<Pending>) {
        let mut queue = self.queue.lock();
        let Some(fault) = queue.closed else {
            return queue.push(id, span);
        };
        drop(queue);
        self.fail_span(id, span, fault.map_or(Cause::StreamChanged, Cause::from));
    }

    #[cold]
    pub fn fail_span(&self, id: SpanId, mut span: Box<Pending>, cause: Cause) {
        let entry = std::mem::take(&mut span.entry);
        self.queue.lock().forget(id, span);
        entry.fail(cause);
    }

    #[inline(never)]
    fn read_if_due(&self, queue: &mut MutexGuard<'_, SpanQueue>) -> Result<(), NoSpan> {
        let is_slow = queue.last_used.since(queue.last_read) >= SLOW_AFTER;
        if queue.since_read >= CALLS_PER_READ || is_slow {
            (queue.since_read, queue.last_read) = (0, queue.last_used);
            if let Err(fault @ Fault::Lost(_)) = self.read(Effort::InCall, queue) {
                return Err(fault.into());
            }
        }
        queue.closed.map(NoSpan::Closed).map_or(Ok(()), Err)
    }

    /// Passes on the times of finished spans, with `queue` unlocked meanwhile. Each thread that reads
    /// takes batches of its own, so none waits for another.
    #[inline(never)]
    pub fn read(&self, effort: Effort, queue: &mut MutexGuard<'_, SpanQueue>) -> Result<(), Fault> {
        let (unread, mut left) = (queue.unread, queue.waiting.len());
        if left == 0 && queue.closed.is_none() {
            // The backend may have things of its own to free, or a fault to tell.
            return MutexGuard::unlocked(queue, || self.spans.read(effort, &mut [], &mut []));
        }
        if effort == Effort::InCall {
            left = left.min(BATCHES_PER_CALL);
        }
        let may_have_outcomes = || !self.abilities.is_read_late || self.spans.may_have_outcomes();
        while left > 0
            && may_have_outcomes()
            && let Some(mut batch) = queue.take()
        {
            left -= 1;
            let (kept, read) = MutexGuard::unlocked(queue, || self.read_batch(effort, &mut batch));
            let is_held_up = kept > 0 && (self.abilities.finishes_in_order || !may_have_outcomes());
            queue.put_back(batch, kept, is_held_up);
            queue.closed.flatten().map_or(read, Err)?;
            if is_held_up {
                return Ok(());
            }
        }
        // Calls are being left out for spans that may all have finished, so the next call reads too.
        if queue.unread >= THINNING_FROM && queue.unread < unread {
            queue.since_read = CALLS_PER_READ - 1;
        }
        Ok(())
    }

    /// Moves the unfinished spans to the front, and says how many they are.
    fn read_batch(&self, effort: Effort, batch: &mut Batch) -> (usize, Result<(), Fault>) {
        let batch = &mut batch.spans[..];
        // A span that has waited for some frames has left the cache.
        if self.abilities.is_read_late {
            batch.iter().for_each(|span| span.prefetch());
        }
        let readings: &mut [Reading] = &mut [None; BATCH][..batch.len()];
        let mut marks = SmallVec::<[_; BATCH]>::from_iter(batch.iter_mut().map(|it| &mut it.marks));
        let result = self.spans.read(effort, &mut marks, readings);
        drop(marks);
        // Only now, so that no entry is from after a later reset.
        let Some(registry) = registry::current_for_report() else {
            return (0, Err(Fault::NotReady));
        };
        let mut kept = 0;
        for (index, reading) in readings.iter().enumerate() {
            match reading {
                Some(Ok(time)) => batch[index].entry.deliver(time, self, &registry),
                Some(Err(fault)) => std::mem::take(&mut batch[index].entry).fail((*fault).into()),
                None => {
                    batch.swap(kept, index);
                    kept += 1;
                }
            }
        }
        (kept, result)
    }

    /// The time of an empty span, or zero while that is not known.
    pub fn floor_ns(&self) -> u32 {
        let find = || {
            devices::floor_ns(self.key.device).map(|ns| *self.floor_ns.get_or_init(|| ns as u32))
        };
        self.floor_ns.get().copied().or_else(find).unwrap_or(0)
    }

    /// Counts every ended call as failed, and takes no more.
    pub fn fail(&self, fault: Fault) {
        let mut queue = self.queue.lock();
        queue.closed = Some(Some(fault));
        while let Some(mut batch) = queue.take() {
            let entries = batch
                .spans
                .iter_mut()
                .map(|it| std::mem::take(&mut it.entry));
            let fail_all = || entries.for_each(|entry| entry.fail(fault.into()));
            MutexGuard::unlocked(&mut queue, fail_all);
            queue.put_back(batch, 0, false);
        }
    }

    /// Takes no more spans if it has none, and says whether that was so.
    pub fn close_if_drained(&self) -> bool {
        let mut queue = self.queue.lock();
        let closes = queue.in_flight == 0 && queue.closed.is_none();
        if closes {
            queue.closed = Some(None);
        }
        closes
    }

    pub fn seems_unused(&self) -> bool {
        self.opener.strong_count() == 0
            || self.spans.is_abandoned()
            || self.queue.lock().last_used.elapsed() > UNUSED_AFTER
    }

    pub fn give_up_if_stuck(&self, patience: Duration) -> bool {
        let is_late = |it: &(u64, Tick)| u128::from(it.1.elapsed()) > patience.as_nanos();
        let is_stuck = |queue: MutexGuard<'_, SpanQueue>| queue.being_read.iter().any(is_late);
        self.abilities.is_programs_own
            && self.queue.try_lock().is_some_and(is_stuck)
            && !self.is_given_up.swap(true, Relaxed)
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up.load(Relaxed)
    }

    /// The row of the innermost call that the stream has started and not finished. Of those calls
    /// it is the one that ended first.
    pub fn running_row(&self, registry: &Registry) -> Option<RowId> {
        let mut queue = self.queue.lock();
        let mut taken = Vec::from_iter(std::iter::from_fn(|| queue.take()));
        let row = MutexGuard::unlocked(&mut queue, || {
            let mut spans = Vec::from_iter(taken.iter_mut().flat_map(|it| &mut it.spans));
            spans.retain(|span| span.entry.sample.row != RowId::NONE);
            spans.sort_by_key(|span| span.order);
            let at = (spans.iter_mut()).position(|it| self.spans.may_be_running(&mut it.marks))?;
            Some(spans[at].entry.row_in(registry))
        });
        while let Some(batch) = taken.pop() {
            let kept = batch.spans.len();
            queue.put_back(batch, kept, true);
        }
        row.filter(|&row| row != RowId::NONE)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if usable().is_ok() {
            let SpanQueue { waiting, spare, .. } = self.queue.get_mut();
            let all = waiting.iter_mut().flat_map(|it| &mut it.spans).chain(spare);
            self.spans.release(&mut all.map(|span| &mut span.marks));
        }
    }
}
