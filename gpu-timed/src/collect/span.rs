//! A span that has begun and has not ended.

use std::sync::Arc;

use super::queue::{Callers, Pending};
use super::{Entry, Lane, Link, SpanId, lanes};
use crate::backend::{Fault, Handle, usable};
use crate::base::clock::Tick;

/// Dropping it gives up its place in the lane, with no time.
#[derive(Default)]
pub(crate) struct Span {
    /// `None` until it begins, and once it has ended.
    pub(super) open: Option<(Arc<Lane>, Box<Pending>)>,
    pub id: SpanId,
    /// The inverse of the chance that a crowded stream gave it.
    pub weight: u32,
}

impl Span {
    #[inline(always)]
    pub(super) fn lane(&self) -> Option<&Arc<Lane>> {
        Some(&self.open.as_ref()?.0)
    }

    /// A span that is not open, and only tells callees which one they are inside.
    pub fn only_id(&self) -> Self {
        Self {
            open: None,
            ..*self
        }
    }

    /// For a backend whose marks only the caller can write.
    pub fn start_mark(&self) -> Option<Handle> {
        Some(self.open.as_ref()?.1.marks.start)
    }

    /// An async call stops running until its next poll.
    pub fn suspend(&mut self) {
        if let Some((lane, span)) = &mut self.open {
            span.entry.has_overlapped |= lane.queue.lock().stop(self.id);
        }
    }

    /// An async call runs again, under `callers`.
    pub fn resume(&self, callers: Callers<'_>) {
        if let Some(lane) = self.lane() {
            lane.queue.lock().run(self.id, SpanId::NONE, callers);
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
        let Some((lane, mut span)) = self.open.take() else {
            return;
        };
        let Pending { marks, entry, .. } = &mut *span;
        let marked = lane.spans.end(marks, ask_if_started);
        // After the mark, so that a sibling that begins now cannot lie across it.
        marks.wants_position = link.as_mut().is_some_and(Link::leave) || is_outlasted;
        fill(entry);
        if marks.ended_elsewhere != Tick::ZERO {
            let marked_at = std::mem::take(&mut marks.ended_elsewhere);
            entry.extras().marked_at.get_or_insert(marked_at);
        }
        std::mem::swap(&mut entry.link, link);
        let Err(fault) = marked else {
            return lane.enqueue(self.id, span);
        };
        lane.fail_span(self.id, span, fault.into());
        if let Fault::Lost(_) = fault {
            lanes::lose(&lane, fault);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((lane, mut span)) = self.open.take().filter(|_| usable().is_ok()) {
            lane.spans.cancel(&mut span.marks);
            lane.queue.lock().forget(self.id, span);
        }
    }
}
