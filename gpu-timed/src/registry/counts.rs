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

/// A call is counted when it begins, so that none can be lost.
#[derive(Default)]
pub(crate) struct Counts {
    /// Calls that have an outcome, or will.
    pub started: Counter,
    /// Calls that sampling left out.
    pub skipped: Counter,
}

/// What few rows have.
#[derive(Default)]
struct RareCounts {
    recursive: Counter,
    /// The bits of the summed work of the calls that are in no sample.
    work: [AtomicU64; 3],
    work_given: AtomicU8,
}

struct Page {
    counts: [Counts; PAGE],
    rare: OnceLock<Box<[RareCounts; PAGE]>>,
}

pub(crate) struct CountTable(Box<[OnceLock<Arc<Page>>]>);

/// One row's counts, summed over all threads.
#[derive(Default)]
pub(super) struct Totals {
    pub started: u64,
    pub skipped: u64,
    pub recursive: u64,
    pub work: Work,
}

/// One row of a [`CountTable`].
pub(crate) struct RowCounts {
    page: Arc<Page>,
    index: u8,
}

impl Page {
    #[inline(always)]
    fn rare(&self, index: usize) -> &RareCounts {
        let new = || Box::new(std::array::from_fn(|_| RareCounts::default()));
        &self.rare.get_or_init(new)[index % PAGE]
    }

    #[inline(always)]
    fn add_work(&self, index: usize, work: &Work) {
        let rare = self.rare(index);
        for (sum, amount) in rare.work.iter().zip(work.amounts) {
            sum.store(
                (f64::from_bits(sum.load(Relaxed)) + amount).to_bits(),
                Relaxed,
            );
        }
        (rare.work_given).store(rare.work_given.load(Relaxed) | work.given, Relaxed);
    }
}

impl RowCounts {
    #[inline(always)]
    pub fn get(&self) -> &Counts {
        &self.page.counts[usize::from(self.index) % PAGE]
    }

    #[inline(always)]
    pub fn add_work(&self, work: &Work) {
        self.page.add_work(self.index.into(), work);
    }
}

impl CountTable {
    pub(super) fn new() -> Self {
        Self(
            (0..ROW_IDS.div_ceil(PAGE))
                .map(|_| OnceLock::new())
                .collect(),
        )
    }

    #[inline]
    fn page(&self, row: RowId) -> &Arc<Page> {
        self.0[row.index() / PAGE].get_or_init(|| {
            Arc::new(Page {
                counts: std::array::from_fn(|_| Counts::default()),
                rare: OnceLock::new(),
            })
        })
    }

    #[inline]
    pub fn of(&self, row: RowId) -> &Counts {
        &self.page(row).counts[row.index() % PAGE]
    }

    /// The same for a caller that keeps it.
    pub fn row(&self, row: RowId) -> RowCounts {
        RowCounts {
            page: self.page(row).clone(),
            index: row.index() as u8,
        }
    }

    pub fn recursive(&self, row: RowId) -> &Counter {
        &self.page(row).rare(row.index()).recursive
    }

    /// Adds the work of a call that is in no sample.
    pub fn add_work(&self, row: RowId, work: &Work) {
        self.page(row).add_work(row.index(), work);
    }

    pub(super) fn sum<'a>(tables: impl Iterator<Item = &'a Self>, row: RowId) -> Totals {
        let (mut started, mut skipped, mut recursive, mut work) = (0, 0, 0, Work::NONE);
        for page in tables.filter_map(|table| table.0[row.index() / PAGE].get()) {
            started += page.counts[row.index() % PAGE].started.get();
            skipped += page.counts[row.index() % PAGE].skipped.get();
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
