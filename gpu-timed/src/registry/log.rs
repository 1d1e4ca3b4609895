//! One thread's counts, and its host samples on their way to their rows. They go in batches, so that
//! threads which call one function seldom meet at its row.

use std::sync::Arc;

use parking_lot::Mutex;

use super::counts::{CountPage, CountTable, Counter};
use super::{HostSample, Registry, RowId};
use crate::base::clock::Tick;
use crate::base::state::lock_unless_stuck;

const BATCH: usize = 128;

#[derive(Default)]
struct Samples {
    samples: Vec<HostSample>,
    /// How many of them are in use.
    len: usize,
}

#[derive(Default)]
pub(super) struct Log {
    pub counts: CountTable,
    /// Host time spent in drivers: as measured, and as estimated where it cannot be.
    driver_ticks: Counter,
    driver_ns: Counter,
    /// A report holds this only to swap it for `being_read`.
    unread: Mutex<Samples>,
    being_read: Mutex<Samples>,
}

/// The writing end of a log.
pub(crate) struct Writer {
    pub registry: Arc<Registry>,
    log: Arc<Log>,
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
    pub fn add_driver_time(&self, ticks: u64, estimate_ns: u16) {
        let log = &*self.log;
        log.driver_ticks.add(ticks as i64);
        log.driver_ns.add(estimate_ns.into());
    }

    /// `fill` is given an earlier sample to overwrite.
    #[inline(always)]
    pub fn push(&self, fill: impl FnOnce(&mut HostSample)) {
        let unread = &mut *self.log.unread.lock();
        while unread.len >= unread.samples.len() {
            unread.empty(&self.registry);
        }
        fill(&mut unread.samples[unread.len]);
        unread.len += 1;
    }

    /// Takes back the last sample, unless a report has it.
    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub fn withdraw(&self) {
        let unread = &mut *self.log.unread.lock();
        if let Some(last) = unread.len.checked_sub(1) {
            let row = unread.samples[last].sample.row;
            self.counts(row).calls(row, true).add(-1);
            unread.len = last;
        }
    }
}

impl Samples {
    /// Adds the samples to their rows, and leaves room for new ones.
    #[inline(never)]
    fn empty(&mut self, registry: &Registry) {
        // Calls of one function in a loop take its lock once.
        let (mut row, mut held) = (RowId::NONE, None);
        for host in &self.samples[..std::mem::take(&mut self.len)] {
            if host.sample.row != row {
                drop(held);
                row = host.sample.row;
                held = registry.tree.stats(row);
            }
            let Some(stats) = &mut held else { continue };
            match host.sample.is_plain() {
                true => stats.add_timed::<true>(&host.sample, &host.measured()),
                false => stats.add(&host.sample, &Ok(host.measured())),
            }
        }
        drop(held);
        self.samples.resize(BATCH, HostSample::default());
    }
}

impl Log {
    pub fn driver_time_ns(&self) -> u64 {
        Tick::ticks_to_ns(self.driver_ticks.get() as u64) + self.driver_ns.get() as u64
    }

    /// Moves all the samples to their rows.
    pub fn read(&self, registry: &Registry) -> Option<()> {
        let mut samples = lock_unless_stuck(&self.being_read)?;
        // So that the thread gets room, and need not allocate.
        samples.empty(registry);
        std::mem::swap(&mut *samples, &mut *lock_unless_stuck(&self.unread)?);
        samples.empty(registry);
        Some(())
    }
}
