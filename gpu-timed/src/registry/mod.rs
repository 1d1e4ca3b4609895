//! The call tree and its statistics, from one `reset` to the next.
//!
//! No lock here is held for long, and none covers more than one row or one thread's [`Log`]. So
//! making a report, which takes them one after another, never holds up a timed call.

mod estimate;
mod log;
mod notes;
mod sample;
mod series;
pub(crate) mod site;
mod stats;
mod summary;
mod timeline;
mod tree;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use crate::base::clock::Tick;
use crate::base::state::lock_unless_stuck;
use crate::base::table::Sparse;
use crate::report::{Note, NoteKind};
use log::Log;
pub(crate) use log::{Counter, Counts, Writer};
use parking_lot::Mutex;
pub(crate) use sample::{Call, HostSample, Measured, Outcome, Work};
use stats::Stats;
pub(crate) use summary::Circumstances;
pub(crate) use timeline::{HostSlice, Thread};
pub(crate) use tree::{LabelId, PathId, RowId, RowKey, Step};

/// More notes than this from outside the rows would only repeat each other.
const MAX_NOTES: usize = 256;

static CURRENT: LazyLock<Mutex<Arc<Registry>>> =
    LazyLock::new(|| Mutex::new(Arc::new(Registry::new(0))));

/// Aligned so that the `Arc`'s count, which calls in flight change, shares no cache line with the
/// tree, which every call reads.
#[repr(align(128))]
pub(crate) struct Registry {
    pub tree: tree::Tree,
    pub timeline: timeline::Recent,
    /// How many resets came before.
    pub resets: u32,
    /// The first timed call, or the reset.
    began: OnceLock<Tick>,
    rows: Sparse<Row>,
    logs: Mutex<Vec<Arc<Log>>>,
    log_count: AtomicUsize,
    notes: Mutex<BTreeSet<Note>>,
}

#[derive(Default)]
struct Row {
    stats: Mutex<Stats>,
    /// The mean call's time plus one, or zero if none is known, for readers that take no lock.
    mean_ns: AtomicU64,
    /// The exit report has given up on the lock, and need not wait for it again.
    is_stuck: AtomicBool,
}

/// The registry that calls go into now.
pub(crate) fn current() -> Arc<Registry> {
    CURRENT.lock().clone()
}

/// The same for a report, which at exit must not wait for good.
pub(crate) fn current_for_report() -> Option<Arc<Registry>> {
    Some(lock_unless_stuck(&CURRENT)?.clone())
}

/// Starts again with no rows and no labels. Calls that are still open keep the old registry, which
/// nobody reads, until they end.
pub(crate) fn reset() {
    let mut fresh = Registry::new(0);
    fresh.began = Tick::now().into();
    let mut current = CURRENT.lock();
    fresh.resets = current.resets.wrapping_add(1);
    // Guessing the stream does not start again, so the note on its end still holds.
    let mut notes = std::mem::take(&mut *current.notes.lock());
    notes.retain(|note| note.is(NoteKind::AssumedStream));
    fresh.notes = notes.into();
    let old = std::mem::replace(&mut *current, Arc::new(fresh));
    drop(current);
    // An idle thread may keep the old tree for long, but need not keep the rest.
    old.tree
        .row_ids()
        .for_each(|row| drop(old.with_stats(row, std::mem::take)));
    old.timeline.clear();
    old.logs.lock().clear();
}

impl Registry {
    fn new(resets: u32) -> Self {
        Self {
            tree: tree::Tree::new(),
            timeline: timeline::Recent::default(),
            resets,
            began: OnceLock::new(),
            rows: Sparse::new(),
            logs: Mutex::default(),
            log_count: AtomicUsize::new(0),
            notes: Mutex::default(),
        }
    }

    /// Starts the wall time, unless it is running.
    pub fn begin(&self) {
        self.began.get_or_init(Tick::now);
    }

    #[inline]
    fn with_stats<R>(&self, row: RowId, work: impl FnOnce(&mut Stats) -> R) -> Option<R> {
        let row = self.rows.get_or_default(row.index());
        if row.is_stuck.load(Ordering::Relaxed) {
            return None;
        }
        let Some(mut stats) = lock_unless_stuck(&row.stats) else {
            row.is_stuck.store(true, Ordering::Relaxed);
            return None;
        };
        let result = work(&mut stats);
        let mean = stats.mean_ns().map_or(0, |ns| ns.saturating_add(1));
        row.mean_ns.store(mean, Ordering::Relaxed);
        Some(result)
    }

    /// Adds the outcome of a call that its thread has counted.
    pub fn add(&self, call: &Call, outcome: Outcome) {
        self.with_stats(call.row, |stats| stats.add(call, outcome));
    }

    /// Adds callees' time that is now known to lie within calls of `row` that count in its total.
    pub fn add_callee_time(&self, row: RowId, weighted_ns: u64) {
        self.with_stats(row, |stats| stats.callees_ns += u128::from(weighted_ns));
    }

    /// Takes back the count of a call that sampling left out, since it was no call after all.
    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub fn withdraw_skipped(&self, row: RowId) {
        self.with_stats(row, |stats| stats.withdrawn_skips += 1);
    }

    pub fn mean_ns(&self, row: RowId) -> Option<u64> {
        let row = self.rows.get(row.index())?;
        row.mean_ns.load(Ordering::Relaxed).checked_sub(1)
    }

    /// Tells the user something that belongs to no row's count. The same note appears once.
    #[cold]
    pub fn add_note(&self, note: Note) {
        let mut notes = self.notes.lock();
        if notes.len() < MAX_NOTES {
            notes.insert(note);
        }
    }

    pub fn remove_note(&self, note: &Note) {
        self.notes.lock().remove(note);
    }
}
