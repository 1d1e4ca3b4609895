//! Gives spans their positions on one clock, where the driver tells only the time between two events.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Bound, Context, OwnedEvent};
use crate::backend::{Handle, Marks};

/// The driver's times are `f32`, and are good to a few nanoseconds only up to about this length.
const NEAR_NS: f64 = 1e8;

/// A recent event of the stream, and its position. The driver is never called under the lock.
#[derive(Default)]
pub(super) struct Landmark(Mutex<Option<(Arc<OwnedEvent>, i64)>>);

impl Landmark {
    /// The start of a finished span that took `ns`. If the landmark is far from the span, the
    /// span's end event is taken out of `marks` to be the new one.
    #[cold]
    pub fn start_of(
        &self,
        owner: &Arc<dyn Context>,
        context: &Bound<'_>,
        marks: &mut Marks,
        ns: f64,
    ) -> Option<i64> {
        if let Some((_, reached)) = context.queued_and_reached(marks.start) {
            return reached.try_into().ok();
        }
        let take_end = |marks: &mut Marks| {
            let handle = std::mem::replace(&mut marks.end, Handle::NULL);
            let context = owner.clone();
            Arc::new(OwnedEvent { context, handle })
        };
        let (landmark, position) =
            (self.0.lock().get_or_insert_with(|| (take_end(marks), 0))).clone();
        let mut end = position;
        if marks.end != Handle::NULL {
            let distance = context.elapsed(landmark.handle, marks.end).ok()?;
            end = position.saturating_add(distance.round() as i64);
            if distance > NEAR_NS {
                let replaced = self.0.lock().replace((take_end(marks), end));
                drop(replaced);
            }
        }
        Some(end.saturating_sub(ns.round() as i64))
    }
}
