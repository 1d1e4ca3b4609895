//! The open lanes. They are kept here, where the exit report can reach them when their threads are
//! gone, and a thread keeps only weak references to those it uses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Span;
use super::lane::{Lane, NoSpan, Request};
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

static TABLE: Mutex<OpenLanes> = Mutex::new(OpenLanes {
    lanes: BTreeMap::new(),
    to_sweep: VecDeque::new(),
    new_sources: 0,
});

struct OpenLanes {
    /// The lanes of one context follow each other.
    lanes: BTreeMap<LaneKey, Arc<Lane>>,
    to_sweep: VecDeque<Weak<Lane>>,
    /// Lanes of a `Source` that were opened since those were last swept.
    new_sources: usize,
}

/// The lanes that one thread has used.
#[derive(Default)]
pub(crate) struct Lanes {
    last: (LaneKey, Weak<Lane>),
    known: FxHashMap<LaneKey, Weak<Lane>>,
    alive: Arc<()>,
}

impl Lanes {
    /// Begins `span`, which is blank, on the stream that `key` names. `outer` is a span of that
    /// stream, if one is at hand.
    #[inline(always)]
    pub fn begin(
        &mut self,
        span: &mut Span,
        outer: Option<&Span>,
        key: &StreamKey,
        request: &Request<'_>,
    ) -> Result<(), Cause> {
        let stream = request.start.stream;
        let is_measured = stream.is_measured_elsewhere();
        let mut lane = match outer.and_then(Span::lane) {
            Some(lane) if lane.abilities.is_measured_elsewhere == is_measured => lane.clone(),
            _ => self.find(stream, &(*key, is_measured))?,
        };
        let mut was_lost = false;
        loop {
            match lane.begin(request) {
                Ok((id, weight, pending)) => {
                    (span.id, span.weight) = (id, weight);
                    span.open.get_or_insert((lane, pending));
                    return Ok(());
                }
                Err(refusal) => lane = self.find_another(lane, refusal, stream, &mut was_lost)?,
            }
        }
    }

    /// A lost context may have been made again under the same handle, which is worth one try.
    #[cold]
    fn find_another(
        &mut self,
        lane: Arc<Lane>,
        refusal: NoSpan,
        stream: &Stream,
        was_lost: &mut bool,
    ) -> Result<Arc<Lane>, Cause> {
        match refusal {
            NoSpan::Cause(cause) => return Err(cause),
            NoSpan::Closed(None) => {}
            NoSpan::Closed(Some(fault)) => {
                lose(&lane, fault);
                if std::mem::replace(was_lost, true) {
                    return Err(fault.into());
                }
            }
        }
        let key = (lane.key, lane.abilities.is_measured_elsewhere);
        drop(lane);
        self.last.1 = Weak::new();
        self.open(stream, key)
    }

    #[inline(never)]
    fn find(&mut self, stream: &Stream, key: &LaneKey) -> Result<Arc<Lane>, Cause> {
        if self.last.0 == *key
            && let Some(lane) = self.last.1.upgrade()
        {
            return Ok(lane);
        }
        let known = self.known.get(key).and_then(Weak::upgrade);
        let lane = known.map_or_else(|| self.open(stream, *key), Ok)?;
        self.last = (*key, Arc::downgrade(&lane));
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
        let lane = Arc::new(Lane::new(key.0, stream, spans, Arc::downgrade(&self.alive)));
        let mut table = TABLE.lock();
        if let Some(lane) = table.lanes.get(&key) {
            return Ok(lane.clone());
        }
        table.new_sources += usize::from(lane.abilities.is_programs_own);
        if table.new_sources >= CROWDED {
            table.new_sources = 0;
            sweep_sources();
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
fn sweep_sources() {
    static IS_SWEEPING: AtomicBool = AtomicBool::new(false);
    let sweep = || {
        thread::IS_IGNORED.set(true);
        for lane in all().iter().filter(|lane| lane.abilities.is_programs_own) {
            read(lane, Effort::Snapshot);
            close_if_drained(lane);
        }
        IS_SWEEPING.store(false, Ordering::Release);
    };
    if !IS_SWEEPING.swap(true, Ordering::Acquire) && thread::spawn(sweep).is_err() {
        IS_SWEEPING.store(false, Ordering::Release);
    }
}

/// Whether no stream is open, if that can be told without waiting.
pub(super) fn is_surely_empty() -> bool {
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
    let Err(fault) = lane.read(effort, &mut lane.queue.lock()) else {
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

impl OpenLanes {
    fn remove(&mut self, lane: &Arc<Lane>) {
        let key = (lane.key, lane.abilities.is_measured_elsewhere);
        if (self.lanes.get(&key)).is_some_and(|open| Arc::ptr_eq(open, lane)) {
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
    let is_well = |other: &Arc<Lane>| {
        let read = other.read(Effort::InCall, &mut other.queue.lock());
        if let Err(fault @ Fault::Lost(_)) = read {
            fail(other, fault);
            return false;
        }
        close_if_drained(other);
        other.queue.lock().in_flight > 0
    };
    siblings.filter(is_well).take(SWEEP).for_each(drop);
}
