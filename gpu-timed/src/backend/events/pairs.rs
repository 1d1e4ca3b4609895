//! Spans as pairs of events on a stream that runs in order.

use std::sync::Arc;

use parking_lot::Mutex;

use super::anchor::{Anchor, Anchors, Drift, Lag};
use super::position::Landmark;
use super::{Bound, Context, EventFlags, bind, bind_to_record};
use crate::backend::{DeviceInfo, Effort, Fault, Handle, Marks, Reading, SpanTime, Spans, Start};
use crate::base::clock::Tick;

/// The driver is never called under any of the locks here.
pub(crate) struct Pairs<C: ?Sized = dyn Context> {
    context: Arc<dyn Context>,
    /// The same, for the calls that every span makes, which can then be inlined.
    known: Arc<C>,
    stream: Handle,
    /// See [`Rules::holds_commands`](super::Rules::holds_commands).
    must_flush: bool,
    /// Events to destroy, which could not be when their span was cancelled.
    leftovers: Mutex<Vec<Handle>>,
    landmark: Landmark,
    anchors: Anchors,
    /// What the timeline has learnt about the device's clock.
    calibration: Mutex<(Drift, Lag)>,
}

/// For the timeline: when a span's call began, and an anchor from about then if there is one.
type Origin = Option<(Tick, Option<Arc<Anchor>>)>;

fn take_events(marks: &mut Marks) -> impl Iterator<Item = Handle> + use<> {
    let events = [&mut marks.start, &mut marks.end].map(std::mem::take);
    events.into_iter().filter(|&event| event != Handle::NULL)
}

impl Pairs {
    pub fn new(context: Arc<dyn Context>, stream: Handle) -> Self {
        Self::of(context.clone(), context, stream)
    }
}

impl<C: Context + ?Sized> Pairs<C> {
    /// `known` and `context` are the same value.
    pub fn of(known: Arc<C>, context: Arc<dyn Context>, stream: Handle) -> Self {
        Self {
            must_flush: context.rules().holds_commands,
            context,
            known,
            stream,
            leftovers: Mutex::default(),
            landmark: Landmark::default(),
            anchors: Anchors::default(),
            calibration: Mutex::default(),
        }
    }

    /// Records `event` again, or a new one in its place if it is null.
    #[inline]
    fn record(&self, context: &mut Bound<'_>, event: &mut Handle) -> Result<(), Fault> {
        let spare = Some(*event).filter(|&event| event != Handle::NULL);
        if spare.is_none() {
            context.relax();
        }
        *event = context.record(self.stream, spare, EventFlags::MEASURING)?;
        Ok(())
    }

