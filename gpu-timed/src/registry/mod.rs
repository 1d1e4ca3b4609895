//! The call tree and its statistics, from one `reset` to the next.
//!
//! No lock that a report takes covers more than one row or one thread's [`Log`]. It takes them one
//! after another, so it never holds up a timed call for long.

mod counts;
mod estimator;
mod guess;
mod histogram;
mod kernel_rows;
mod kernels;
mod log;
mod notes;
mod sample;
mod self_time;
mod series;
pub(crate) mod site;
mod stats;
mod summary;
mod timeline;
mod tree;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;

use crate::base::clock::Tick;
use crate::base::state::lock_unless_stuck;
use crate::report::{Note, NoteKind};
pub(crate) use counts::CountPage;
pub(crate) use guess::shows_work;
pub(crate) use kernels::{CapturedIn, Launcher};
use log::Log;
pub(crate) use log::Writer;
pub(crate) use sample::{Measured, Outcome, Sample, Work};
pub(crate) use summary::Circumstances;
pub(crate) use timeline::{HostSlice, NamedThread};
pub(crate) use tree::{CallTree, LabelId, Path, PathId, Place, RowId, RowKey, RowKind, Step};

/// More notes than this from outside the rows would only repeat each other.
const MAX_NOTES: usize = 256;

static CURRENT: LazyLock<Mutex<Arc<Registry>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub(crate) struct Registry {
    pub tree: CallTree,
    pub timeline: timeline::Slices,
    kernels: kernels::KernelTimes,
    /// The first timed call, or the reset.
    began: OnceLock<Tick>,
    logs: boxcar::Vec<Arc<Log>>,
    notes: Mutex<BTreeSet<Note>>,
}

/// The registry that calls go into now.
pub(crate) fn current() -> Arc<Registry> {
    CURRENT.lock().clone()
}

/// The same for a report, which at exit must not wait for good.
pub(crate) fn current_for_report() -> Option<Arc<Registry>> {
    Some(lock_unless_stuck(&CURRENT)?.clone())
}

/// Starts again with no rows, labels or names.
pub(crate) fn reset() {
    let mut current = CURRENT.lock();
    let resets = current.tree.resets.wrapping_add(1);
    // Guessing the stream does not start again, so the note on its end still holds.
    let mut notes = std::mem::take(&mut *current.notes.lock());
    notes.retain(|note| note.is(NoteKind::AssumedStream));
    let mut fresh = Registry::default();
    (fresh.tree.resets, fresh.notes) = (resets, notes.into());
    fresh.begin();
    let old = std::mem::replace(&mut *current, Arc::new(fresh));
    drop(current);
    // A thread keeps the old registry until its next call, so free what it does not need.
    for (row, _) in old.tree.rows() {
        let stats = old.tree.stats(row).map(|mut it| std::mem::take(&mut *it));
        drop(stats);
    }
    old.timeline.clear();
    old.kernels.clear();
}

impl Registry {
    /// Starts the wall time, unless it is running.
    pub fn begin(&self) {
        self.began.get_or_init(Tick::now);
    }

    /// Adds the outcome of a call that its thread has counted.
    pub fn add(&self, sample: &Sample, outcome: &Outcome) {
        if let Some(mut stats) = self.tree.stats(sample.row) {
            stats.add(sample, outcome);
        }
    }

    /// The same for a [plain](Sample::is_plain) sample that has a time.
    #[inline(always)]
    pub fn add_plain(&self, sample: &Sample, measured: &Measured) {
        if let Some(mut stats) = self.tree.stats(sample.row) {
            stats.add_timed::<true>(sample, measured);
        }
    }

    /// Adds callees' time that became known after their caller's was added.
    pub fn add_callee_time(&self, row: RowId, weighted_ns: u64) {
        if let Some(mut stats) = self.tree.stats(row) {
            stats.nesting.callees_ns = stats.nesting.callees_ns.saturating_add(weighted_ns);
        }
    }

    /// Adds what a call has shown of its guessed stream, and says whether the guess holds so far.
    pub fn judge_guess(&self, row: RowId, shows_work: bool) -> bool {
        self.tree.stats(row).is_some_and(|mut stats| {
            stats.evidence.add(shows_work);
            stats.evidence.holds()
        })
    }

    pub fn is_guess_refuted(&self, row: RowId) -> bool {
        (self.tree.stats(row)).is_some_and(|stats| stats.evidence.is_refuted())
    }

    pub fn mean_ns(&self, row: RowId) -> Option<u64> {
        self.tree.stats(row)?.mean_ns()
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
