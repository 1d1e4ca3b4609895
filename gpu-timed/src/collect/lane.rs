//! One stream's calls in flight, and its spare events.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use super::anchor::Anchor;
use super::reader::Reader;
use super::{Trace, table};
use crate::EventFlags;
use crate::backend::{Bound, Context, Fault, Handle, StreamKey, bind, bind_to_record};
use crate::clock::{MILLISECOND, Tick};
use crate::registry::{self, Cause, Measured, Ticket};
use crate::state::{State, lock};

/// Past this, new calls are counted and not timed: waiting would change the program, and dropping
/// old calls would lose the one that the stream is stuck in.
pub(crate) const MAX_IN_FLIGHT: usize = 8192;

const FLOOR_PAIRS: usize = 5;
const CALLS_PER_QUERY: u32 = 4;
const CALLS_PER_READ: u32 = 16;

/// Whether a lane's calls finish in the order in which they ended.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    InOrder,
    #[cfg_attr(not(feature = "opencl"), expect(dead_code))]
    Any,
}

pub(super) struct Lane {
    pub key: StreamKey,
    pub order: Order,
    pub context: Arc<dyn Context>,
    /// Alive as long as the thread that opened the lane.
    pub opener: Weak<()>,
    pub queue: Mutex<Queue>,
    pub reader: Mutex<Reader>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub flights: VecDeque<Flight>,
    pub spares: Vec<Handle>,
    /// Calls that have begun and are not yet read, ended or not.
    pub in_flight: usize,
    /// How many flights were ever added, and how many of them read.
    pub added: u64,
    pub read: u64,
    /// The lane has left the table. If the context was lost, the error.
    pub closed: Option<Option<Fault>>,
    pub last_used: Tick,
    pub wants_floor: bool,
    calls_since_read: u32,
    last_read: Tick,
    anchor: Option<Arc<Anchor>>,
}

/// A pair of recorded events.
pub(super) struct Flight {
    pub start: Handle,
    /// The same as `start` for a command that has its own times.
    pub end: Handle,
    /// `None` for an empty pair that measures the floor.
    pub call: Option<Call>,
}

pub(super) struct Call {
    pub ticket: Ticket,
    /// All but the time itself.
    pub measured: Measured,
    pub trace: Option<Trace>,
    pub anchor: Option<Arc<Anchor>>,
}

/// A call that has its start event. It must be given to [`Begun::end`] or [`Begun::discard`].
pub(crate) struct Begun {
    lane: Arc<Lane>,
    start: Handle,
    spare: Option<Handle>,
    anchor: Option<Arc<Anchor>>,
}

/// Why a lane did not begin a call.
pub(super) enum Refusal {
    /// Another lane for the same stream may do.
    Closed(Option<Fault>),
    Cause(Cause),
}

/// What a call takes from the queue as it begins.
struct Admission {
    spares: [Option<Handle>; 2],
    anchor: Option<Arc<Anchor>>,
    wants_floor: bool,
}

impl Lane {
    /// Reads a batch if one is due, and takes a place for one more call.
    fn admit(self: &Arc<Self>, context: &mut Bound<'_>, now: Tick) -> Result<Admission, Refusal> {
        let mut queue = lock(&self.queue);
        queue.last_used = now;
        queue.calls_since_read += 1;
        let calls = queue.calls_since_read;
        if calls >= CALLS_PER_READ
            || calls >= CALLS_PER_QUERY && now.since(queue.last_read) >= MILLISECOND
        {
            (queue.calls_since_read, queue.last_read) = (0, now);
            drop(queue);
            context.relax();
            self.read_some(context, calls / CALLS_PER_QUERY);
            queue = lock(&self.queue);
        }
        if let Some(fault) = queue.closed {
            return Err(Refusal::Closed(fault));
        }
        if queue.in_flight >= MAX_IN_FLIGHT {
            return Err(Refusal::Cause(Cause::StreamFull));
        }
        queue.in_flight += 1;
        Ok(Admission {
            spares: [queue.spares.pop(), queue.spares.pop()],
            anchor: queue.anchor.clone(),
            wants_floor: std::mem::take(&mut queue.wants_floor),
        })
    }

    pub fn begin(self: &Arc<Self>, now: Tick) -> Result<Begun, Refusal> {
        let mut context = bind_to_record(&self.context).map_err(|fault| self.refuse(fault))?;
        context
            .check(self.key.stream)
            .map_err(|fault| self.refuse(fault))?;
        let Admission {
            spares: [start, spare],
            anchor,
            wants_floor,
        } = self.admit(&mut context, now)?;
        let is_traced = State::load().has(State::TRACE);
        if start.is_none() || wants_floor || is_traced {
            context.relax();
        }
        if wants_floor {
            self.measure_floor(&context);
        }
        let anchor = if is_traced {
            self.renew(anchor, &context, now)
        } else {
            None
        };
        match self.record(&context, start) {
            Ok(start) => Ok(Begun {
                lane: self.clone(),
                start,
                spare,
                anchor,
            }),
            Err(fault) => {
                context.relax();
                self.give_up(Some(&context), [start, spare]);
                Err(self.refuse(fault))
            }
        }
    }

    /// Begins a call with an event that a command already has.
    #[cfg(feature = "opencl")]
    pub fn adopt(
        self: &Arc<Self>,
        now: Tick,
        command: impl Fn() -> Result<Handle, Fault>,
    ) -> Result<Begun, Refusal> {
        let mut context = bind(&self.context).map_err(|fault| self.refuse(fault))?;
        self.admit(&mut context, now)?;
        let start = command().map_err(|fault| {
            self.give_up(None, [None; 2]);
            self.refuse(fault)
        })?;
        Ok(Begun {
            lane: self.clone(),
            start,
            spare: None,
            anchor: None,
        })
    }

