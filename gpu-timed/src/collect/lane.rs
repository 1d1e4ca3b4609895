//! One stream's calls in flight.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::queue::{BATCH, Batch, Queue, SpanId};
use super::{Callers, Entry};
use crate::backend::devices::{self, FLOOR_SPANS, FloorClaim};
use crate::backend::{
    Abilities, Effort, Fault, Marks, Prompt, Reading, Spans, Start, Stream, StreamKey, usable,
};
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
    state: Mutex<Inner>,
    has_seen_to_floor: AtomicBool,
    floor_ns: OnceLock<u32>,
    is_given_up: AtomicBool,
}

#[derive(Default)]
struct Inner {
    queue: Queue,
    /// The lane has left the table, and why if its device was lost.
    closed: Option<Option<Fault>>,
    last_used: Tick,
    last_read: Tick,
    since_read: u32,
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
    /// See [`Queue::run`] for these two. A span that can overlap no other has no `callers`.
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
pub(super) enum Refusal {
    /// Another lane for the same stream may do.
    Closed(Option<Fault>),
    Cause(Cause),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Lost(_) => Self::Closed(Some(fault)),
            _ => Self::Cause(fault.into()),
        }
    }
}

impl Lane {
    pub fn new(
        key: StreamKey,
        abilities: Abilities,
        spans: Box<dyn Spans>,
        opener: Weak<()>,
    ) -> Self {
        Self {
            key,
            abilities,
            spans,
            opener,
            state: Mutex::new(Inner {
                queue: Queue::new(abilities),
                last_used: Tick::now(),
                ..Inner::default()
            }),
            has_seen_to_floor: AtomicBool::new(false),
            floor_ns: OnceLock::new(),
            is_given_up: AtomicBool::new(false),
        }
    }

    /// Reads finished spans if that is due, and begins one.
    #[inline(always)]
    pub fn begin(&self, request: &Request<'_>) -> Result<(SpanId, u32, Box<Marks>), Refusal> {
        if !self.has_seen_to_floor.load(Relaxed) {
            self.measure_floor(request.start.stream, request.needs_floor);
        }
        let mut state = self.state.lock();
        state.last_used = request.start.at;
        state.since_read += 1;
        if state.since_read.is_multiple_of(SLOW_CALLS_PER_READ) || state.closed.is_some() {
            state = self.read_if_due(state)?;
        }
        let (id, weight) =
            (state.queue.admit(request.is_rare, request.is_async)).map_err(Refusal::Cause)?;
        if let Some(callers) = request.callers {
            state.queue.run(id, request.innermost, callers);
        }
        let spare = state.queue.spare_marks.pop();
        drop(state);
        let mut marks = spare.unwrap_or_default();
        match self.spans.begin(&mut marks, request.start) {
            Ok(()) => Ok((id, weight, marks)),
            Err(fault) => {
                self.forget(id, marks);
                Err(fault.into())
            }
        }
    }

    /// Gives up the place of a span that will not be read.
    #[cold]
    pub fn forget(&self, id: SpanId, marks: Box<Marks>) {
        self.with_queue(|queue| queue.forget(id, marks));
    }

    /// Queues a few empty spans, unless the device's floor is known or being measured.
    #[cold]
    fn measure_floor(&self, stream: &Stream, needs_floor: bool) {
        // The program's own clock is asked for no marks that nothing needs.
        if !(self.abilities.has_floor || self.abilities.is_programs_own && needs_floor) {
            return self
                .has_seen_to_floor
                .store(!self.abilities.is_programs_own, Relaxed);
        }
        let Some(claim) = FloorClaim::new(self.key.device).map(Arc::new) else {
            return self.has_seen_to_floor.store(true, Relaxed);
        };
        let (spans, start) = (&self.spans, Request::for_no_call(stream).start);
        for _ in 0..FLOOR_SPANS {
            let Ok((id, _)) = self.with_queue(|queue| queue.admit(true, false)) else {
                return;
            };
            let mut marks = Box::default();
            // A stream that is being captured gets another try with its next call.
            if spans.begin(&mut marks, start).is_err() || spans.end(&mut marks, false).is_err() {
                return self.forget(id, marks);
            }
            self.has_seen_to_floor.store(true, Relaxed);
            self.enqueue(id, marks, None, |entry| {
                *entry = Entry {
                    floor: Some(claim.clone()),
                    ..Entry::default()
                };
            });
        }
    }