    /// Begins a span that needs a new event, or an anchor.
    #[inline(never)]
    fn begin_with_care(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault> {
        let mut context = bind_to_record(&self.context)?;
        context.check(self.stream)?;
        if start.wants_delay {
            let anchor = self.anchors.renewed(&self.context, &mut context, false);
            let anchor = anchor.filter(|anchor| anchor.is_fresh(start.at));
            *marks.state::<Origin>() = Some((start.at, anchor));
        }
        (self.record(&mut context, &mut marks.start)).inspect_err(|_| self.cancel(marks))
    }

    /// Ends a span that needs a new event, or a question. Says whether the context was current.
    #[inline(never)]
    fn end_with_care(&self, marks: &mut Marks, ask_if_started: bool) -> Result<bool, Fault> {
        let mut context = bind_to_record(&self.context)?;
        context.check(self.stream)?;
        self.record(&mut context, &mut marks.end)?;
        // After the end event, so that the question is no part of the time.
        if ask_if_started {
            context.relax();
            marks.had_started = context.is_complete(marks.start).ok();
        }
        if self.must_flush {
            context.relax();
            let _ = context.is_complete(marks.end);
        }
        Ok(context.was_current())
    }

    /// Nanoseconds on the host's clock from the call's beginning to its start event, if the
    /// timeline asked for that.
    #[inline(never)]
    fn delay(&self, context: &mut Bound<'_>, marks: &mut Marks, effort: Effort) -> Option<u64> {
        let (began, anchor) = marks.existing_state::<Origin>()?.take()?;
        let is_last_chance = effort == Effort::Report;
        let anchor =
            anchor.or_else(|| self.anchors.renewed(&self.context, context, is_last_chance));
        let (mut drift, mut lag) = self.calibration.lock().clone();
        let delay = match anchor {
            Some(anchor) => drift.delay(context, &anchor, began, marks.start),
            None => lag.delay(context, began, marks.start),
        };
        let replaced = std::mem::replace(&mut *self.calibration.lock(), (drift, lag));
        drop(replaced);
        delay
    }
}

/// How many of the first spans are known to have finished. The stream runs in order, so one answer
/// holds for all the spans before it. A timed call asks only about the last.
fn count_finished(
    context: &Bound<'_>,
    batch: &[&mut Marks],
    effort: Effort,
) -> Result<usize, Fault> {
    let (mut finished, mut most, mut asked) = (0, batch.len(), batch.len());
    while finished < most {
        match context.is_complete(batch[asked - 1].end) {
            Ok(false) if effort == Effort::InCall => break,
            Ok(false) => most = asked - 1,
            Err(fault @ Fault::Lost(_)) => return Err(fault),
            Err(fault) if fault.is_passing() => break,
            // The span's own reading will show the error.
            Ok(true) | Err(_) => finished = asked,
        }
        asked = (finished + most).div_ceil(2);
    }
    Ok(finished)
}

impl<C: Context + ?Sized> Spans for Pairs<C> {
    fn begin(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault> {
        if start.wants_delay || marks.start == Handle::NULL {
            return self.begin_with_care(marks, start);
        }
        self.known
            .record_again(self.stream, &mut marks.start)
            .map(drop)
    }

    fn end(&self, marks: &mut Marks, ask_if_started: bool) -> Result<(), Fault> {
        marks.had_started = None;
        let was_current = match ask_if_started || marks.end == Handle::NULL || self.must_flush {
            true => self.end_with_care(marks, ask_if_started),
            false => self.known.record_again(self.stream, &mut marks.end),
        };
        if !was_current.inspect_err(|_| self.cancel(marks))? && self.context.is_on_other_device() {
            marks.ended_elsewhere = Tick::now();
        }
        Ok(())
    }

    /// Destroys the events, since they may be pending and HIP cannot record a pending one again.
    #[cold]
    fn cancel(&self, marks: &mut Marks) {
        marks.existing_state::<Origin>().map(Option::take);
        let events = take_events(marks);
        match bind(&self.context) {
            Ok(context) => events.for_each(|event| context.destroy(event)),
            Err(Fault::Unread(_)) => self.leftovers.lock().extend(events),
            // A context that cannot be bound has taken its events with it.
            Err(_) => {}
        }
    }

    fn read(
        &self,
        effort: Effort,
        batch: &mut [&mut Marks],
        into: &mut [Reading],
    ) -> Result<(), Fault> {
        let mut context = bind(&self.context)?;
        let leftovers = std::mem::take(&mut *self.leftovers.lock());
        leftovers.iter().for_each(|&event| context.destroy(event));
        let reuses_events = context.rules().reuses_finished;

        let finished = count_finished(&context, batch, effort)?;
        for (marks, reading) in batch[..finished].iter_mut().zip(into) {
            let elapsed = match self.known.elapsed(marks.start, marks.end) {
                Err(fault @ Fault::Lost(_)) => return Err(fault),
                // Two threads can queue their spans in another order than they recorded them.
                Err(fault) if fault.is_passing() => break,
                elapsed => elapsed,
            };
            let delay_ns = marks
                .has_state()
                .then(|| self.delay(&mut context, marks, effort))
                .flatten();
            *reading = Some(elapsed.map(|ns| {
                SpanTime {
                    has_floor: true,
                    had_started: marks.had_started,
                    delay_ns,
                    start_ns: (marks.wants_position)
                        .then(|| self.landmark.start_of(&self.context, &context, marks, ns))
                        .flatten(),
                    ..SpanTime::new(ns)
                }
            }));
            if !reuses_events {
                take_events(marks).for_each(|event| context.destroy(event));
            }
        }
        Ok(())
    }

    fn release(&self, all: &mut dyn Iterator<Item = &mut Marks>) {
        // A context that cannot be bound has taken its events with it.
        if let Ok(context) = bind(&self.context) {
            let leftovers = std::mem::take(&mut *self.leftovers.lock());
            let events = all.flat_map(take_events);
            events
                .chain(leftovers)
                .for_each(|event| context.destroy(event));
        }
    }

    fn describe(&self) -> DeviceInfo {
        bind(&self.context).map_or_else(|_| DeviceInfo::default(), |context| context.describe())
    }

    fn may_be_running(&self, marks: &mut Marks) -> bool {
        bind(&self.context).and_then(|context| context.is_complete(marks.start)) == Ok(true)
    }

    fn is_abandoned(&self) -> bool {
        self.context.is_abandoned()
    }
}
