//! Places an event on the host's clock, for the timeline.
//!
//! An *anchor* is a CUDA or HIP event on a stream with no work, which the host watches until it
//! happens, so that its time is known on both clocks. Streams share hardware queues, so it may be
//! stuck behind another stream's kernel; then the host gives up on it. Anchors are renewed often,
//! since an elapsed time is an `f32` and clocks drift.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Bound, Context, EventFlags, OwnedEvent};
use crate::backend::Handle;
use crate::base::clock::{MILLISECOND, Tick};

const LIFETIME: u64 = 100 * MILLISECOND;
/// How long the host watches an anchor. One that takes longer is waiting behind a kernel.
const PATIENCE_NS: u64 = 200_000;
/// How long after such an anchor the next is tried, which holds their cost to 1% of a thread.
const PAUSE: u64 = 100 * PATIENCE_NS;
/// An anchor whose time is less certain than this was interrupted, and is worth another try.
const PROMPT_NS: u64 = 20_000;
const TRIES: usize = 3;
/// No oscillator is further off than this; more means that a clock jumped.
const MAX_DRIFT: f64 = 1e-3;

pub(super) struct Anchor {
    event: OwnedEvent,
    at: Tick,
    /// How far off `at` may be, in nanoseconds.
    doubt: u64,
}

/// A stream's newest anchor. The driver is never called under the lock.
#[derive(Default)]
pub(super) struct Anchors(Mutex<Newest>);

#[derive(Clone, Default)]
struct Newest {
    anchor: Option<Arc<Anchor>>,
    /// A later one that was given up on, and when.
    stuck: Option<(Arc<OwnedEvent>, Tick)>,
}

/// The rate of a device's clock, from the anchors seen so far.
#[derive(Clone, Default)]
pub(super) struct Drift {
    latest: Option<Arc<Anchor>>,
    host_ns: f64,
    device_ns: f64,
    /// The most doubt in any of the anchors.
    doubt: u64,
}

/// Matches the clocks by events that know when they were queued. That is some time after their call
/// began, so the recent call with the least such lag is the best guide.
#[derive(Clone, Default)]
pub(super) struct Lag {
    /// When that call began on the host, and when its event was queued on the device.
    promptest: Option<(Tick, u64)>,
}

impl Lag {
    /// Nanoseconds on the host's clock from `began` to `event`.
    pub fn delay(&mut self, context: &Bound<'_>, began: Tick, event: Handle) -> Option<u64> {
        let (queued, reached) = context.queued_and_reached(event)?;
        Some(
            reached
                .checked_sub(queued)?
                .saturating_add(self.of(began, queued)),
        )
    }

    fn of(&mut self, began: Tick, queued: u64) -> u64 {
        let (best_began, best_queued) = self.promptest.unwrap_or((began, queued));
        let on_host = began.since(best_began) as f64 - best_began.since(began) as f64;
        let on_device = queued.wrapping_sub(best_queued).cast_signed() as f64;
        let lag = on_device - on_host - on_host.abs() * MAX_DRIFT;
        if lag <= 0.0 {
            self.promptest = Some((began, queued));
        }
        lag as u64
    }
}

impl Anchors {
    /// The newest good anchor, after an attempt to replace a stale one. There is none on a backend
    /// that needs none. `is_last_chance` skips the pause after an anchor that was stuck.
    #[cold]
    pub fn renewed(
        &self,
        owner: &Arc<dyn Context>,
        context: &mut Bound<'_>,
        is_last_chance: bool,
    ) -> Option<Arc<Anchor>> {
        let (now, Newest { mut anchor, stuck }) = (Tick::now(), self.0.lock().clone());
        let is_paused = stuck.as_ref().is_some_and(|&(_, at)| now.since(at) < PAUSE);
        if anchor.as_ref().is_some_and(|it| it.is_fresh(now)) || is_paused && !is_last_chance {
            return anchor;
        }
        context.relax();
        let stream = context.idle_stream()?;
        // More events behind a stuck one would fill the stream's queue, and then block.
        let mut stuck = stuck
            .map(|(event, _)| event)
            .filter(|event| context.is_complete(event.handle) == Ok(false));
        let mut least_doubt = u64::MAX;
        for _ in 0..TRIES {
            if stuck.is_some() || least_doubt <= PROMPT_NS {
                break;
            }
            let before = Tick::now();
            let Ok(handle) = context.record(stream, None, EventFlags::MEASURING) else {
                break;
            };
            let event = OwnedEvent {
                context: owner.clone(),
                handle,
            };
            match watch(context, handle, before) {
                Some((at, doubt)) if doubt < least_doubt => {
                    (anchor, least_doubt) = (Some(Arc::new(Anchor { event, at, doubt })), doubt);
                }
                Some(_) => {}
                None => stuck = Some(Arc::new(event)),
            }
        }
        let newest = Newest {
            anchor: anchor.clone(),
            stuck: stuck.map(|event| (event, now)),
        };
        let replaced = std::mem::replace(&mut *self.0.lock(), newest);
        drop(replaced);
        anchor
    }
}

/// When an event that was recorded just after `before` was seen to have happened, and how much
/// earlier it may really have. `None` if it does not happen promptly.
fn watch(context: &Bound<'_>, event: Handle, before: Tick) -> Option<(Tick, u64)> {
    let (recorded, mut not_yet) = (Tick::now(), before);
    loop {
        let asked = Tick::now();
        if context.is_complete(event).ok()? {
            return Some((asked, not_yet.elapsed()));
        }
        if asked.since(recorded) > PATIENCE_NS {
            return None;
        }
        not_yet = asked;
    }
}

impl Anchor {
    pub fn is_fresh(&self, now: Tick) -> bool {
        now.since(self.at) < LIFETIME
    }
}

impl Drift {
    /// Nanoseconds on the host's clock from `began` to `event`, on either side of `anchor`.
    pub fn delay(
        &mut self,
        context: &Bound<'_>,
        anchor: &Arc<Anchor>,
        began: Tick,
        event: Handle,
    ) -> Option<u64> {
        self.learn(context, anchor);
        // A difference that the anchors' own error explains would grow with the wait in the queue.
        let rate = if (self.host_ns - self.device_ns).abs() > self.doubt as f64 {
            self.host_ns / self.device_ns
        } else {
            1.0
        };
        let after_anchor = context.elapsed(anchor.event.handle, event).ok()? * rate;
        let delay = after_anchor + anchor.at.since(began) as f64 - began.since(anchor.at) as f64;
        delay.is_finite().then_some(delay as u64)
    }

    fn learn(&mut self, context: &Bound<'_>, anchor: &Arc<Anchor>) {
        if self
            .latest
            .as_ref()
            .is_some_and(|latest| latest.at >= anchor.at)
        {
            return;
        }
        let Some(previous) = self.latest.replace(anchor.clone()) else {
            return;
        };
        let host_ns = anchor.at.since(previous.at) as f64;
        if let Ok(device_ns) = context.elapsed(previous.event.handle, anchor.event.handle)
            && (device_ns / host_ns - 1.0).abs() < MAX_DRIFT
        {
            self.host_ns += host_ns;
            self.device_ns += device_ns;
            self.doubt = self.doubt.max(previous.doubt).max(anchor.doubt);
        }
    }
}
