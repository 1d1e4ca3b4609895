//! Spans for work that is measured apart from any call, such as a command with times of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::stream::Kind;
use super::{
    DeviceInfo, Effort, Fault, Finished, SpanId, SpanTime, Spans, Start, StreamKey, Waiting,
};

/// One time, which may not be known yet. [`Stream::measured`](super::Stream::measured) makes a
/// call of it.
pub(crate) trait Measurement: Send + Sync {
    fn key(&self) -> StreamKey;

    fn describe(&self) -> DeviceInfo;

    /// The outcome, or `None` if it is not known yet. It never waits.
    fn poll(&self, effort: Effort) -> Option<Result<SpanTime, Fault>>;

    /// Whether an unfinished measurement may be what the device is busy with.
    fn may_be_running(&self) -> bool {
        true
    }
}

type Span = (SpanId, Arc<dyn Measurement>);

pub(super) struct Polled {
    info: DeviceInfo,
    /// The spans that have begun, and those that have also ended. No measurement is polled or
    /// dropped under these locks.
    open: Mutex<Vec<Span>>,
    ended: Mutex<VecDeque<Span>>,
}

impl Polled {
    pub fn new(info: DeviceInfo) -> Self {
        Self {
            info,
            open: Mutex::default(),
            ended: Mutex::default(),
        }
    }

    fn take_open(&self, id: SpanId) -> Option<Span> {
        let mut open = self.open.lock();
        let at = open.iter().rposition(|span| span.0 == id)?;
        Some(open.swap_remove(at))
    }
}

impl Spans for Polled {
    fn begin(&self, id: SpanId, start: Start<'_>) -> Result<(), Fault> {
        let Kind::Measured(measurement) = &start.stream.0 else {
            return Err(Fault::Unsupported("this stream has no time of its own"));
        };
        self.open.lock().push((id, measurement.clone()));
        Ok(())
    }

    fn end(&self, id: SpanId, _ask_if_started: bool) -> Result<(), Fault> {
        let span = self.take_open(id);
        self.ended.lock().extend(span);
        Ok(())
    }

    fn cancel(&self, id: SpanId) {
        self.take_open(id);
    }

    /// An unfinished span goes to the back, so that one that never finishes holds up no other.
    fn take_finished(&self, effort: Effort, into: &mut Vec<Finished>) -> Result<Waiting, Fault> {
        let count = self.ended.lock().len().min(effort.limit());
        for _ in 0..count {
            let Some((id, measurement)) = self.ended.lock().pop_front() else {
                break;
            };
            match measurement.poll(effort) {
                Some(outcome) => into.push((id, outcome)),
                None => self.ended.lock().push_back((id, measurement)),
            }
        }
        Ok(Waiting::Helps)
    }

    fn describe(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn running(&self) -> Option<SpanId> {
        let ended = self.ended.lock().clone();
        let running = ended.iter().find(|span| span.1.may_be_running());
        running.map(|span| span.0)
    }
}
