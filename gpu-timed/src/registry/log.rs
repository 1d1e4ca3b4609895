//! One thread's counts, and its host samples on their way to their rows. The thread writes without
//! a lock, and a report can read at any time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rtrb::{Consumer, Producer, RingBuffer};

use super::{HostSample, Outcome, Registry, RowId};
use crate::base::state::lock_unless_stuck;
use crate::base::table::Sparse;
use crate::base::thread::keeping_errno;

const CAPACITY: usize = 512;
/// A thread empties its ring well before it must, so that it can leave that to a report that is at it.
const EMPTY_EVERY: usize = 128;

pub(super) struct Log {
    counts: Sparse<Counts>,
    /// Apart from the other counts, since few rows have any.
    recursive: Sparse<Counter>,
    /// Host time spent in drivers.
    driver_ns: Counter,
    unread: Mutex<Consumer<HostSample>>,
    /// A sample that its thread may still take back.
    tentative: Mutex<Option<HostSample>>,
}

/// One thread's calls in one row. A call is counted when it begins, so that none can be lost.
#[derive(Default)]
pub(crate) struct Counts {
    /// Calls that have an outcome, or will.
    pub started: Counter,
    /// Calls that sampling left out.
    pub skipped: Counter,
}

/// A count that one thread writes and any may read.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn add(&self, count: u64) {
        self.0.store(self.get() + count, Ordering::Relaxed);
    }
}

/// The writing end of a log.
pub(crate) struct Writer {
    pub registry: Arc<Registry>,
    log: Arc<Log>,
    ring: Producer<HostSample>,
    written: usize,
}

impl Writer {
    pub fn new(registry: Arc<Registry>) -> Self {
        let (ring, consumer) = RingBuffer::new(CAPACITY);
        let log = Arc::new(Log {
            counts: Sparse::new(),
            recursive: Sparse::new(),
            driver_ns: Counter::default(),
            unread: Mutex::new(consumer),
            tentative: Mutex::default(),
        });
        let mut logs = registry.logs.lock();
        logs.push(log.clone());
        registry.log_count.store(logs.len(), Ordering::Release);
        drop(logs);
        Self {
            registry,
            log,
            ring,
            written: 0,
        }
    }

    #[inline]
    pub fn counts(&self, row: RowId) -> &Counts {
        self.log.counts.get_or_default(row.index())
    }

    /// The same, unless they would have to be allocated.
    #[inline]
    pub fn existing_counts(&self, row: RowId) -> Option<&Counts> {
        self.log.counts(row)
    }

    pub fn count_recursive(&self, row: RowId) {
        self.log.recursive.get_or_default(row.index()).add(1);
    }

    pub fn add_driver_time(&self, ns: u64) {
        self.log.driver_ns.add(ns);
    }

    #[inline(always)]
    pub fn push(&mut self, sample: HostSample) {
        // It is never full: see `empty`.
        let _ = self.ring.push(sample);
        self.written = self.written.wrapping_add(1);
        if self.written.is_multiple_of(EMPTY_EVERY) {
            self.empty();
        }
    }

    /// Waits for a report to finish with this ring only if the ring could fill before the next time.
    #[inline(never)]
    fn empty(&mut self) {
        let must = self.ring.slots() < EMPTY_EVERY;
        let unread = &self.log.unread;
        keeping_errno(|| {
            if let Some(mut unread) = unread.try_lock().or_else(|| must.then(|| unread.lock())) {
                read_ring(&mut unread, &self.registry);
            }
        });
    }

    /// Adds a sample that [`Writer::withdraw`] can take back until a report or another such sample comes.
    pub fn push_tentative(&mut self, sample: HostSample) {
        let earlier = self.log.tentative.lock().replace(sample);
        earlier.into_iter().for_each(|sample| self.push(sample));
    }

    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub fn withdraw(&self) {
        let sample = self.log.tentative.lock().take();
        sample.inspect(|sample| self.registry.add(&sample.call, Outcome::Withdrawn));
    }
}

fn read_ring(ring: &mut Consumer<HostSample>, registry: &Registry) {
    let Ok(chunk) = ring.read_chunk(ring.slots()) else {
        return;
    };
    for samples in <[_; 2]>::from(chunk.as_slices()) {
        for run in samples.chunk_by(HostSample::is_like) {
            registry.with_stats(run[0].call.row, |stats| stats.add_run(run));
        }
    }
    chunk.commit_all();
}

impl Log {
    /// Moves all the samples to their rows.
    pub fn read(&self, registry: &Registry) {
        if let Some(mut unread) = lock_unless_stuck(&self.unread) {
            read_ring(&mut unread, registry);
            if let Some(sample) = lock_unless_stuck(&self.tentative).and_then(|mut it| it.take()) {
                registry.add(&sample.call, Outcome::Timed(sample.measured()));
            }
        }
    }

    #[inline]
    pub fn counts(&self, row: RowId) -> Option<&Counts> {
        self.counts.get(row.index())
    }

    pub fn recursive_calls(&self, row: RowId) -> u64 {
        self.recursive.get(row.index()).map_or(0, Counter::get)
    }

    pub fn driver_ns(&self) -> u64 {
        self.driver_ns.get()
    }
}
