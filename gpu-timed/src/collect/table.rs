//! The open lanes. They are kept here, where the exit report can reach them when their threads are
//! gone, and a thread keeps only a weak note of those it uses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::lane::{Begun, Lane, Order, Queue, Refusal};
use crate::Stream;
use crate::backend::{Context, Fault, StreamKey, bind};
use crate::clock::{MILLISECOND, Tick};
use crate::registry::{self, Cause};
use crate::state::lock;

pub(crate) const MAX_STREAMS: usize = 4096;

/// How many lanes are looked over each time one opens, which keeps ahead of streams that die.
const SWEEP: usize = 4;
const UNUSED_AFTER: u64 = 1000 * MILLISECOND;
const NOTED_PER_THREAD: usize = 256;

static TABLE: Mutex<Table> = Mutex::new(Table {
    lanes: FxHashMap::with_hasher(FxBuildHasher),
    to_sweep: VecDeque::new(),
});

struct Table {
    lanes: FxHashMap<(StreamKey, Order), Arc<Lane>>,
    to_sweep: VecDeque<Weak<Lane>>,
}

/// The lanes that one thread has used.
pub(crate) struct Lanes {
    noted: FxHashMap<(StreamKey, Order), Weak<Lane>>,
    alive: Option<Arc<()>>,
}

impl Lanes {
    pub const fn new() -> Self {
        Self {
            noted: FxHashMap::with_hasher(FxBuildHasher),
            alive: None,
        }
    }

    /// Records a call's start event.
    #[inline]
    pub fn begin(&mut self, stream: &Stream, key: StreamKey, now: Tick) -> Result<Begun, Cause> {
        self.with(stream, key, Order::InOrder, |lane| lane.begin(now))
    }

    #[cfg(feature = "opencl")]
    pub fn adopt(
        &mut self,
        stream: &Stream,
        key: StreamKey,
        command: &opencl3::event::Event,
    ) -> Result<Begun, Cause> {
        self.with(stream, key, Order::Any, |lane| {
            lane.adopt(Tick::now(), || crate::backend::opencl::adopt(command))
        })
    }

    #[inline]
    fn with(
        &mut self,
        stream: &Stream,
        key: StreamKey,
        order: Order,
        begin: impl Fn(&Arc<Lane>) -> Result<Begun, Refusal>,
    ) -> Result<Begun, Cause> {
        let mut lane = self.noted.get(&(key, order)).and_then(Weak::upgrade);
        // A lost context may have been made again under the same handle, which is worth one try.
        let mut lost = false;
        loop {
            let open = lane
                .take()
                .map_or_else(|| self.open(stream, key, order), Ok)?;
            match begin(&open) {
                Ok(begun) => return Ok(begun),
                Err(Refusal::Cause(cause)) => return Err(cause),
                Err(Refusal::Closed(Some(fault))) if lost => return Err(fault.into()),
                Err(Refusal::Closed(fault)) => lost |= fault.is_some(),
            }
        }
    }

    #[cold]
    fn open(&mut self, stream: &Stream, key: StreamKey, order: Order) -> Result<Arc<Lane>, Cause> {
        let known = lock(&TABLE).lanes.get(&(key, order)).cloned();
        let lane = match known {
            Some(lane) => lane,
            None => add(
                stream,
                key,
                order,
                Arc::downgrade(self.alive.get_or_insert_default()),
            )?,
        };
        if self.noted.len() >= NOTED_PER_THREAD {
            self.noted.clear();
        }
        self.noted.insert((key, order), Arc::downgrade(&lane));
        Ok(lane)
    }
}

fn add(
    stream: &Stream,
    key: StreamKey,
    order: Order,
    opener: Weak<()>,
) -> Result<Arc<Lane>, Cause> {
    // Taken before the sweep, so that a context whose other lanes close is not released and retained.
    let context = stream.context(key)?;
    sweep();
    if !registry::lock().knows(key.device) {
        let description = bind(&context).map(|context| context.describe());
        description
            .map(|description| registry::lock().describe(key.device, description))
            .ok();
    }
    let mut queue = Queue::default();
    queue.last_used = Tick::now();
    queue.wants_floor = !registry::lock().has_floor(key.device);
    let mut table = lock(&TABLE);
    if let Some(lane) = table.lanes.get(&(key, order)) {
        return Ok(lane.clone());
    }
    if table.lanes.len() >= MAX_STREAMS {
        return Err(Cause::StreamCap);
    }
    // A lane with no flight may be of a stream that never takes an event.
    let has_measured = |lane: &Arc<Lane>| {
        (lane.key.device, lane.order) == (key.device, Order::InOrder) && lock(&lane.queue).added > 0
    };
    queue.wants_floor = queue.wants_floor && !table.lanes.values().any(has_measured);
    let (queue, reader) = (Mutex::new(queue), Mutex::default());
    let lane = Arc::new(Lane {
        key,
        order,
        context,
        opener,
        queue,
        reader,
    });
    table.lanes.insert((key, order), lane.clone());
    table.to_sweep.push_back(Arc::downgrade(&lane));
    Ok(lane)
}

fn sweep() {
    let (due, is_full) = {
        let mut table = lock(&TABLE);
        let count = table.to_sweep.len().min(SWEEP);
        let due: Vec<_> = table
            .to_sweep
            .drain(..count)
            .filter_map(|lane| lane.upgrade())
            .collect();
        table.to_sweep.extend(due.iter().map(Arc::downgrade));
        (due, table.lanes.len() >= MAX_STREAMS)
    };
    for lane in due.iter().filter(|lane| is_full || seems_unused(lane)) {
        lane.try_read_all();
        close_if_drained(lane);
    }
}

fn seems_unused(lane: &Lane) -> bool {
    lane.opener.strong_count() == 0
        || lane.context.is_abandoned()
        || lock(&lane.queue).last_used.elapsed() > UNUSED_AFTER
}

/// The caller's share keeps the lane from dropping, and so from calling the driver, under the lock.
fn close_if_drained(lane: &Arc<Lane>) {
    let mut table = lock(&TABLE);
    let mut queue = lock(&lane.queue);
    if queue.in_flight == 0 && queue.read == queue.added && queue.closed.is_none() {
        queue.closed = Some(None);
        table.lanes.remove(&(lane.key, lane.order));
    }
}

pub(super) fn all() -> Vec<Arc<Lane>> {
    lock(&TABLE).lanes.values().cloned().collect()
}

pub(super) fn close_drained() {
    all().iter().for_each(close_if_drained);
}

pub(super) fn close_unused() {
    all()
        .iter()
        .filter(|lane| seems_unused(lane))
        .for_each(close_if_drained);
}

/// Fails every lane of a context that has faulted or is gone, so that nothing here keeps it.
#[cold]
pub(super) fn lose(context: &Arc<dyn Context>, fault: Fault) {
    let lost: Vec<_> = lock(&TABLE)
        .lanes
        .extract_if(|_, lane| Arc::ptr_eq(&lane.context, context))
        .collect();
    lost.iter().for_each(|(_, lane)| lane.fail(fault));
}