    #[inline]
    pub fn with_queue<R>(&self, work: impl FnOnce(&mut Queue) -> R) -> R {
        work(&mut self.state.lock().queue)
    }

    /// Keeps an ended span until it has been read, unless it has a `fault` or the lane has failed.
    /// `fill` fills in its entry.
    #[inline(always)]
    pub fn enqueue(
        &self,
        id: SpanId,
        marks: Box<Marks>,
        fault: Option<&Fault>,
        fill: impl FnOnce(&mut Entry),
    ) {
        let mut state = self.state.lock();
        let queue = &mut state.queue;
        let (overlapped, order) = (queue.stop(id), queue.ended);
        (queue.ended, queue.unread) = (order + 1, queue.unread + 1);
        let entry = queue.push(marks);
        fill(entry);
        (entry.has_overlapped, entry.order) = (entry.has_overlapped | overlapped, order);
        if fault.is_some() || state.closed.is_some() {
            Self::fail_last(state, fault);
        }
    }

    #[cold]
    fn fail_last(mut state: MutexGuard<'_, Inner>, fault: Option<&Fault>) {
        let (entry, fault) = (state.queue.pop(), fault.copied().or(state.closed.flatten()));
        drop(state);
        entry.fail(fault.map_or(Cause::StreamChanged, Cause::from));
    }

