//! The times of one launch of a graph. Each launch records the graph's events again, so they must
//! be read before the next.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::executable::{Executable, NodePositions};
use super::graph::GraphEvent;
use crate::backend::events::{EventFlags, OwnedEvent, bind};
use crate::backend::{DeviceInfo, Effort, Fault, Measurement, SpanTime, Stream, StreamKey};
use crate::base::Cause;
use crate::base::caps::{MAX_GRAPH_SPANS, MAX_REPLAYS};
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

/// The sets of events that a graph's launches take turns with. The last is the one that it records now.
#[derive(Default)]
pub(crate) struct EventSets {
    /// Each with the latest launch that recorded it.
    sets: VecDeque<(Vec<GraphSpan>, Option<Arc<Replay>>)>,
    positions: NodePositions,
}

impl EventSets {
    fn current(&mut self, captured: &[GraphSpan]) -> &mut (Vec<GraphSpan>, Option<Arc<Replay>>) {
        if self.sets.is_empty() {
            self.sets.push_back((captured.to_vec(), None));
        }
        let last = self.sets.len() - 1;
        &mut self.sets[last]
    }

    /// Has `graph` record a set that no unfinished launch is using, if there is room for one.
    pub fn turn(&mut self, graph: &Executable, captured: &[GraphSpan]) -> Result<(), Fault> {
        let is_free =
            |(_, replay): &(_, Option<Arc<Replay>>)| replay.as_ref().is_none_or(|it| it.is_over());
        let is_current_free = is_free(self.current(captured));
        if is_current_free && self.sets.len() == 1 {
            return Ok(());
        }
        let nodes = graph.nodes_of(captured, &mut self.positions)?;
        let has_room = self.sets.len() < (MAX_GRAPH_SPANS / captured.len()).clamp(2, MAX_REPLAYS);
        if is_free(&self.sets[0]) || !has_room {
            self.sets.rotate_left(1);
        } else {
            self.sets.push_back((graph.new_events(captured)?, None));
        }
        graph.record_into(&nodes, &self.current(captured).0)
    }

    /// Reads or gives up the launch whose events the next one will overwrite.
    pub fn settle(&self) {
        self.sets
            .back()
            .and_then(|set| set.1.as_ref())
            .inspect(|replay| replay.settle());
    }

    /// Marks the end of a launch.
    pub fn launched(
        &mut self,
        launch: Result<Launch, Fault>,
        stream: &Stream,
        captured: &[GraphSpan],
    ) -> Arc<Replay> {
        // Another thread may have launched the graph meanwhile.
        self.settle();
        let (spans, latest) = self.current(captured);
        latest
            .insert(Replay::new(launch, stream, spans.clone()))
            .clone()
    }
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
    fn new(launch: Result<Launch, Fault>, stream: &Stream, spans: Vec<GraphSpan>) -> Arc<Self> {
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

    /// Reads the replay if it has finished, and says whether its events are free again.
    fn is_over(&self) -> bool {
        let mut progress = self.0.lock();
        progress.read();
        !matches!(*progress, Progress::InFlight(..))
    }

    /// Reads the replay or gives it up, since a launch is about to overwrite it.
    fn settle(&self) {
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
