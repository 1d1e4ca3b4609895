//! What the backends that have events share: one trait for their drivers, and spans made of pairs
//! of events.

mod anchor;
mod flags;
mod pairs;
mod position;

use std::sync::Arc;

use super::{DeviceInfo, Fault, Handle, usable};
pub use flags::EventFlags;
pub(crate) use pairs::Pairs;

/// What a driver allows of its events.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// A finished event can be recorded again.
    pub reuses_finished: bool,
    /// So can one that is still pending.
    pub reuses_pending: bool,
    /// A stream can wait for an event of another context.
    pub waits_across_contexts: bool,
    /// Work on one stream always runs in the order in which it was queued.
    pub runs_in_order: bool,
    /// The events are simulated: their handles mean nothing to a driver, and all devices of the
    /// context share one clock.
    pub is_simulated: bool,
    /// The driver may keep an event on the host, and so stamp it late, until it is asked about.
    pub holds_commands: bool,
}

/// What [`Context::enter`] changed on this thread.
#[derive(Default)]
pub(crate) struct Saved {
    /// What was current, if it was replaced.
    pub previous: Option<i32>,
    pub capture_mode: Option<i32>,
    pub had_error: bool,
}

/// The owner of events, kept alive by this value. Call its methods through [`bind`] only.
pub(crate) trait Context: Send + Sync {
    fn rules(&self) -> Rules;

    /// Prepares this thread for the calls below.
    fn enter(&self) -> Result<Saved, Fault> {
        Ok(Saved::default())
    }

    /// Lets this thread make any call without breaking another thread's graph capture.
    fn relax(&self, _saved: &mut Saved) {}

    /// Puts the thread back as the program had it.
    fn leave(&self, _saved: &Saved) {}

    /// The device's model and its driver's version.
    fn describe(&self) -> DeviceInfo;

    /// Whether the stream can take a timing event now.
    fn check(&self, stream: Handle) -> Result<(), Fault>;

    /// An event that has not been recorded, where the driver has such a thing.
    fn create(&self, _flags: EventFlags) -> Result<Handle, Fault> {
        Err(Fault::Unsupported(
            "this stream's events are made by recording them",
        ))
    }

    /// Records `spare` again, or a new event. After a failure `spare` is still the caller's.
    fn record(
        &self,
        stream: Handle,
        spare: Option<Handle>,
        flags: EventFlags,
    ) -> Result<Handle, Fault>;

    /// All that a span's mark takes if there is a spare event, in one dynamic call. It needs no [`bind`].
    /// Says whether the context was current already.
    fn record_again(&self, stream: Handle, event: &mut Handle) -> Result<bool, Fault> {
        record_again(self, stream, event)
    }

    /// For a thread on which this context is not current: whether one of another device is. It needs no [`bind`].
    fn is_on_other_device(&self) -> bool {
        false
    }

    fn is_complete(&self, event: Handle) -> Result<bool, Fault>;

    /// Nanoseconds from one event to another, without waiting.
    fn elapsed(&self, start: Handle, end: Handle) -> Result<f64, Fault>;

    /// Blocks the host until the event has happened.
    fn wait(&self, event: Handle) -> Result<(), Fault>;

    /// Makes a stream of this context wait for an event, without blocking the host.
    fn make_wait(&self, stream: Handle, event: Handle) -> Result<(), Fault>;

    fn destroy(&self, event: Handle);

    /// When a finished event was queued and when it was reached, on the device's clock, where events
    /// know both.
    fn queued_and_reached(&self, _event: Handle) -> Option<(u64, u64)> {
        None
    }

    /// A stream of our own with no work on it, for backends whose events do not know when they were queued.
    fn idle_stream(&self) -> Option<Handle> {
        None
    }

    /// Whether the program has let go of the context, so that only this value keeps it.
    fn is_abandoned(&self) -> bool {
        false
    }
}

#[inline(never)]
pub(crate) fn record_again(
    context: &(impl Context + ?Sized),
    stream: Handle,
    event: &mut Handle,
) -> Result<bool, Fault> {
    usable()?;
    let saved = context.enter()?;
    let recorded = context.check(stream).and_then(|()| {
        *event = context.record(stream, Some(*event), EventFlags::MEASURING)?;
        Ok(saved.previous.is_none())
    });
    context.leave(&saved);
    recorded
}

/// A context that is ready for calls on this thread until this value drops.
pub(crate) struct Bound<'a> {
    context: &'a (dyn Context + 'static),
    saved: Saved,
}

pub(crate) fn bind(context: &Arc<dyn Context>) -> Result<Bound<'_>, Fault> {
    let mut bound = bind_to_record(context)?;
    bound.relax();
    Ok(bound)
}

/// Enough to check a stream and record a spare event. Anything else needs [`Bound::relax`].
pub(crate) fn bind_to_record(context: &Arc<dyn Context>) -> Result<Bound<'_>, Fault> {
    usable()?;
    Ok(Bound {
        saved: context.enter()?,
        context: &**context,
    })
}

impl Bound<'_> {
    pub fn was_current(&self) -> bool {
        self.saved.previous.is_none()
    }

    pub fn relax(&mut self) {
        self.context.relax(&mut self.saved);
    }
}

impl std::ops::Deref for Bound<'_> {
    type Target = dyn Context;

    fn deref(&self) -> &Self::Target {
        self.context
    }
}

impl Drop for Bound<'_> {
    fn drop(&mut self) {
        self.context.leave(&self.saved);
    }
}

/// An event outside any pool, destroyed on drop.
pub(crate) struct OwnedEvent {
    pub context: Arc<dyn Context>,
    pub handle: Handle,
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // A context that cannot be bound has taken its events with it.
        if let Ok(context) = bind(&self.context) {
            context.destroy(self.handle);
        }
    }
}
