//! The open lanes. They are kept here, where the exit report can reach them when their threads are
//! gone, and a thread keeps only weak references to those it uses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::lane::{Lane, Refusal, Request};
use super::{Span, SpanId};
use crate::backend::{Effort, Fault, Handle, Stream, StreamKey, Waiting, devices};
use crate::base::caps::MAX_STREAMS;
use crate::base::{Cause, thread};

/// How many lanes are looked over each time one opens, which keeps ahead of streams that die.
const SWEEP: usize = 4;
/// With this many lanes open, one that has nothing in flight is closed even if it may be used again.
const CROWDED: usize = 1024;
const KNOWN_PER_THREAD: usize = 256;

/// A stream, and whether the lane is that of its spans that are measured elsewhere.
type LaneKey = (StreamKey, bool);

static TABLE: Mutex<Table> = Mutex::new(Table {
    lanes: BTreeMap::new(),
    to_sweep: VecDeque::new(),
    new_sources: 0,
});

struct Table {
    /// The lanes of one context follow each other.
    lanes: BTreeMap<LaneKey, Arc<Lane>>,
    to_sweep: VecDeque<Weak<Lane>>,
    /// Lanes of a `Source` that were opened since those were last swept.
    new_sources: usize,
}

/// The lanes that one thread has used.
pub(crate) struct Lanes {
    last: (LaneKey, Weak<Lane>),
    known: FxHashMap<LaneKey, Weak<Lane>>,
    alive: Arc<()>,
    /// Runs a function with its thread's timed calls ignored.
    muted: fn(fn()),
}

impl Lanes {
    pub fn new(muted: fn(fn())) -> Self {
        Self {
            last: ((StreamKey::HOST, false), Weak::new()),
            known: FxHashMap::default(),
            alive: Arc::default(),
            muted,
        }
    }

    /// Begins a span on the stream that `key` names. `callers` is given if the span may overlap
    /// those of other calls: it has the spans that its own callers hold there, innermost first.
    #[inline]
    pub fn begin(
        &mut self,
        key: &StreamKey,
        request: &Request<'_>,
        callers: Option<impl Iterator<Item = SpanId> + Clone>,
    ) -> Result<Span, Cause> {
        let stream = request.start.stream;
        let is_measured = stream.is_measured_elsewhere();
        // A lost context may have been made again under the same handle, which is worth one try.
        let (mut was_closed, mut was_lost) = (false, false);
        loop {
            let is_last = self.last.0.0 == *key && self.last.0.1 == is_measured && !was_closed;
            let lane = match is_last.then(|| self.last.1.upgrade()).flatten() {
                Some(lane) => lane,
                None => self.find(stream, (*key, is_measured), was_closed)?,
            };
            match lane.begin(request, callers.clone()) {
                Ok(span) => return Ok(span),
                Err(Refusal::Cause(cause)) => return Err(cause),
                Err(Refusal::Closed(None)) => {}
                Err(Refusal::Closed(Some(fault))) => {
                    self.last.1.upgrade().inspect(|lane| lose(lane, fault));
                    if std::mem::replace(&mut was_lost, true) {
                        return Err(fault.into());
                    }
                }
            }
            was_closed = true;
        }
    }

    #[inline(never)]
    fn find(
        &mut self,
        stream: &Stream,
        key: LaneKey,
        was_closed: bool,
    ) -> Result<Arc<Lane>, Cause> {
        let known = self.known.get(&key).filter(|_| !was_closed);
        let lane = known
            .and_then(Weak::upgrade)
            .map_or_else(|| self.open(stream, key), Ok)?;
        self.last = (key, Arc::downgrade(&lane));
        Ok(lane)
    }

    #[cold]
    fn open(&mut self, stream: &Stream, key: LaneKey) -> Result<Arc<Lane>, Cause> {
        let open = TABLE.lock().lanes.get(&key).cloned();
        let lane = open.map_or_else(|| self.add(stream, key), Ok)?;
        if self.known.len() >= KNOWN_PER_THREAD {
            self.known.clear();
        }
        self.known.insert(key, Arc::downgrade(&lane));
        Ok(lane)
    }

