//! Finds what a span on the queue holds.
//!
//! An encoder may be recorded long before the call that submits it, or on another thread, so the
//! call tree does not tell. The spans' positions do.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::caps::MAX_IN_FLIGHT;

/// The latest spans that lie inside no other, by their starts.
#[derive(Default)]
pub(super) struct Outermost(VecDeque<Range<i64>>);

impl Outermost {
    /// Adds a span after those inside it, and gives their nanoseconds.
    pub fn add(&mut self, span: Range<i64>) -> u64 {
        let first = self.0.partition_point(|it| it.start < span.start);
        let inside = self.0.range(first..).take_while(|it| it.end <= span.end);
        let last = first + inside.count();
        let held_ns = self
            .0
            .drain(first..last)
            .map(|it| it.end.abs_diff(it.start))
            .sum();
        self.0.insert(first, span);
        if self.0.len() > MAX_IN_FLIGHT {
            self.0.pop_front();
        }
        held_ns
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
