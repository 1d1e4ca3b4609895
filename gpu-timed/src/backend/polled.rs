//! Spans for work that is measured apart from any call, such as a command with times of its own.

use std::sync::Arc;

use super::stream::Kind;
use super::{DeviceInfo, Effort, Fault, Marks, Reading, Spans, Start, StreamKey};

/// One time, which may not be known yet. [`Stream::measured`](super::Stream::measured) makes a
/// call of it.
pub(crate) trait Measurement: Send + Sync {
    fn key(&self) -> StreamKey;

    fn describe(&self) -> DeviceInfo;

    /// The outcome, or `None` if it is not known yet. It never waits.
    fn poll(&self, effort: Effort) -> Reading;

    /// Whether an unfinished measurement may be what the device is busy with.
    fn may_be_running(&self) -> bool {
        true
    }
}

pub(super) struct Polled(pub DeviceInfo);

fn measurement(marks: &mut Marks) -> &mut Option<Arc<dyn Measurement>> {
    marks.state()
}

impl Spans for Polled {
    fn begin(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault> {
        let Kind::Measured(given) = &start.stream.0 else {
            return Err(Fault::Unsupported("this stream has no time of its own"));
        };
        *measurement(marks) = Some(given.clone());
        Ok(())
    }

    fn end(&self, _: &mut Marks, _ask_if_started: bool) -> Result<(), Fault> {
        Ok(())
    }

    fn cancel(&self, marks: &mut Marks) {
        *measurement(marks) = None;
    }

    fn read(
        &self,
        effort: Effort,
        batch: &mut [&mut Marks],
        into: &mut [Reading],
    ) -> Result<(), Fault> {
        for (measurement, reading) in batch.iter_mut().map(|marks| measurement(marks)).zip(into) {
            *reading = measurement.as_ref().and_then(|it| it.poll(effort));
            measurement.take_if(|_| reading.is_some());
        }
        Ok(())
    }

    fn describe(&self) -> DeviceInfo {
        self.0.clone()
    }

    fn may_be_running(&self, marks: &mut Marks) -> bool {
        measurement(marks)
            .as_ref()
            .is_some_and(|it| it.may_be_running())
    }
}
