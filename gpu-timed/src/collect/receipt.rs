//! One call's own time, for whoever ended it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::lane::Lane;
use super::{Span, lanes};
use crate::backend::Effort;
use crate::base::Cause;

#[derive(Default)]
pub(crate) struct Receipt(Mutex<Parts>);

/// A call has one part for each of its streams.
#[derive(Default)]
struct Parts {
    lanes: SmallVec<[Weak<Lane>; 1]>,
    unread: usize,
    /// The longest time so far, or why a part has none.
    outcome: Option<Result<u64, Cause>>,
    /// The call is withdrawn, unless it turns out to be longer than this.
    withdrawn_up_to: Option<u64>,
}

impl Receipt {
    /// Adds a part that [`Receipt::sign`] will give the outcome of.
    pub fn expect(&self, span: Option<&Span>) {
        let mut parts = self.0.lock();
        parts.unread += 1;
        parts
            .lanes
            .extend(span.and_then(Span::lane).map(Arc::downgrade));
    }

    /// Gives a part its outcome, and says whether the call is withdrawn.
    pub fn sign(&self, time: Result<u64, Cause>) -> bool {
        let mut parts = self.0.lock();
        parts.unread -= 1;
        let earlier = parts.outcome.unwrap_or(Ok(0));
        parts.outcome = Some(earlier.and_then(|longest| Ok(longest.max(time?))));
        parts
            .withdrawn_up_to
            .is_some_and(|most| time.unwrap_or(0) <= most)
    }

    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub fn withdraw_up_to(&self, ns: u64) {
        self.0.lock().withdrawn_up_to = Some(ns);
    }

    /// The outcome, once all the parts have one. It reads their streams, and never waits.
    pub fn poll(&self) -> Option<Result<u64, Cause>> {
        let outcome = || {
            Some(self.0.lock())
                .filter(|parts| parts.unread == 0)?
                .outcome
        };
        outcome().or_else(|| {
            let lanes = self.0.lock().lanes.clone();
            for lane in lanes.iter().filter_map(Weak::upgrade) {
                lanes::read(&lane, Effort::Snapshot);
            }
            outcome()
        })
    }
}