    fn add(&self, stream: &Stream, key: LaneKey) -> Result<Arc<Lane>, Cause> {
        // Opened before the sweep, so that a context whose other lanes close is not released and retained.
        let spans = stream.open(key.0)?;
        sweep();
        devices::introduce(key.0.device, || spans.describe());
        // Declared before the guard, so that a lane that is not needed is dropped after it.
        let lane = Arc::new(Lane::new(
            key.0,
            stream.abilities(),
            spans,
            Arc::downgrade(&self.alive),
        ));
        let mut table = TABLE.lock();
        if let Some(lane) = table.lanes.get(&key) {
            return Ok(lane.clone());
        }
        table.new_sources += usize::from(lane.abilities.is_programs_own);
        if table.new_sources >= CROWDED {
            table.new_sources = 0;
            sweep_sources(self.muted);
        }
        if table.lanes.len() >= MAX_STREAMS {
            return Err(Cause::StreamCap);
        }
        table.lanes.insert(key, lane.clone());
        if !lane.abilities.is_programs_own {
            table.to_sweep.push_back(Arc::downgrade(&lane));
        }
        Ok(lane.clone())
    }
}

/// Closes lanes that are out of use, of the few whose turn it is.
fn sweep() {
    let mut table = TABLE.lock();
    let next = std::iter::from_fn(|| table.to_sweep.pop_front());
    let due = Vec::from_iter(next.filter_map(|lane| lane.upgrade()).take(SWEEP));
    table.to_sweep.extend(due.iter().map(Arc::downgrade));
    let is_crowded = table.lanes.len() >= CROWDED;
    drop(table);
    for lane in due.iter().filter(|lane| is_crowded || lane.seems_unused()) {
        read(lane, Effort::InCall);
        close_if_drained(lane);
    }
}

/// A `Source` may take a lock that the caller holds, so a thread of our own reads and closes those.
fn sweep_sources(muted: fn(fn())) {
    static IS_SWEEPING: AtomicBool = AtomicBool::new(false);
    let sweep = || {
        for lane in all().iter().filter(|lane| lane.abilities.is_programs_own) {
            read(lane, Effort::Snapshot);
            close_if_drained(lane);
        }
        IS_SWEEPING.store(false, Ordering::Release);
    };
    if !IS_SWEEPING.swap(true, Ordering::Acquire) && thread::spawn(move || muted(sweep)).is_err() {
        IS_SWEEPING.store(false, Ordering::Release);
    }
}

/// Whether no stream is open, if that can be told without waiting.
pub(crate) fn is_surely_empty() -> bool {
    TABLE.try_lock().is_some_and(|table| table.lanes.is_empty())
}

pub(super) fn all() -> Vec<Arc<Lane>> {
    TABLE.lock().lanes.values().cloned().collect()
}

/// The same, or none if that would mean waiting.
pub(super) fn all_if_free() -> Vec<Arc<Lane>> {
    (TABLE.try_lock()).map_or_else(Vec::new, |table| table.lanes.values().cloned().collect())
}

/// Reads a lane, and says whether waiting would bring more.
pub(super) fn read(lane: &Arc<Lane>, effort: Effort) -> Waiting {
    let Err(fault) = lane.read(effort) else {
        return Waiting::Helps;
    };
    if let Fault::Lost(_) = fault {
        lose(lane, fault);
    }
    Waiting::IsUseless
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
/// once, so that they find the same and nothing here keeps the context. If a few of them are well,
/// the fault was the stream's own.
#[cold]
pub(super) fn lose(lane: &Arc<Lane>, fault: Fault) {
    let fail = |lane: &Arc<Lane>, fault| {
        TABLE.lock().remove(lane);
        lane.fail(fault);
    };
    fail(lane, fault);
    let context = |key: StreamKey| (key.device, key.context);
    let first = StreamKey {
        stream: Handle::NULL,
        thread: None,
        ..lane.key
    };
    let mut from = Bound::Included((first, false));
    let siblings = std::iter::from_fn(|| {
        let table = TABLE.lock();
        let (key, other) = table.lanes.range((from, Bound::Unbounded)).next()?;
        from = Bound::Excluded(*key);
        (context(key.0) == context(lane.key) && !other.abilities.is_programs_own)
            .then(|| other.clone())
    });
    let is_well = |other: &Arc<Lane>| match other.read(Effort::InCall) {
        Err(fault @ Fault::Lost(_)) => {
            fail(other, fault);
            false
        }
        _ => {
            close_if_drained(other);
            other.with_queue(|queue| queue.in_flight > 0)
        }
    };
    siblings.filter(is_well).take(SWEEP).for_each(drop);
}
