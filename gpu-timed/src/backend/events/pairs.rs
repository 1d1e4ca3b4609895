//! Spans as pairs of events on a stream that runs in order, with a pool of spare events.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::anchor::{Anchor, Anchors, Drift, Lag};
use super::{Bound, Context, EventFlags, bind, bind_to_record};
use crate::backend::devices::{self, FLOOR_SPANS};
use crate::backend::{
    DeviceInfo, Effort, Fault, Finished, Handle, SpanId, SpanTime, Spans, Start, StreamKey, Waiting,
};
use crate::base::clock::Tick;

pub(crate) struct Pairs {
    context: Arc<dyn Context>,
    key: StreamKey,
    /// The driver is never called under this lock.
    pool: Mutex<Pool>,
    reader: Mutex<Reader>,
    anchors: Anchors,
    /// Whether this stream measures the device's floor. It is decided at the first span.
    measures_floor: OnceLock<bool>,
}

#[derive(Default)]
struct Pool {
    /// The spans that have begun, by id. `end` is still a spare event or null.
    open: Vec<Option<Pair>>,
    /// The spans that have ended, oldest first.
    ended: VecDeque<Pair>,
    spares: Vec<Handle>,
    /// Events to destroy, which could not be when their span was cancelled.
    leftovers: Vec<Handle>,
}

struct Pair {
    /// `None` for an empty pair that measures the floor.
    id: Option<SpanId>,
    start: Handle,
    end: Handle,
    had_started: Option<bool>,
    /// For the timeline: when the call began, and an anchor from about then if there is one.
    origin: Option<(Tick, Option<Arc<Anchor>>)>,
}

/// What the one thread that reads needs.
#[derive(Default)]
struct Reader {
    batch: Vec<Pair>,
    drift: Drift,
    lag: Lag,
}

impl Pair {
    fn events(&self) -> impl Iterator<Item = Handle> + use<> {
        [self.start, self.end]
            .into_iter()
            .filter(|&event| event != Handle::NULL)
    }
}

impl Pairs {
    pub fn new(context: Arc<dyn Context>, key: StreamKey) -> Self {
        Self {
            context,
            key,
            pool: Mutex::default(),
            reader: Mutex::default(),
            anchors: Anchors::default(),
            measures_floor: OnceLock::new(),
        }
    }

    /// Records `event`, or a new one in its place if it is null.
    fn record(&self, context: &mut Bound<'_>, event: &mut Handle) -> Result<(), Fault> {
        let spare = Some(*event).filter(|&event| event != Handle::NULL);
        if spare.is_none() {
            context.relax();
        }
        *event = context.record(self.key.stream, spare, EventFlags::MEASURING)?;
        Ok(())
    }

    /// A pair of spare events, as far as there are any.
    fn take_pair(&self, id: Option<SpanId>) -> Pair {
        let spares = &mut self.pool.lock().spares;
        let [start, end] = [spares.pop(), spares.pop()].map(|it| it.unwrap_or(Handle::NULL));
        Pair {
            id,
            start,
            end,
            had_started: None,
            origin: None,
        }
    }

    fn take_open(&self, id: SpanId) -> Option<Pair> {
        self.pool.lock().open.get_mut(id.0)?.take()
    }

    /// Destroys a pair's events. They may be pending, which HIP does not allow a spare to be.
    #[cold]
    fn discard(&self, pair: &Pair) {
        match bind(&self.context) {
            Ok(context) => pair.events().for_each(|event| context.destroy(event)),
            Err(Fault::Unread(_)) => self.pool.lock().leftovers.extend(pair.events()),
            // A context that cannot be bound has taken its events with it.
            Err(_) => {}
        }
    }

    #[cold]
    fn measure_floor(&self, context: &mut Bound<'_>) {
        let mut is_first = false;
        let measures = self.measures_floor.get_or_init(|| {
            is_first = true;
            devices::start_measuring_floor(self.key.device)
        });
        for _ in (0..FLOOR_SPANS).filter(|_| is_first && *measures) {
            let mut pair = self.take_pair(None);
            let started = self.record(context, &mut pair.start);
            match started.and_then(|()| self.record(context, &mut pair.end)) {
                Ok(()) => self.pool.lock().ended.push_back(pair),
                Err(_) => return self.discard(&pair),
            }
        }
    }

    /// Gives the newest anchor to the pairs that began when there was no good one.
    fn anchor_late(&self, batch: &mut [Pair], context: &mut Bound<'_>, effort: Effort) {
        let mut newest = None;
        let origins = batch.iter_mut().filter_map(|pair| pair.origin.as_mut());
        for (_, anchor) in origins.filter(|(_, anchor)| anchor.is_none()) {
            let renewed = || {
                self.anchors
                    .renewed(&self.context, context, effort == Effort::Report)
            };
            anchor.clone_from(newest.get_or_insert_with(renewed));
        }
    }

    /// How many of the oldest pairs are known to have finished. The stream runs in order, so one
    /// answer holds for all the pairs before it.
    fn count_finished(&self, context: &Bound<'_>, effort: Effort) -> Result<usize, Fault> {
        let (mut finished, mut most) = (0, self.pool.lock().ended.len().min(effort.limit()));
        let mut asked = most;
        while finished < most {
            let end = self.pool.lock().ended[asked - 1].end;
            match context.is_complete(end) {
                Ok(false) => most = asked - 1,
                Err(fault @ Fault::Lost(_)) => return Err(fault),
                Err(fault) if fault.is_passing() => break,
                // The pair's own reading will show the error.
                Ok(true) | Err(_) => finished = asked,
            }
            if effort == Effort::InCall && finished > 0 {
                break;
            }
            asked = (finished + most).div_ceil(2);
        }
        Ok(finished)
    }

