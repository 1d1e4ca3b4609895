//! One thread's counts, and its host samples on their way to their rows. They go in batches, so that
//! threads which call one function seldom meet at its row.

use std::sync::Arc;

use parking_lot::Mutex;

use super::counts::{CountPage, CountTable, Counter};
use super::{Measured, Registry, RowId, Sample};
use crate::base::state::lock_unless_stuck;

const BATCH: usize = 128;

/// Each with the times that [`Measured::on_host`] takes.
type Samples = Vec<(Sample, [u64; 3])>;

#[derive(Default)]
pub(super) struct Log {
    pub counts: CountTable,
    /// Host time spent in drivers.
    pub driver_ns: Counter,
    /// A report holds this only to swap it for `being_read`.
    unread: Mutex<Samples>,
    being_read: Mutex<Samples>,
}

/// The writing end of a log.
pub(crate) struct Writer {
    pub registry: Arc<Registry>,
    log: Arc<Log>,
}

impl Default for Writer {
    fn default() -> Self {
        Self::new(super::current())
    }
}

impl Writer {
    pub fn new(registry: Arc<Registry>) -> Self {
        let log = Arc::<Log>::default();
        registry.logs.push(log.clone());
        Self { registry, log }
    }

    /// The page that has `row`.
    pub fn counts(&self, row: RowId) -> &Arc<CountPage> {
        self.log.counts.page(row)
    }

    #[inline]
    pub fn add_driver_time(&self, ns: u64) {
        self.log.driver_ns.add(ns as i64);
    }

    #[inline(always)]
    pub fn push(&self, sample: &Sample, times: [u64; 3]) {
        let unread = &mut *self.log.unread.lock();
        while unread.len() == unread.capacity() {
            empty(unread, &self.registry);
        }
        unread.push((*sample, times));
    }

    /// Takes back the last sample, unless a report has it.
    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub fn withdraw(&self) {
        if let Some((Sample { row, .. }, _)) = self.log.unread.lock().pop() {
            self.counts(row).calls(row, true).add(-1);
        }
    }
}

/// Adds the samples to their rows, and leaves room for new ones.
#[inline(never)]
fn empty(samples: &mut Samples, registry: &Registry) {
    // Calls of one function in a loop take its lock once.
    let (mut row, mut held) = (RowId::NONE, None);
    for (sample, times) in samples.iter() {
        if sample.row != row {
            drop(held);
            (row, held) = (sample.row, registry.tree.stats(sample.row));
        }
        let Some(stats) = &mut held else { continue };
        match sample.is_plain() {
            true => stats.add_timed::<true>(sample, &Measured::on_host(*times)),
            false => stats.add(sample, &Ok(Measured::on_host(*times))),
        }
    }
    drop(held);
    samples.clear();
    samples.reserve_exact(BATCH);
}

impl Log {
    /// Moves all the samples to their rows.
    pub fn read(&self, registry: &Registry) -> Option<()> {
        let mut samples = lock_unless_stuck(&self.being_read)?;
        // So that the thread gets room, and need not allocate.
        empty(&mut samples, registry);
        std::mem::swap(&mut *samples, &mut *lock_unless_stuck(&self.unread)?);
        empty(&mut samples, registry);
        Some(())
    }
}
