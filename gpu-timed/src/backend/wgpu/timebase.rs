//! Turns a device's timestamps into nanoseconds, and places them on the host's clock.
//!
//! wgpu cannot read the two clocks together. But no work starts before it has been recorded, so
//! each span gives an earliest moment for the device's clock, and the latest of these is the best.

use crate::base::clock::Tick;

/// No oscillator is further off than this, so an old estimate loses this share of its age.
const MAX_DRIFT: f64 = 1e-3;

pub(super) struct Timebase {
    /// Nanoseconds per timestamp.
    period: f64,
    /// A timestamp, and a host time at or before the moment that it was taken.
    anchor: Option<(u64, Tick)>,
    /// The timestamp from which positions are counted.
    origin: Option<u64>,
}

impl Timebase {
    pub fn new(period: f32) -> Self {
        Self {
            period: period.into(),
            anchor: None,
            origin: None,
        }
    }

    /// Nanoseconds from one timestamp to another, which is negative if that one is earlier.
    pub fn between(&self, start: u64, end: u64) -> f64 {
        end.wrapping_sub(start).cast_signed() as f64 * self.period
    }

    /// Nanoseconds to `timestamp` from the first one that this was asked about.
    pub fn position(&mut self, timestamp: u64) -> i64 {
        let origin = *self.origin.get_or_insert(timestamp);
        self.between(origin, timestamp).round() as i64
    }

    /// Learns that `timestamp` was taken no earlier than `recorded`.
    pub fn observe(&mut self, timestamp: u64, recorded: Tick) {
        let is_better = self.anchor.is_none_or(|(_, anchor)| {
            let doubt = signed(anchor, recorded).abs() * MAX_DRIFT;
            self.after(recorded, timestamp) <= doubt
        });
        if is_better {
            self.anchor = Some((timestamp, recorded));
        }
    }

    /// Nanoseconds on the host's clock from `moment` to `timestamp`.
    pub fn after(&self, moment: Tick, timestamp: u64) -> f64 {
        self.anchor.map_or(0.0, |(anchor, at)| {
            self.between(anchor, timestamp) - signed(at, moment)
        })
    }
}

fn signed(start: Tick, end: Tick) -> f64 {
    if end >= start {
        end.since(start) as f64
    } else {
        -(start.since(end) as f64)
    }
}
