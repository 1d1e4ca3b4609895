//! The time of one call's callees on its stream, which is what its self time leaves out.
//!
//! It counts only once the call itself has a time, and either may be read first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Destination, Span};
use crate::base::caps::MAX_IN_FLIGHT;
use crate::base::clock::Tick;
use crate::registry::{Registry, RowId};

/// In [`Callees::ns`]: the call counts in its row's total.
const SETTLED: u64 = 1 << 63;

#[derive(Default)]
pub(crate) struct Callees {
    ns: AtomicU64,
    /// Used only once the call has been made a `Parent`.
    parallel: Mutex<Parallel>,
}

/// Callees on several threads can overlap, so their own times must not be added up. One stretch of
/// time covers them instead, from when the first begins until none is running.
#[derive(Default)]
struct Parallel {
    running: usize,
    cover: Option<Cover>,
    caller_has_ended: bool,
}

enum Cover {
    Host(Tick),
    Device(Span),
}

impl Callees {
    /// Adds the weighted time of a callee of a call in `row`.
    pub fn add(&self, ns: u64, registry: &Registry, row: RowId) {
        let add = |sum: u64| (sum < SETTLED).then(|| sum.saturating_add(ns).min(SETTLED - 1));
        if self
            .ns
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .is_err()
        {
            registry.add_callee_time(row, ns);
        }
    }

    /// Gives the time so far, now that the call counts. What comes later goes straight to its row.
    pub fn settle(&self) -> u64 {
        self.ns.swap(SETTLED, Ordering::Relaxed) & !SETTLED
    }

    /// Begins a callee that may overlap others. `begin_span` is `None` on the host's clock. False
    /// if the caller has ended, so that the callee is no part of its time.
    pub fn join(&self, begin_span: Option<impl FnOnce() -> Option<Span>>) -> bool {
        let mut parallel = self.parallel.lock();
        if parallel.caller_has_ended {
            return false;
        }
        parallel.running += 1;
        if parallel.running == 1 {
            // Under the lock, so that no other callee's start comes before the cover's.
            parallel.cover = match begin_span {
                None => Some(Cover::Host(Tick::now())),
                Some(begin) => begin().map(Cover::Device),
            };
        }
        true
    }

    /// Ends a callee that has joined. `may_mark` is false if its stream may be gone.
    pub fn leave(self: &Arc<Self>, registry: &Arc<Registry>, row: RowId, may_mark: bool) {
        let mut parallel = self.parallel.lock();
        parallel.running -= 1;
        if parallel.running == 0 {
            self.end_cover(parallel.cover.take(), registry, row, may_mark);
        }
    }

    fn end_cover(
        self: &Arc<Self>,
        cover: Option<Cover>,
        registry: &Arc<Registry>,
        row: RowId,
        may_mark: bool,
    ) {
        match cover {
            Some(Cover::Host(began)) => self.add(began.elapsed(), registry, row),
            Some(Cover::Device(span)) if may_mark => {
                span.end(
                    Destination::Callees(registry.clone(), row, self.clone()),
                    false,
                );
            }
            _ => {}
        }
    }

    /// The caller returns. Callees that are still running count up to here.
    pub fn end_caller(self: &Arc<Self>, registry: &Arc<Registry>, row: RowId) {
        let mut parallel = self.parallel.lock();
        parallel.caller_has_ended = true;
        // A callee cannot leave while this lock is held, and so keeps the stream alive.
        self.end_cover(parallel.cover.take(), registry, row, true);
    }

    pub fn caller_has_ended(&self) -> bool {
        self.parallel.lock().caller_has_ended
    }
}

/// A thread's [`Callees`], oldest first, which it uses again so that a warm call does not allocate.
#[derive(Default)]
pub(crate) struct Spares(VecDeque<Arc<Callees>>);

impl Spares {
    pub fn take(&mut self) -> Arc<Callees> {
        // One that is still in use goes to the back, so that a long call holds up no other.
        for _ in 0..2.min(self.0.len()) {
            self.0.rotate_left(1);
            if let Some(last) = self.0.back_mut()
                && let Some(unused) = Arc::get_mut(last)
            {
                *unused = Callees::default();
                return last.clone();
            }
        }
        let new = Arc::<Callees>::default();
        if self.0.len() < MAX_IN_FLIGHT {
            self.0.push_back(new.clone());
        }
        new
    }
}
