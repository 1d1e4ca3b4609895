//! Reads a lane's finished calls.

use super::anchor::{Drift, Lag};
use super::lane::{Flight, Lane, Order};
use super::{plausible, table, timeline};
use crate::backend::{Bound, DeviceId, Fault, Handle, bind};
use crate::clock::{MILLISECOND, Tick};
use crate::registry::{self, Measured, Registry, RowId, Sample};
use crate::state::{lock, try_lock};

/// Bounds what one timed call spends on the calls before it.
const BATCH: usize = 64;
/// How many samples may wait here while a report has the registry.
const MAX_UNDELIVERED: usize = 1024;

/// Its lock is held by the one thread that takes flights out of the lane.
#[derive(Default)]
pub(super) struct Reader {
    batch: Vec<Flight>,
    unfinished: Vec<Flight>,
    samples: Vec<Sample>,
    floors: Vec<u64>,
    drift: Drift,
    lag: Lag,
    /// Events that could not be destroyed when their call was given up.
    pub leftovers: Vec<Handle>,
}

/// Whether the same question may be answered later.
fn is_passing(fault: Fault) -> bool {
    matches!(fault, Fault::NotReady | Fault::Capture | Fault::Unread(_))
}

impl Reader {
    pub fn deliver(&mut self, registry: &mut Registry, device: DeviceId) {
        self.samples.iter().for_each(|sample| registry.add(sample));
        self.samples.clear();
        self.floors
            .drain(..)
            .for_each(|ns| registry.add_floor(device, ns));
    }

    fn destroy_leftovers(&mut self, context: &Bound<'_>) {
        self.leftovers
            .drain(..)
            .for_each(|event| context.destroy(event));
    }

    /// Takes one flight's result, or says that it has none yet. Only a lost context is an error.
    fn read(
        &mut self,
        lane: &Lane,
        context: &Bound<'_>,
        flight: &Flight,
        ask_first: bool,
    ) -> Result<bool, Fault> {
        let complete = if ask_first {
            context.is_complete(flight.end)
        } else {
            Ok(true)
        };
        let elapsed = match complete.and_then(|done| {
            if done {
                context.elapsed(flight.start, flight.end)
            } else {
                Err(Fault::NotReady)
            }
        }) {
            Err(fault @ Fault::Lost(_)) => return Err(fault),
            Err(fault) if is_passing(fault) => return Ok(false),
            elapsed => elapsed,
        };
        let Some(call) = &flight.call else {
            self.floors.extend(
                elapsed
                    .ok()
                    .filter(|ns| (0.0..MILLISECOND as f64).contains(ns))
                    .map(|ns| ns as u64),
            );
            return Ok(true);
        };
        // A command may have started at any time before it was handed over.
        let earliest = if flight.start == flight.end {
            Tick::ZERO
        } else {
            call.ticket.began
        };
        let ns = elapsed
            .map_err(Into::into)
            .and_then(|ns| plausible(ns, lane.key.device.backend, earliest));
        self.samples.push(match ns {
            Ok(ns) => call.ticket.timed(Measured {
                ns,
                ..call.measured
            }),
            Err(cause) => call.ticket.untimed(cause),
        });
        if let (Some(trace), Ok(ns)) = (&call.trace, ns) {
            let delay = match &call.anchor {
                Some(anchor) => self
                    .drift
                    .delay(context, anchor, call.ticket.began, flight.start),
                None => self.lag.delay(context, call.ticket.began, flight.start),
            };
            timeline::add_slice(
                &call.ticket,
                trace.clone(),
                delay.map(|delay| (lane.key, delay, ns)),
            );
        }
        Ok(true)
    }
}

impl Lane {
    /// Reads a batch on behalf of a timed call, with at most `queries` questions about progress.
    pub fn read_some(&self, context: &Bound<'_>, queries: u32) {
        let Some(mut reader) = try_lock(&self.reader) else {
            return;
        };
        reader.destroy_leftovers(context);
        let read = match self.order {
            Order::InOrder => self
                .finished(context, queries)
                .and_then(|count| self.read(&mut reader, context, count, false)),
            Order::Any => self.read(&mut reader, context, BATCH, true),
        };
        if !reader.samples.is_empty() {
            let is_full = reader.samples.len() >= MAX_UNDELIVERED;
            if let Some(mut registry) =
                registry::try_lock().or_else(|| is_full.then(registry::lock))
            {
                reader.deliver(&mut registry, self.key.device);
            }
        }
        drop(reader);
        if let Err(fault) = read {
            table::lose(&self.context, fault);
        }
    }

