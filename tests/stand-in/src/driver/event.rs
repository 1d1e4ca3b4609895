//! Events.

use super::graph::Op;
use super::schedule::Work;
use super::{Driver, Handle, Moment, Result, Status, forbidden};
use crate::EVENT_NS;

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const RECORD_EXTERNAL: u32 = 1;

pub struct Event {
    pub context: Handle,
    pub(super) id: u64,
    timing: bool,
    state: State,
    /// Whether recording it writes back and invalidates the caches.
    pub(super) fences: bool,
    /// The handle and id of the stream that it was last recorded on.
    pub(super) stream: Option<(Handle, u64)>,
}

#[derive(Clone)]
enum State {
    NeverRecorded,
    Recorded(Moment),
    /// Last recorded in this capture, as a dependency and not as a node.
    Captured(u64),
}

impl Driver {
    pub fn create_event(&mut self, flags: u32) -> Result<Handle> {
        if flags & !(BLOCKING_SYNC | DISABLE_TIMING) != 0 {
            return Err(Status::InvalidValue);
        }
        let context = self.usable_context()?;
        if self.events.len() >= self.event_limit {
            return Err(Status::OutOfMemory);
        }
        let (id, timing) = (self.new_id(), flags & DISABLE_TIMING == 0);
        Ok(self.events.insert(Event {
            context,
            id,
            timing,
            state: State::NeverRecorded,
            fences: false,
            stream: None,
        }))
    }

    pub fn destroy_event(&mut self, event: Handle) -> Result {
        let context = self.events[event].context;
        self.current()?;
        self.events.remove(event);
        self.healthy(context)
    }

    pub fn record_event(&mut self, event: Handle, stream: Handle, flags: u32) -> Result {
        let Event { context, id, .. } = self.events[event];
        let stream = self.usable_stream(stream)?;
        if self.streams[stream].context != context {
            forbidden("the event and the stream are of different contexts");
        }
        self.events[event].stream = Some((stream, self.streams[stream].id));
        match (self.capture_for_work(stream)?, flags) {
            (None, 0) => match &mut self.held {
                Some(held) => held.push((event, stream)),
                None => self.stamp(event, stream),
            },
            (None, RECORD_EXTERNAL) => forbidden("an external record outside a capture"),
            (Some(_), 0) => {
                self.events[event].state = State::Captured(self.streams[stream].capture.unwrap());
            }
            (Some(graph), RECORD_EXTERNAL) => self.add_node(graph, Op::Record { event, id }),
            _ => return Err(Status::InvalidValue),
        }
        Ok(())
    }

    /// Sends the events that are held to the device, if this entry point would.
    pub(super) fn flush_for(&mut self, entry_point: &str) {
        let flushes = || {
            [
                "Query",
                "Synchronize",
                "Elapsed",
                "Launch",
                "Mem",
                "Wait",
                "Destroy",
                "Release",
            ]
            .iter()
            .any(|word| entry_point.contains(word))
        };
        for (event, stream) in self
            .held
            .as_mut()
            .filter(|_| flushes())
            .map(std::mem::take)
            .unwrap_or_default()
        {
            self.stamp(event, stream);
        }
    }

    pub(super) fn stamp(&mut self, event: Handle, stream: Handle) {
        if self.events[event].fences {
            self.fence(stream);
        }
        let end = self.enqueue(stream, Work::Timed(EVENT_NS, None), None);
        self.events[event].state = State::Recorded(end);
    }

    pub fn is_pending(&self, event: Handle) -> bool {
        matches!(&self.events[event].state, State::Recorded(end) if !end.has_passed())
    }

    /// When the event's work ends, for a call that reads it from the host.
    fn observe(&mut self, event: Handle) -> Result<Option<Moment>> {
        self.healthy(self.events[event].context)?;
        match self.events[event].state.clone() {
            State::Captured(id) => {
                self.invalidate(Status::CapturedEvent, |capture| capture.id == id)?;
                Err(Status::CapturedEvent)
            }
            State::NeverRecorded => self.potentially_unsafe().map(|()| None),
            State::Recorded(end) => self.potentially_unsafe().map(|()| Some(end)),
        }
    }

    pub fn query_event(&mut self, event: Handle) -> Result {
        let done = self.observe(event)?.is_none_or(|end| end.has_passed());
        done.then_some(()).ok_or(Status::NotReady)
    }

    /// The context of an event and the work that a wait for it is about.
    pub fn event_work(&mut self, event: Handle) -> Result<(Handle, Vec<Moment>)> {
        let work = self.observe(event)?.into_iter().collect();
        self.current()?;
        Ok((self.events[event].context, work))
    }

    pub fn elapsed_ms(&mut self, start: Handle, end: Handle) -> Result<f32> {
        if self.events[start].context != self.events[end].context {
            forbidden("the events are of different contexts");
        }
        self.current()?;
        let timing = self.events[start].timing && self.events[end].timing;
        let (Some(start), Some(end), true) = (self.observe(start)?, self.observe(end)?, timing)
        else {
            return Err(Status::InvalidHandle);
        };
        if !(start.has_passed() && end.has_passed()) {
            return Err(Status::NotReady);
        }
        let [start, end] = [start, end].map(|moment| self.clock.device_time(moment.ns()) as i64);
        let ns = (end - start) as f64 * (1.0 + f64::from(self.event_error_ppm) / 1e6);
        Ok(self.elapsed_ms.unwrap_or((ns / 1e6) as f32))
    }

    pub fn make_stream_wait(&mut self, stream: Handle, event: Handle, flags: u32) -> Result {
        let state = self.events[event].state.clone();
        let stream = self.usable_stream(stream)?;
        let capturing = self.capture_for_work(stream)?.is_some();
        match state {
            _ if flags != 0 && !capturing => forbidden("an external wait outside a capture"),
            State::NeverRecorded => Ok(()),
            State::Captured(capture) => self.join_capture(stream, capture),
            State::Recorded(_) if capturing => {
                let id = self.streams[stream].capture;
                self.invalidate(Status::CaptureIsolation, |capture| Some(capture.id) == id)
            }
            State::Recorded(end) => {
                self.enqueue(stream, Work::Timed(0, None), Some(end));
                Ok(())
            }
        }
    }
}
