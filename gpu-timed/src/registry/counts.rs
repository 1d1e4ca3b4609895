//! What one thread has counted in each row. It writes without a lock, and a report can read at any time.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::tree::ROW_IDS;
use super::{RowId, Work};

const PAGE: usize = 64;

/// A number that only one thread writes. A thread may take back what another has counted, so only
/// the sum over all threads is sure not to be negative.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed) as i64
    }

    #[inline]
    pub fn add(&self, count: i64) {
        self.0.store(self.get().wrapping_add(count) as u64, Relaxed);
    }
}

/// What few rows have.
#[derive(Default)]
struct RareCounts {
    recursive: Counter,
    /// The bits of the summed work of the calls that are in no sample.
    work: [AtomicU64; 3],
    work_given: AtomicU8,
}

/// The counts of some neighbouring rows. A call is counted when it begins, so that none can be lost.
pub(crate) struct CountPage {
    /// The calls that sampling left out, and those that are timed.
    calls: [[Counter; 2]; PAGE],
    rare: OnceLock<Box<[RareCounts; PAGE]>>,
}

pub(super) struct CountTable(Box<[OnceLock<Arc<CountPage>>]>);

/// One row's counts, summed over all threads.
#[derive(Default)]
pub(super) struct Totals {
    pub started: u64,
    pub skipped: u64,
    pub recursive: u64,
    pub work: Work,
}

impl CountPage {
    /// The calls that have an outcome or will, or else those that sampling left out.
    #[inline(always)]
    pub fn calls(&self, row: RowId, is_timed: bool) -> &Counter {
        &self.calls[row.index() % PAGE][usize::from(is_timed)]
    }

    pub fn recursive(&self, row: RowId) -> &Counter {
        &self.rare(row).recursive
    }

    /// Adds the work of a call that is in no sample.
    #[inline(always)]
    pub fn add_work(&self, row: RowId, work: &Work) {
        if work.is_given() {
            let rare = self.rare(row);
            for (bits, amount) in rare.work.iter().zip(work.amounts) {
                let sum = f64::from_bits(bits.load(Relaxed)) + amount;
                bits.store(sum.to_bits(), Relaxed);
            }
            (rare.work_given).store(rare.work_given.load(Relaxed) | work.given, Relaxed);
        }
    }

    #[inline(always)]
    fn rare(&self, row: RowId) -> &RareCounts {
        let new = || Box::new(std::array::from_fn(|_| RareCounts::default()));
        &self.rare.get_or_init(new)[row.index() % PAGE]
    }
}

impl Default for CountTable {
    fn default() -> Self {
        Self(vec![OnceLock::new(); ROW_IDS.div_ceil(PAGE)].into())
    }
}

impl CountTable {
    pub fn page(&self, row: RowId) -> &Arc<CountPage> {
        self.0[row.index() / PAGE].get_or_init(|| {
            Arc::new(CountPage {
                calls: std::array::from_fn(|_| Default::default()),
                rare: OnceLock::new(),
            })
        })
    }

    pub fn sum<'a>(tables: impl Iterator<Item = &'a Self>, row: RowId) -> Totals {
        let (mut started, mut skipped, mut recursive, mut work) = (0, 0, 0, Work::default());
        for page in tables.filter_map(|table| table.0[row.index() / PAGE].get()) {
            started += page.calls(row, true).get();
            skipped += page.calls(row, false).get();
            if let Some(rare) = page.rare.get().map(|rare| &rare[row.index() % PAGE]) {
                recursive += rare.recursive.get();
                work.add(&Work {
                    amounts: (rare.work.each_ref()).map(|sum| f64::from_bits(sum.load(Relaxed))),
                    given: rare.work_given.load(Relaxed),
                });
            }
        }
        Totals {
            started: started.max(0) as u64,
            skipped: skipped.max(0) as u64,
            recursive: recursive.max(0) as u64,
            work,
        }
    }
}
