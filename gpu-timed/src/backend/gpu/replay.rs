//! The times of one launch of a graph. Each launch records the graph's events again, so they must
//! be read before the next.

use std::sync::Arc;

use parking_lot::Mutex;

use super::graph::GraphEvent;
use crate::backend::events::{EventFlags, OwnedEvent, bind};
use crate::backend::{DeviceInfo, Effort, Fault, Measurement, SpanTime, Stream, StreamKey};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::report::Backend;

/// The two events of a captured call on one stream, or why it has no end in the graph.
#[derive(Clone)]
pub(crate) struct GraphSpan {
    pub key: StreamKey,
    pub start: GraphEvent,
    pub end: Result<GraphEvent, Cause>,
}

/// A launch that is about to be made. An event on either side of it tells the graph's events of
/// this launch from those of another.
pub(crate) struct Launch {
    key: StreamKey,
    at: Tick,
    before: OwnedEvent,
}

pub(crate) struct Replay(Mutex<Progress>);

enum Progress {
    InFlight(Launch, OwnedEvent, Vec<GraphSpan>),
    Read(Vec<Result<SpanTime, Fault>>),
    Failed(Fault),
}

/// One span of a replay.
struct Part {
    replay: Arc<Replay>,
    index: usize,
    key: StreamKey,
}

fn mark(stream: &Stream, key: StreamKey) -> Result<OwnedEvent, Fault> {
    let context = stream.context(key)?;
    let bound = bind(&context)?;
    bound.check(key.stream)?;
    let handle = bound.record(key.stream, None, EventFlags::new())?;
    drop(bound);
    Ok(OwnedEvent { context, handle })
}

fn elapsed(from: &OwnedEvent, to: &OwnedEvent) -> Result<f64, Fault> {
    bind(&from.context)?.elapsed(from.handle, to.handle)
}

fn is_complete(event: &OwnedEvent) -> Result<bool, Fault> {
    bind(&event.context)?.is_complete(event.handle)
}

impl Launch {
    pub fn begin(stream: &Stream) -> Result<Self, Fault> {
        let key = stream.key()?;
        if key.device.backend() != Backend::Cuda {
            let remedy = "`replay` takes the CUDA stream that the graph is launched on";
            return Err(Fault::Unsupported(remedy));
        }
        let before = mark(stream, key)?;
        Ok(Self {
            key,
            at: Tick::now(),
            before,
        })
    }

    fn time(&self, span: &GraphSpan, after: &OwnedEvent) -> Result<SpanTime, Fault> {
        let start = &span.start.event;
        let end = &span
            .end
            .as_ref()
            .map_err(|&cause| Fault::Untimed(cause))?
            .event;
        let ns = elapsed(start, end);
        // Events of another context cannot be compared with the launch's own.
        let mut delay_ns = None;
        if span.key.context == self.key.context {
            let gap = |from, to, otherwise| match elapsed(from, to) {
                Ok(ns @ 0.0..) => Ok(ns as u64),
                Err(Fault::NotReady) => Err(Fault::Untimed(Cause::Overwritten)),
                Err(fault @ Fault::Lost(_)) => Err(fault),
                _ => Err(Fault::Untimed(otherwise)),
            };
            delay_ns = Some(gap(&self.before, start, Cause::NotLaunched)?);
            gap(end, after, Cause::Overwritten)?;
        }
        let ns = self.at.plausible(ns?).map_err(Fault::Untimed)? as f64;
        Ok(SpanTime {
            has_floor: true,
            delay_ns,
            ..SpanTime::new(ns)
        })
    }
}

impl Replay {
    /// Marks the end of a launch of the graph that has these spans.
    pub fn new(launch: Result<Launch, Fault>, stream: &Stream, spans: Vec<GraphSpan>) -> Arc<Self> {
        let progress = launch.and_then(|launch| {
            let after = mark(stream, launch.key)?;
            Ok(Progress::InFlight(launch, after, spans))
        });
        Arc::new(Self(Mutex::new(progress.unwrap_or_else(Progress::Failed))))
    }

    /// A stream whose one call has the time of the span at `index`, and counts as made on `key`.
    pub fn stream(self: &Arc<Self>, index: usize, key: StreamKey) -> Stream {
        Stream::measured(Arc::new(Part {
            replay: self.clone(),
            index,
            key,
        }))
    }

    /// Reads the replay or gives it up, since a launch is about to overwrite it.
    pub fn settle(&self) {
        let mut progress = self.0.lock();
        progress.read();
        if let Progress::InFlight(..) = *progress {
            *progress = Progress::Failed(Fault::Untimed(Cause::Overwritten));
        }
    }
}

impl Progress {
    fn read(&mut self) {
        let Self::InFlight(launch, after, spans) = self else {
            return;
        };
        *self = match is_complete(after) {
            Ok(false) => return,
            Ok(true) => Self::Read(spans.iter().map(|span| launch.time(span, after)).collect()),
            Err(fault) => Self::Failed(fault),
        };
    }
}

impl Measurement for Part {
    fn key(&self) -> StreamKey {
        self.key
    }

    fn describe(&self) -> DeviceInfo {
        let Progress::InFlight(_, _, spans) = &*self.replay.0.lock() else {
            return DeviceInfo::default();
        };
        let context = bind(&spans[self.index].start.event.context);
        context.map_or_else(|_| DeviceInfo::default(), |context| context.describe())
    }

    /// A timed call asks the driver only for the first span, whose answer is that of all.
    fn poll(&self, effort: Effort) -> Option<Result<SpanTime, Fault>> {
        let mut progress = self.replay.0.lock();
        if effort != Effort::InCall || self.index == 0 {
            progress.read();
        }
        match &*progress {
            Progress::InFlight(..) => None,
            Progress::Read(times) => Some(times[self.index]),
            Progress::Failed(fault) => Some(Err(*fault)),
        }
    }

    fn may_be_running(&self) -> bool {
        let Progress::InFlight(_, _, spans) = &*self.replay.0.lock() else {
            return false;
        };
        let GraphSpan { start, end, .. } = &spans[self.index];
        is_complete(&start.event) == Ok(true)
            && end
                .as_ref()
                .is_ok_and(|end| is_complete(&end.event) == Ok(false))
    }
}