    #[inline]
    fn record(&self, context: &Bound<'_>, spare: Option<Handle>) -> Result<Handle, Fault> {
        context.record(self.key.stream, spare, EventFlags::new())
    }

    #[cold]
    fn measure_floor(&self, context: &Bound<'_>) {
        for _ in 0..FLOOR_PAIRS {
            let Ok(start) = self.record(context, None) else {
                return;
            };
            match self.record(context, None) {
                Ok(end) => lock(&self.queue).add(Flight {
                    start,
                    end,
                    call: None,
                }),
                Err(_) => context.destroy(start),
            }
        }
    }

    #[cold]
    fn renew(
        &self,
        anchor: Option<Arc<Anchor>>,
        context: &Bound<'_>,
        now: Tick,
    ) -> Option<Arc<Anchor>> {
        anchor.filter(|anchor| anchor.is_fresh(now)).or_else(|| {
            let fresh = Arc::new(Anchor::record(&self.context, context)?);
            let stale = lock(&self.queue).anchor.replace(fresh.clone());
            drop(stale);
            Some(fresh)
        })
    }

    /// Frees a call's place. Its events may be pending, which HIP does not allow a spare to be.
    #[cold]
    fn give_up(&self, context: Option<&Bound<'_>>, events: [Option<Handle>; 2]) {
        lock(&self.queue).in_flight -= 1;
        if let Some(context) = context {
            events
                .into_iter()
                .flatten()
                .for_each(|event| context.destroy(event));
        }
    }

    #[cold]
    fn refuse(&self, fault: Fault) -> Refusal {
        if let Fault::Lost(_) = fault {
            table::lose(&self.context, fault);
            return Refusal::Closed(Some(fault));
        }
        Refusal::Cause(fault.into())
    }

    /// Counts every call in flight as failed, and takes no more.
    pub fn fail(&self, fault: Fault) {
        let mut queue = lock(&self.queue);
        queue.closed = Some(Some(fault));
        let flights = std::mem::take(&mut queue.flights);
        queue.retire(&flights, true);
        drop(queue);
        let mut registry = registry::lock();
        for call in flights.iter().filter_map(|flight| flight.call.as_ref()) {
            registry.add(&call.ticket.untimed(fault.into()));
        }
        // Before the flights, whose anchors call the driver as they drop.
        drop(registry);
    }
}

impl Queue {
    fn add(&mut self, flight: Flight) {
        self.added += 1;
        self.flights.push_back(flight);
    }

    /// Takes flights that have left `flights` off the counts.
    pub fn retire<'a>(&mut self, flights: impl IntoIterator<Item = &'a Flight>, keep_events: bool) {
        for flight in flights {
            self.read += 1;
            self.in_flight -= usize::from(flight.call.is_some());
            if keep_events {
                self.spares.extend(flight.events());
            }
        }
    }
}

impl Flight {
    pub fn events(&self) -> impl Iterator<Item = Handle> + use<> {
        std::iter::once(self.start).chain(Some(self.end).filter(|&end| end != self.start))
    }
}

impl Begun {
    /// Records the end event. `finish` is then told whether the stream had run dry, and gives
    /// everything about the call but its time.
    pub fn end(
        self,
        ticket: Ticket,
        trace: Option<Trace>,
        finish: impl FnOnce(Option<bool>) -> Measured,
    ) -> Result<(), Cause> {
        let lane = &self.lane;
        let recorded = bind(&lane.context).and_then(|context| {
            context.check(lane.key.stream)?;
            let ran_dry = context.is_idle(lane.key.stream);
            Ok((lane.record(&context, self.spare)?, ran_dry))
        });
        match recorded {
            Ok((end, ran_dry)) => self.add(end, ticket, trace, finish(ran_dry)),
            Err(fault) => {
                lane.refuse(fault);
                self.discard();
                Err(fault.into())
            }
        }
    }

    /// Ends a call that was begun with a command's own event.
    #[cfg(feature = "opencl")]
    pub fn end_adopted(self, ticket: Ticket, trace: Option<Trace>) -> Result<(), Cause> {
        let end = self.start;
        self.add(end, ticket, trace, Measured::default())
    }

    #[inline]
    fn add(
        self,
        end: Handle,
        ticket: Ticket,
        trace: Option<Trace>,
        measured: Measured,
    ) -> Result<(), Cause> {
        let Self {
            lane,
            start,
            anchor,
            ..
        } = self;
        let call = Some(Call {
            ticket,
            measured,
            trace,
            anchor,
        });
        let flight = Flight { start, end, call };
        let mut queue = lock(&lane.queue);
        if let Some(Some(fault)) = queue.closed {
            queue.retire([&flight], true);
            drop(queue);
            return Err(fault.into());
        }
        queue.add(flight);
        Ok(())
    }

    /// Ends the call without a time, and without touching its stream.
    #[cold]
    pub fn discard(self) {
        let context = bind(&self.lane.context);
        if let Err(Fault::Unread(_)) = context {
            lock(&self.lane.reader)
                .leftovers
                .extend([self.start].into_iter().chain(self.spare));
        }
        self.lane
            .give_up(context.as_ref().ok(), [Some(self.start), self.spare]);
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut reader = lock(&self.reader);
        reader.deliver(&mut registry::lock(), self.key.device);
        // A context that cannot be bound has taken its events with it.
        if let Ok(context) = bind(&self.context) {
            let spares = std::mem::take(&mut lock(&self.queue).spares);
            spares
                .iter()
                .chain(&reader.leftovers)
                .for_each(|&event| context.destroy(event));
        }
    }
}
