//! A span that has begun and has not ended.

use std::sync::Arc;

use super::lane::Lane;
use super::{Callers, Entry, Link, SpanId, lanes};
use crate::backend::{Fault, Handle, Marks, usable};

/// Dropping it gives up its place in the lane, with no time.
#[derive(Default)]
pub(crate) struct Span {
    /// `None` until it begins, and once it has ended.
    pub(super) open: Option<(Arc<Lane>, Box<Marks>)>,
    pub id: SpanId,
    /// The inverse of the chance that a crowded stream gave it.
    pub weight: u32,
    has_overlapped: bool,
}

impl Span {
    #[inline(always)]
    pub(super) fn lane(&self) -> Option<&Arc<Lane>> {
        Some(&self.open.as_ref()?.0)
    }

    /// A span that is not open, and only tells callees which one they are inside.
    pub fn only_id(&self) -> Self {
        let mut span = Self::default();
        span.id = self.id;
        span
    }

    /// For a backend whose marks only the caller can write.
    pub fn start_mark(&self) -> Option<Handle> {
        Some(self.open.as_ref()?.1.start)
    }

    /// An async call stops running until its next poll.
    pub fn suspend(&mut self) {
        let stop = |lane: &Arc<Lane>| lane.with_queue(|queue| queue.stop(self.id));
        self.has_overlapped |= self.lane().is_some_and(stop);
    }

    /// An async call runs again, under `callers`.
    pub fn resume(&self, callers: Callers<'_>) {
        if let Some(lane) = self.lane() {
            lane.with_queue(|queue| queue.run(self.id, SpanId::NONE, callers));
        }
    }

    /// Sets the end mark. The span's time, or the reason that it has none, will reach the entry that
    /// `fill` fills in. `is_outlasted` says that a callee of the span's call is still running.
    #[inline(always)]
    pub fn end(
        &mut self,
        link: &mut Option<Link>,
        is_outlasted: bool,
        ask_if_started: bool,
        fill: impl FnOnce(&mut Entry),
    ) {
        let Some((lane, mut marks)) = self.open.take() else {
            return;
        };
        let marked = lane.spans.end(&mut marks, ask_if_started);
        // After the mark, so that a sibling that begins now cannot lie across it.
        marks.wants_position = link.as_mut().is_some_and(Link::leave) || is_outlasted;
        let ended_elsewhere = std::mem::take(&mut marks.ended_elsewhere);
        lane.enqueue(
            self.id,
            marks,
            marked.as_ref().err(),
            #[inline(always)]
            |entry| {
                entry.marked_at = ended_elsewhere;
                fill(entry);
                std::mem::swap(&mut entry.link, link);
                entry.has_overlapped = std::mem::take(&mut self.has_overlapped);
            },
        );
        if let Err(fault @ Fault::Lost(_)) = marked {
            lanes::lose(&lane, fault);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((lane, mut marks)) = self.open.take().filter(|_| usable().is_ok()) {
            lane.spans.cancel(&mut marks);
            lane.forget(self.id, marks);
        }
    }
}