    #[inline(never)]
    fn read_if_due<'a>(
        &'a self,
        mut state: MutexGuard<'a, Inner>,
    ) -> Result<MutexGuard<'a, Inner>, Refusal> {
        if state.since_read >= CALLS_PER_READ
            || state.last_used.since(state.last_read) >= SLOW_AFTER
        {
            (state.since_read, state.last_read) = (0, state.last_used);
            drop(state);
            if let Err(fault @ Fault::Lost(_)) = self.read(Effort::InCall) {
                return Err(fault.into());
            }
            state = self.state.lock();
        }
        match state.closed {
            Some(fault) => Err(Refusal::Closed(fault)),
            None => Ok(state),
        }
    }

    /// Passes on the times of finished spans. Each thread that reads takes batches of its own, so
    /// none waits for another.
    #[inline(never)]
    pub fn read(&self, effort: Effort) -> Result<(), Fault> {
        let mut state = self.state.lock();
        if state.queue.batch_count() == 0 && state.closed.is_none() {
            // The backend may have things of its own to free, or a fault to tell.
            drop(state);
            return self.spans.read(effort, &mut [], &mut []);
        }
        let unread = state.queue.unread;
        let most = if effort == Effort::InCall {
            BATCHES_PER_CALL
        } else {
            usize::MAX
        };
        for _ in 0..most.min(state.queue.batch_count()) {
            if self.abilities.is_read_late && !self.spans.may_have_outcomes() {
                break;
            }
            let Some((mut batch, order)) = state.queue.take(self.abilities.finishes_in_order)
            else {
                break;
            };
            drop(state);
            let (kept, read) = self.read_batch(effort, &mut batch);
            let is_held_up = self.abilities.finishes_in_order && kept > 0;
            state = self.state.lock();
            state
                .queue
                .put_back(batch, order, kept, self.abilities.finishes_in_order);
            if let Some(Some(fault)) = state.closed {
                return Err(fault);
            }
            read?;
            if is_held_up {
                return Ok(());
            }
        }
        // Calls are being left out for spans that may all have finished, so the next call reads too.
        if state.queue.unread >= THINNING_FROM && state.queue.unread < unread {
            state.since_read = CALLS_PER_READ - 1;
        }
        Ok(())
    }

    /// Moves the unfinished spans to the front, and says how many they are.
    fn read_batch(
        &self,
        effort: Effort,
        Batch { marks, entries }: &mut Batch,
    ) -> (usize, Result<(), Fault>) {
        let readings: &mut [Reading] = &mut [None; BATCH][..marks.len()];
        let result = self.spans.read(effort, marks, readings);
        // Only now, so that no entry is from after a later reset.
        let Some(registry) = registry::current_for_report() else {
            return (0, Err(Fault::NotReady));
        };
        let mut has_unread = false;
        for (reading, entry) in readings.iter().zip(&mut *entries) {
            match reading {
                Some(Ok(time)) => entry.deliver(time, self, &registry),
                Some(Err(fault)) => std::mem::take(entry).fail((*fault).into()),
                None => has_unread = true,
            }
        }
        let mut kept = 0;
        for index in (0..readings.len())
            .take_while(|_| has_unread)
            .filter(|&it| readings[it].is_none())
        {
            marks.swap(kept, index);
            entries.swap(kept, index);
            kept += 1;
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
        let mut state = self.state.lock();
        state.closed = Some(Some(fault));
        let mut failed = Vec::new();
        while let Some((mut batch, order)) = state.queue.take(false) {
            failed.extend(batch.entries.drain(..batch.marks.len()));
            state.queue.put_back(batch, order, 0, true);
        }
        drop(state);
        failed
            .into_iter()
            .for_each(|entry| entry.fail(fault.into()));
    }

    /// Takes no more spans if it has none, and says whether that was so.
    pub fn close_if_drained(&self) -> bool {
        let mut state = self.state.lock();
        let closes = state.queue.in_flight == 0 && state.closed.is_none();
        if closes {
            state.closed = Some(None);
        }
        closes
    }

    pub fn seems_unused(&self) -> bool {
        self.opener.strong_count() == 0
            || self.spans.is_abandoned()
            || self.state.lock().last_used.elapsed() > UNUSED_AFTER
    }

    pub fn give_up_if_stuck(&self, patience: Duration) -> bool {
        let is_late = |it: &(u64, Tick)| u128::from(it.1.elapsed()) > patience.as_nanos();
        let is_stuck = |state: MutexGuard<'_, Inner>| state.queue.being_read.iter().any(is_late);
        self.abilities.is_programs_own
            && self.state.try_lock().is_some_and(is_stuck)
            && !self.is_given_up.swap(true, Relaxed)
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up.load(Relaxed)
    }

    pub fn prompt(&self) -> Option<Prompt> {
        self.spans.prompt()
    }

    pub fn spans_ended(&self) -> u64 {
        self.with_queue(|queue| queue.ended)
    }

    /// Whether the first `count` spans to end have reached their rows.
    pub fn has_read(&self, count: u64) -> bool {
        self.with_queue(|queue| {
            let being_read = queue.being_read.iter().map(|it| it.0);
            being_read
                .chain(queue.batches().map(Batch::order))
                .all(|order| order >= count)
        })
    }

    /// The row of the innermost call that the stream has started and not finished. Of those calls
    /// it is the one that ended first.
    pub fn running_row(&self, registry: &Registry) -> Option<RowId> {
        let mut taken =
            self.with_queue(|queue| Vec::from_iter(std::iter::from_fn(|| queue.take(false))));
        let spans = taken
            .iter_mut()
            .flat_map(|(batch, _)| batch.entries.iter().zip(&mut batch.marks));
        let mut calls = Vec::from_iter(spans.filter(|(entry, _)| entry.sample.row != RowId::NONE));
        calls.sort_by_key(|(entry, _)| entry.order);
        let running = (calls.into_iter())
            .find_map(|(entry, marks)| self.spans.may_be_running(marks).then_some(entry));
        let row = running
            .filter(|entry| entry.resets == registry.resets)
            .map(|entry| entry.sample.row);
        self.with_queue(|queue| {
            for (batch, order) in taken.into_iter().rev() {
                let kept = batch.marks.len();
                queue.put_back(batch, order, kept, true);
            }
        });
        row
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if usable().is_ok() {
            self.spans
                .release(&mut self.state.get_mut().queue.drain_marks());
        }
    }
}
