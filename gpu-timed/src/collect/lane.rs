//! One stream's calls in flight.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use slab::Slab;

use super::result::Destination;
use crate::backend::{
    Abilities, Effort, Fault, Finished, Prompt, SpanId, Spans, Start, StreamKey, Waiting, usable,
};
use crate::base::Cause;
use crate::base::caps::MAX_IN_FLIGHT;
use crate::base::clock::{MILLISECOND, Tick};
use crate::registry::{Registry, RowId};

/// A call reads a batch if it is this many since the last reading, or fewer if they were slow.
const CALLS_PER_READ: u32 = 16;
const SLOW_CALLS_PER_READ: u32 = 4;
const UNUSED_AFTER: u64 = 1000 * MILLISECOND;

pub(super) struct Lane {
    pub key: StreamKey,
    pub abilities: Abilities,
    spans: Box<dyn Spans>,
    /// Alive as long as the thread that opened the lane.
    opener: Weak<()>,
    /// The backend is never called under this lock.
    calls: Mutex<Calls>,
    /// Held by the one thread that reads, until it has passed on what it read.
    reading: Mutex<Vec<Finished>>,
}

#[derive(Default)]
struct Calls {
    /// By span id.
    slots: Slab<Slot>,
    /// How many of them are of async calls, which have a cap of their own.
    async_slots: usize,
    /// How many plain calls are open.
    open: usize,
    ended: u64,
    /// The lane has left the table, and why if its device was lost.
    closed: Option<Option<Fault>>,
    last_used: Tick,
    last_read: Tick,
    since_read: u32,
}

struct Slot {
    is_async: bool,
    /// Once the span has ended: how many ended before it, and where its time goes.
    ended: Option<(u64, Destination)>,
}

/// A span to begin.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub start: Start<'a>,
    pub is_async: bool,
    /// How many spans that are open on the stream belong to its callers. `None` if it is no call
    /// of the program's.
    pub open_callers: Option<usize>,
}

/// Why a lane did not begin a span.
pub(super) enum Refusal {
    /// Another lane for the same stream may do.
    Closed(Option<Fault>),
    Cause(Cause),
}

/// A span that has begun. Dropping it gives up its place in the lane, with no time.
pub(crate) struct Span {
    pub(super) lane: Arc<Lane>,
    pub id: SpanId,
    /// A call that is not among its callers was open on the stream when it began.
    pub overlaps: bool,
    /// It counts in [`Calls::open`].
    is_counted: bool,
    has_ended: bool,
}

impl Calls {
    fn remove(&mut self, id: SpanId) -> Option<Destination> {
        let slot = self.slots.try_remove(id.0)?;
        self.async_slots -= usize::from(slot.is_async);
        slot.ended.map(|(_, destination)| destination)
    }

