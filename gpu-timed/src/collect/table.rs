//! The open lanes. They are kept here, where the exit report can reach them when their threads are
//! gone, and a thread keeps only weak references to those it uses.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Destination;
use super::lane::{Lane, Refusal, Request, Span};
use crate::backend::{Effort, Fault, Stream, StreamKey, Waiting, devices};
use crate::base::Cause;
use crate::base::caps::MAX_STREAMS;

/// How many lanes are looked over each time one opens, which keeps ahead of streams that die.
const SWEEP: usize = 4;
const KNOWN_PER_THREAD: usize = 256;

/// A stream, and whether the lane is that of its spans that are measured elsewhere.
type LaneKey = (StreamKey, bool);

static TABLE: Mutex<Table> = Mutex::new(Table {
    lanes: FxHashMap::with_hasher(FxBuildHasher),
    to_sweep: VecDeque::new(),
});

struct Table {
    lanes: FxHashMap<LaneKey, Arc<Lane>>,
    to_sweep: VecDeque<Weak<Lane>>,
}

/// The lanes that one thread has used.
#[derive(Default)]
pub(crate) struct Lanes {
    known: FxHashMap<LaneKey, Weak<Lane>>,
    alive: Arc<()>,
}

impl Lanes {
    /// Begins a span on the stream that `key` names.
    pub fn begin(&mut self, key: StreamKey, request: Request<'_>) -> Result<Span, Cause> {
        let stream = request.start.stream;
        let key = (key, stream.abilities().is_measured_elsewhere);
        let mut known = self.known.get(&key).and_then(Weak::upgrade);
        // A lost context may have been made again under the same handle, which is worth one try.
        let mut was_lost = false;
        loop {
            let lane = known.take().map_or_else(|| self.open(stream, key), Ok)?;
            match lane.begin(request) {
                Ok(span) => return Ok(span),
                Err(Refusal::Cause(cause)) => return Err(cause),
                Err(Refusal::Closed(None)) => {}
                Err(Refusal::Closed(Some(fault))) => {
                    let lane = self.known.get(&key).and_then(Weak::upgrade);
                    lane.inspect(|lane| lose(lane, fault));
                    if std::mem::replace(&mut was_lost, true) {
                        return Err(fault.into());
                    }
                }
            }
        }
    }

    #[cold]
    fn open(&mut self, stream: &Stream, key: LaneKey) -> Result<Arc<Lane>, Cause> {
        let open = TABLE.lock().lanes.get(&key).cloned();
        let lane = open.map_or_else(|| add(stream, key, Arc::downgrade(&self.alive)), Ok)?;
        if self.known.len() >= KNOWN_PER_THREAD {
            self.known.clear();
        }
        self.known.insert(key, Arc::downgrade(&lane));
        Ok(lane)
    }
}

impl Span {
    /// Ends the span. Its time, or the reason that it has none, will reach `destination`.
    pub fn end(mut self, destination: Destination, ask_if_started: bool) {
        if let Err(fault @ Fault::Lost(_)) = self.try_end(destination, ask_if_started) {
            lose(&self.lane, fault);
        }
    }
}

fn add(stream: &Stream, key: LaneKey, opener: Weak<()>) -> Result<Arc<Lane>, Cause> {
    // Opened before the sweep, so that a context whose other lanes close is not released and retained.
    let spans = stream.open(key.0)?;
    sweep();
    devices::introduce(key.0.device, || spans.describe());
    // Declared before the guard, so that a lane that is not needed is dropped after it.
    let lane = Arc::new(Lane::new(key.0, stream.abilities(), spans, opener));
    let mut table = TABLE.lock();
    if let Some(lane) = table.lanes.get(&key) {
        return Ok(lane.clone());
    }
    if table.lanes.len() >= MAX_STREAMS {
        return Err(Cause::StreamCap);
    }
    table.lanes.insert(key, lane.clone());
    table.to_sweep.push_back(Arc::downgrade(&lane));
    Ok(lane.clone())
}

fn sweep() {
    let (due, is_full) = {
        let mut table = TABLE.lock();
        let count = table.to_sweep.len().min(SWEEP);
        let due = table
            .to_sweep
            .drain(..count)
            .filter_map(|lane| lane.upgrade());
        let due: Vec<_> = due.collect();
        table.to_sweep.extend(due.iter().map(Arc::downgrade));
        (due, table.lanes.len() >= MAX_STREAMS)
    };
    for lane in due.iter().filter(|lane| is_full || lane.seems_unused()) {
        read(lane, Effort::InCall);
        close_if_drained(lane);
    }
}

/// Whether no stream is open, if that can be told without waiting.
pub(crate) fn is_surely_empty() -> bool {
    TABLE.try_lock().is_some_and(|table| table.lanes.is_empty())
}

pub(super) fn all() -> Vec<Arc<Lane>> {
    TABLE.lock().lanes.values().cloned().collect()
}

/// Reads a lane, and says whether waiting would bring more.
pub(super) fn read(lane: &Arc<Lane>, effort: Effort) -> Waiting {
    lane.read(effort).unwrap_or_else(|fault| {
        if let Fault::Lost(_) = fault {
            lose(lane, fault);
        }
        Waiting::IsUseless
    })
}

/// The caller's reference keeps the lane from dropping, and so from calling the driver, under the lock.
pub(super) fn close_if_drained(lane: &Arc<Lane>) {
    let mut table = TABLE.lock();
    if lane.close_if_drained() {
        table.remove(lane);
    }
}

impl Table {
    fn remove(&mut self, lane: &Arc<Lane>) {
        let key = (lane.key, lane.abilities.is_measured_elsewhere);
        if self
            .lanes
            .get(&key)
            .is_some_and(|open| Arc::ptr_eq(open, lane))
        {
            self.lanes.remove(&key);
        }
    }
}

/// Fails a lane whose context has faulted or is gone. The other lanes of the context are read at
/// once, so that they find the same and nothing here keeps the context.
#[cold]
fn lose(lane: &Arc<Lane>, fault: Fault) {
    let fail = |lane: &Arc<Lane>, fault| {
        TABLE.lock().remove(lane);
        lane.fail(fault);
    };
    fail(lane, fault);
    let context = |lane: &Lane| (lane.key.device, lane.key.context);
    for other in all().iter().filter(|other| context(other) == context(lane)) {
        match other.read(Effort::InCall) {
            Err(fault @ Fault::Lost(_)) => fail(other, fault),
            _ => close_if_drained(other),
        }
    }
}