    /// How many of the oldest flights are known to have finished. One answer holds for all that
    /// came before it.
    fn finished(&self, context: &Bound<'_>, queries: u32) -> Result<usize, Fault> {
        let most = lock(&self.queue).flights.len().min(BATCH);
        for count in (0..queries)
            .map(|halvings| most >> halvings)
            .take_while(|&count| count > 0)
        {
            let Some(end) = lock(&self.queue)
                .flights
                .get(count - 1)
                .map(|flight| flight.end)
            else {
                break;
            };
            match context.is_complete(end) {
                Ok(false) => {}
                Err(fault @ Fault::Lost(_)) => return Err(fault),
                Err(fault) if is_passing(fault) => break,
                Ok(true) | Err(_) => return Ok(count),
            }
        }
        Ok(0)
    }

    /// Reads up to `count` of the oldest flights, and says how many had finished.
    fn read(
        &self,
        reader: &mut Reader,
        context: &Bound<'_>,
        count: usize,
        ask_first: bool,
    ) -> Result<usize, Fault> {
        if count == 0 {
            return Ok(0);
        }
        let (mut batch, mut unfinished) = (
            std::mem::take(&mut reader.batch),
            std::mem::take(&mut reader.unfinished),
        );
        let mut queue = lock(&self.queue);
        let count = count.min(queue.flights.len());
        batch.extend(queue.flights.drain(..count));
        drop(queue);

        let (mut lost, mut stopped) = (None, false);
        unfinished.extend(batch.extract_if(.., |flight| {
            if stopped {
                return true;
            }
            let read = reader.read(self, context, flight, ask_first);
            lost = read.err();
            stopped = lost.is_some() || read == Ok(false) && self.order == Order::InOrder;
            read != Ok(true)
        }));
        let reuses = context.reuses_events();
        if !reuses {
            batch
                .iter()
                .flat_map(Flight::events)
                .for_each(|event| context.destroy(event));
        }

        let mut queue = lock(&self.queue);
        queue.retire(&batch, reuses);
        match self.order {
            Order::InOrder => unfinished
                .drain(..)
                .rev()
                .for_each(|flight| queue.flights.push_front(flight)),
            Order::Any => queue.flights.extend(unfinished.drain(..)),
        }
        // Another thread may have lost the context while these flights were out.
        let lost = lost.or(queue.closed.flatten());
        drop(queue);
        let finished = batch.len();
        batch.clear();
        (reader.batch, reader.unfinished) = (batch, unfinished);
        lost.inspect(|&fault| self.fail(fault))
            .map_or(Ok(finished), Err)
    }

    /// Reads all that has finished. False if this thread cannot read the lane at all.
    pub fn read_all(&self) -> bool {
        self.read_all_with(&mut lock(&self.reader))
    }

    /// The same, unless another thread is at it.
    pub fn try_read_all(&self) {
        try_lock(&self.reader).map(|mut reader| self.read_all_with(&mut reader));
    }

    fn read_all_with(&self, reader: &mut Reader) -> bool {
        let waiting = lock(&self.queue).flights.len();
        let read = bind(&self.context).and_then(|context| {
            reader.destroy_leftovers(&context);
            for _ in 0..waiting.div_ceil(BATCH) {
                if self.read(reader, &context, BATCH, true)? < BATCH && self.order == Order::InOrder
                {
                    break;
                }
            }
            Ok(())
        });
        reader.deliver(&mut registry::lock(), self.key.device);
        if let Err(fault @ Fault::Lost(_)) = read {
            table::lose(&self.context, fault);
        }
        read.is_ok()
    }

    /// Runs a simulated clock on to the last flight. Gives the goal for [`Lane::has_read`].
    pub fn hasten(&self) -> u64 {
        let queue = lock(&self.queue);
        queue
            .flights
            .iter()
            .for_each(|flight| self.context.hasten(flight.end));
        queue.added
    }

    pub fn has_read(&self, goal: u64) -> bool {
        // A flight that another thread has just read may not have reached the registry yet.
        let mut reader = lock(&self.reader);
        reader.deliver(&mut registry::lock(), self.key.device);
        lock(&self.queue).read >= goal
    }

    /// The innermost call that the stream has begun and not finished.
    pub fn stuck_call(&self) -> Option<RowId> {
        let _reader = lock(&self.reader);
        let call =
            |flight: &Flight| Some((flight.start, flight.end, flight.call.as_ref()?.ticket.row));
        let calls: Vec<_> = lock(&self.queue).flights.iter().filter_map(call).collect();
        let context = bind(&self.context).ok()?;
        let has_begun = |&(start, end, _): &(Handle, Handle, RowId)| {
            start == end || context.is_complete(start) == Ok(true)
        };
        calls.into_iter().find(has_begun).map(|call| call.2)
    }
}
