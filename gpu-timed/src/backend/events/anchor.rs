//! Places an event on the host's clock, for the timeline.
//!
//! A CUDA or HIP event on a stream with no work happens as it is recorded, so its time is known on
//! both clocks. Such anchors are renewed often, since an elapsed time is an `f32` and clocks drift.

use std::sync::Arc;

use super::{Bound, Context, EventFlags, OwnedEvent};
use crate::backend::Handle;
use crate::base::clock::{MILLISECOND, Tick};

const LIFETIME: u64 = 100 * MILLISECOND;
/// A recording that takes longer was interrupted, and does not say when the event happened.
const PROMPT_NS: u64 = 20_000;
const TRIES: usize = 3;
/// No oscillator is further off than this; more means that a clock jumped.
const MAX_DRIFT: f64 = 1e-3;

pub(super) struct Anchor {
    event: OwnedEvent,
    at: Tick,
}

/// The rate of a device's clock, from the anchors seen so far.
#[derive(Default)]
pub(super) struct Drift {
    latest: Option<Arc<Anchor>>,
    host_ns: f64,
    device_ns: f64,
}

/// Matches the clocks by events that know when they were queued. That is some time after their call
/// began, so the recent call with the least such lag is the best guide.
#[derive(Default)]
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

impl Anchor {
    /// `None` for a backend that needs none, or if the driver fails.
    pub fn record(owner: &Arc<dyn Context>, context: &Bound<'_>) -> Option<Self> {
        let stream = context.idle_stream()?;
        let record = || {
            let before = Tick::now();
            let handle = context.record(stream, None, EventFlags::new()).ok()?;
            let (at, context) = (Tick::now(), owner.clone());
            Some((
                Self {
                    event: OwnedEvent { context, handle },
                    at,
                },
                at.since(before),
            ))
        };
        let mut best = record()?;
        for _ in 1..TRIES {
            if best.1 > PROMPT_NS {
                best = std::cmp::min_by_key(best, record()?, |attempt| attempt.1);
            }
        }
        Some(best.0)
    }

    pub fn is_fresh(&self, now: Tick) -> bool {
        now.since(self.at) < LIFETIME
    }
}

impl Drift {
    /// Nanoseconds on the host's clock from `began` to `event`, which came after `anchor`.
    pub fn delay(
        &mut self,
        context: &Bound<'_>,
        anchor: &Arc<Anchor>,
        began: Tick,
        event: Handle,
    ) -> Option<u64> {
        self.learn(context, anchor);
        let rate = if self.device_ns > 0.0 {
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
        }
    }
}
