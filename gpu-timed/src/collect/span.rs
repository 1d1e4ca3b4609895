//! A span that has begun and has not ended.

use std::sync::Arc;

use super::lane::Lane;
use super::{Entry, SpanId, lanes};
use crate::backend::{Fault, Handle, Marks, usable};

/// Dropping it gives up its place in the lane, with no time.
pub(crate) struct Span {
    /// `None` once it has ended.
    pub(super) lane: Option<Arc<Lane>>,
    marks: Marks,
    pub id: SpanId,
    /// The inverse of the chance that a crowded stream gave it.
    pub weight: u32,
    has_overlapped: bool,
}

impl Span {
    #[inline]
    pub(super) fn new(lane: Arc<Lane>, id: SpanId, marks: Marks, weight: u32) -> Self {
        Self {
            lane: Some(lane),
            marks,
            id,
            weight,
            has_overlapped: false,
        }
    }

    /// For a backend whose marks only the caller can write.
    pub fn start_mark(&self) -> Handle {
        self.marks.start
    }

    /// An async call stops running until its next poll.
    pub fn suspend(&mut self) {
        let stop = |lane: &Arc<Lane>| lane.with_queue(|queue| queue.stop(self.id));
        self.has_overlapped |= self.lane.as_ref().is_some_and(stop);
    }

    /// An async call runs again, under `callers`.
    pub fn resume(&self, callers: impl Iterator<Item = SpanId> + Clone) {
        if let Some(lane) = &self.lane {
            lane.with_queue(|queue| queue.run(self.id, callers));
        }
    }

    /// Sets the end mark. The span's time, or the reason that it has none, will reach `entry`.
    #[inline]
    pub fn end(&mut self, mut entry: Entry, ask_if_started: bool) {
        let (Some(lane), mut marks) = (self.lane.take(), std::mem::take(&mut self.marks)) else {
            return;
        };
        let marked = lane.spans.end(&mut marks, ask_if_started);
        // After the mark, so that a sibling that begins now cannot lie across it.
        marks.wants_position =
            entry.link.as_mut().is_some_and(|link| link.leave()) || entry.is_outlasted;
        entry.measured.overlapped = self.has_overlapped;
        let Err(fault) = marked else {
            return lane.enqueue(self.id, marks, entry);
        };
        lane.with_queue(|queue| queue.forget(self.id, marks));
        entry.fail(fault.into());
        if let Fault::Lost(_) = fault {
            lanes::lose(&lane, fault);
        }
    }

    #[cold]
    fn cancel(&mut self, lane: &Lane) {
        if usable().is_ok() {
            lane.spans.cancel(&mut self.marks);
            lane.with_queue(|queue| queue.forget(self.id, std::mem::take(&mut self.marks)));
        }
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(lane) = self.lane.take() {
            self.cancel(&lane);
        }
    }
}