    /// Reads the batch in order, and says how many pairs it got through.
    fn read(
        &self,
        Reader { batch, drift, lag }: &mut Reader,
        context: &Bound<'_>,
        into: &mut Vec<Finished>,
    ) -> (usize, Result<(), Fault>) {
        for (read, pair) in batch.iter().enumerate() {
            let elapsed = match context.elapsed(pair.start, pair.end) {
                Err(fault @ Fault::Lost(_)) => return (read, Err(fault)),
                // Two threads can add their pairs in another order than they recorded them.
                Err(fault) if fault.is_passing() => return (read, Ok(())),
                elapsed => elapsed,
            };
            let Some(id) = pair.id else {
                if let Ok(ns @ 0.0..) = elapsed {
                    devices::add_floor(self.key.device, ns as u64);
                }
                continue;
            };
            let time = elapsed.map(|ns| SpanTime {
                has_floor: true,
                had_started: pair.had_started,
                delay_ns: pair
                    .origin
                    .as_ref()
                    .and_then(|(began, anchor)| match anchor {
                        Some(anchor) => drift.delay(context, anchor, *began, pair.start),
                        None => lag.delay(context, *began, pair.start),
                    }),
                ..SpanTime::new(ns)
            });
            into.push((id, time));
        }
        (batch.len(), Ok(()))
    }
}

impl Spans for Pairs {
    fn begin(&self, id: SpanId, start: Start<'_>) -> Result<(), Fault> {
        let mut context = bind_to_record(&self.context)?;
        context.check(self.key.stream)?;
        if self.measures_floor.get().is_none() {
            self.measure_floor(&mut context);
        }
        let mut pair = self.take_pair(Some(id));
        if start.wants_delay {
            let anchor = self.anchors.renewed(&self.context, &mut context, false);
            pair.origin = Some((start.at, anchor.filter(|anchor| anchor.is_fresh(start.at))));
        }
        self.record(&mut context, &mut pair.start)
            .inspect_err(|_| self.discard(&pair))?;
        let open = &mut self.pool.lock().open;
        if open.len() <= id.0 {
            open.resize_with(id.0 + 1, || None);
        }
        open[id.0] = Some(pair);
        Ok(())
    }

    fn end(&self, id: SpanId, ask_if_started: bool) -> Result<(), Fault> {
        let mut pair = self.take_open(id).ok_or(Fault::NotReady)?;
        let recorded = bind_to_record(&self.context).and_then(|mut context| {
            context.check(self.key.stream)?;
            self.record(&mut context, &mut pair.end)?;
            // After the end event, so that the question is no part of the time.
            if ask_if_started {
                context.relax();
                pair.had_started = context.is_complete(pair.start).ok();
            }
            Ok(())
        });
        recorded.inspect_err(|_| self.discard(&pair))?;
        self.pool.lock().ended.push_back(pair);
        Ok(())
    }

    fn cancel(&self, id: SpanId) {
        self.take_open(id).inspect(|pair| self.discard(pair));
    }

    fn take_finished(&self, effort: Effort, into: &mut Vec<Finished>) -> Result<Waiting, Fault> {
        let mut context = bind(&self.context)?;
        let leftovers = std::mem::take(&mut self.pool.lock().leftovers);
        leftovers
            .into_iter()
            .for_each(|event| context.destroy(event));

        let reader = &mut *self.reader.lock();
        let count = self.count_finished(&context, effort)?;
        reader.batch.extend(self.pool.lock().ended.drain(..count));
        self.anchor_late(&mut reader.batch, &mut context, effort);
        let (read, outcome) = self.read(reader, &context, into);

        let mut pool = self.pool.lock();
        reader
            .batch
            .drain(read..)
            .rev()
            .for_each(|pair| pool.ended.push_front(pair));
        let events = reader.batch.iter().flat_map(Pair::events);
        if context.rules().reuses_finished {
            pool.spares.extend(events);
            drop(pool);
        } else {
            drop(pool);
            events.for_each(|event| context.destroy(event));
        }
        reader.batch.clear();
        outcome.map(|()| Waiting::Helps)
    }

    fn describe(&self) -> DeviceInfo {
        bind(&self.context).map_or_else(|_| DeviceInfo::default(), |context| context.describe())
    }

    fn running(&self) -> Option<SpanId> {
        let start = |pair: &Pair| Some((pair.id?, pair.start));
        let starts: Vec<_> = self.pool.lock().ended.iter().filter_map(start).collect();
        let context = bind(&self.context).ok()?;
        let has_started = |&(_, start): &(SpanId, Handle)| context.is_complete(start) == Ok(true);
        starts.into_iter().find(has_started).map(|(id, _)| id)
    }

    fn is_abandoned(&self) -> bool {
        self.context.is_abandoned()
    }
}

impl Drop for Pairs {
    fn drop(&mut self) {
        // A context that cannot be bound has taken its events with it.
        if let Ok(context) = bind(&self.context) {
            let pool = std::mem::take(&mut *self.pool.lock());
            let pairs = pool.open.iter().flatten().chain(&pool.ended);
            let events = pairs
                .flat_map(Pair::events)
                .chain(pool.spares)
                .chain(pool.leftovers);
            events.for_each(|event| context.destroy(event));
        }
        if self.measures_floor.get() == Some(&true) {
            devices::stop_measuring_floor(self.key.device);
        }
    }
}
