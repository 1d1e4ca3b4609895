//! One thread's counts, and its host samples on their way to their rows.

use std::sync::Arc;

use parking_lot::Mutex;
use rtrb::{Consumer, Producer, RingBuffer};

use super::counts::{CountTable, Counter};
use super::{HostSample, Registry};
use crate::base::state::lock_unless_stuck;
use crate::base::thread::keeping_errno;

const CAPACITY: usize = 512;
/// A thread empties its ring well before it must, so that it can leave that to a report that is at it.
const EMPTY_EVERY: usize = 128;

pub(super) struct Log {
    pub counts: CountTable,
    /// Host time spent in drivers.
    pub driver_ns: Counter,
    unread: Mutex<Consumer<HostSample>>,
    /// A sample that its thread may still take back.
    tentative: Mutex<Option<HostSample>>,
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
            counts: CountTable::new(),
            driver_ns: Counter::default(),
            unread: Mutex::new(consumer),
            tentative: Mutex::default(),
        });
        registry.logs.push(log.clone());
        Self {
            registry,
            log,
            ring,
            written: 0,
        }
    }

    #[inline]
    pub fn counts(&self) -> &CountTable {
        &self.log.counts
    }

    #[inline]
    pub fn add_driver_time(&self, ns: u64) {
        self.log.driver_ns.add(ns as i64);
    }

    #[inline]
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
        if let Some(host) = self.log.tentative.lock().take() {
            self.counts().of(host.sample.row).started.add(-1);
        }
    }
}

fn read_ring(ring: &mut Consumer<HostSample>, registry: &Registry) {
    let Ok(chunk) = ring.read_chunk(ring.slots()) else {
        return;
    };
    for samples in <[_; 2]>::from(chunk.as_slices()) {
        add(samples, registry);
    }
    chunk.commit_all();
}

fn add(samples: &[HostSample], registry: &Registry) {
    for run in samples.chunk_by(|a, b| a.sample.row == b.sample.row) {
        registry.tree.with_stats(run[0].sample.row, |stats| {
            (run.iter()).for_each(|host| stats.add_timed(&host.sample, &host.measured()));
        });
    }
}

impl Log {
    /// Moves all the samples to their rows.
    pub fn read(&self, registry: &Registry) {
        if let Some(mut unread) = lock_unless_stuck(&self.unread) {
            read_ring(&mut unread, registry);
            let tentative = lock_unless_stuck(&self.tentative).and_then(|mut it| it.take());
            add(tentative.as_slice(), registry);
        }
    }
}