    /// Removes a span's slot only if the span has ended, whatever id a backend has given.
    fn remove_ended(&mut self, id: SpanId) -> Option<Destination> {
        self.slots.get(id.0)?.ended.as_ref()?;
        self.remove(id)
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
            calls: Mutex::new(Calls {
                last_used: Tick::now(),
                ..Calls::default()
            }),
            reading: Mutex::default(),
        }
    }

    /// Reads a batch if one is due, and begins a span.
    pub fn begin(self: Arc<Self>, request: Request<'_>) -> Result<Span, Refusal> {
        let mut calls = self.read_if_due(request.start.at)?;
        if let Some(fault) = calls.closed {
            return Err(Refusal::Closed(fault));
        }
        let Request {
            is_async,
            open_callers,
            ..
        } = request;
        // Waiting would change the program, and dropping old calls would lose the one that the
        // stream is stuck in.
        let plain_slots = calls.slots.len() - calls.async_slots;
        if MAX_IN_FLIGHT
            <= if is_async {
                calls.async_slots
            } else {
                plain_slots
            }
        {
            return Err(Refusal::Cause(Cause::StreamFull));
        }
        let open_callers = open_callers.filter(|_| !is_async && self.abilities.is_queue);
        let overlaps = open_callers.is_some_and(|callers| calls.open > callers);
        calls.open += usize::from(open_callers.is_some());
        calls.async_slots += usize::from(is_async);
        let id = SpanId(calls.slots.insert(Slot {
            is_async,
            ended: None,
        }));
        drop(calls);
        let is_counted = open_callers.is_some();
        let span = Span {
            lane: self,
            id,
            overlaps,
            is_counted,
            has_ended: false,
        };
        match span.lane.spans.begin(id, request.start) {
            Ok(()) => Ok(span),
            Err(fault @ Fault::Lost(_)) => Err(Refusal::Closed(Some(fault))),
            Err(fault) => Err(Refusal::Cause(fault.into())),
        }
    }

    fn read_if_due(&self, now: Tick) -> Result<MutexGuard<'_, Calls>, Refusal> {
        let mut calls = self.calls.lock();
        calls.last_used = now;
        calls.since_read += 1;
        let is_slow = || now.since(calls.last_read) >= MILLISECOND;
        if calls.since_read < SLOW_CALLS_PER_READ || calls.since_read < CALLS_PER_READ && !is_slow()
        {
            return Ok(calls);
        }
        (calls.since_read, calls.last_read) = (0, now);
        drop(calls);
        match self.read(Effort::InCall) {
            Err(fault @ Fault::Lost(_)) => Err(Refusal::Closed(Some(fault))),
            _ => Ok(self.calls.lock()),
        }
    }

    /// Passes on the times of finished spans. A timed call leaves that to a thread that is at it.
    pub fn read(&self, effort: Effort) -> Result<Waiting, Fault> {
        let reading = match effort {
            Effort::InCall => self.reading.try_lock(),
            _ => Some(self.reading.lock()),
        };
        let Some(mut finished) = reading.filter(|_| self.calls.lock().closed.is_none()) else {
            return Ok(Waiting::IsUseless);
        };
        let waiting = self.spans.take_finished(effort, &mut finished);
        for (id, time) in finished.drain(..) {
            let destination = self.calls.lock().remove_ended(id);
            if let Some(destination) = destination {
                destination.deliver(time.map_err(Cause::from), self.key, self.abilities);
            }
        }
        waiting
    }

    /// Counts every ended call as failed, and takes no more.
    pub fn fail(&self, fault: Fault) {
        let mut calls = self.calls.lock();
        calls.closed = Some(Some(fault));
        let ids: Vec<_> = calls.slots.iter().map(|(id, _)| SpanId(id)).collect();
        let failed: Vec<_> = ids
            .into_iter()
            .filter_map(|id| calls.remove_ended(id))
            .collect();
        drop(calls);
        for destination in failed {
            destination.deliver(Err(fault.into()), self.key, self.abilities);
        }
    }

    /// Takes no more spans if it has none, and says whether that was so.
    pub fn close_if_drained(&self) -> bool {
        let mut calls = self.calls.lock();
        let closes = calls.slots.is_empty() && calls.closed.is_none();
        if closes {
            calls.closed = Some(None);
        }
        closes
    }

    pub fn seems_unused(&self) -> bool {
        self.opener.strong_count() == 0
            || self.spans.is_abandoned()
            || self.calls.lock().last_used.elapsed() > UNUSED_AFTER
    }

    pub fn len(&self) -> usize {
        self.calls.lock().slots.len()
    }

    pub fn prompt(&self) -> Option<Prompt> {
        self.spans.prompt()
    }

    pub fn calls_ended(&self) -> u64 {
        self.calls.lock().ended
    }

    /// Whether the first `count` calls to end have reached their rows.
    pub fn has_read(&self, count: u64) -> bool {
        let _nobody_is_reading = self.reading.lock();
        let is_unread = |slot: &Slot| slot.ended.as_ref().is_some_and(|ended| ended.0 < count);
        !self
            .calls
            .lock()
            .slots
            .iter()
            .any(|(_, slot)| is_unread(slot))
    }

    /// The row of the innermost call that the stream has started and not finished.
    pub fn running_row(&self, registry: &Registry) -> Option<RowId> {
        let _nobody_is_reading = self.reading.lock();
        let id = self.spans.running()?;
        self.calls
            .lock()
            .slots
            .get(id.0)?
            .ended
            .as_ref()?
            .1
            .row_in(registry)
    }
}

impl Span {
    /// Ends the span. Its time, or the reason that it has none, will reach `destination`.
    pub(super) fn try_end(
        &mut self,
        destination: Destination,
        ask_if_started: bool,
    ) -> Result<(), Fault> {
        let lane = &*self.lane;
        let mut calls = lane.calls.lock();
        if let Some(Some(fault)) = calls.closed {
            drop(calls);
            destination.deliver(Err(fault.into()), lane.key, lane.abilities);
            return Ok(());
        }
        // First, since another thread can read the span as soon as it has ended.
        calls.slots[self.id.0].ended = Some((calls.ended, destination));
        calls.ended += 1;
        calls.open -= usize::from(self.is_counted);
        self.has_ended = true;
        drop(calls);
        lane.spans
            .end(self.id, ask_if_started)
            .inspect_err(|&fault| {
                let destination = lane.calls.lock().remove_ended(self.id);
                destination
                    .into_iter()
                    .for_each(|it| it.deliver(Err(fault.into()), lane.key, lane.abilities));
            })
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended && usable().is_ok() {
            self.lane.spans.cancel(self.id);
            let mut calls = self.lane.calls.lock();
            calls.open -= usize::from(self.is_counted);
            calls.remove(self.id);
        }
    }
}
