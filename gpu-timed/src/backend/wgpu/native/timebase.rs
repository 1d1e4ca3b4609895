//! Turns a device's timestamps into nanoseconds, and places them on the host's clock.
//!
//! wgpu cannot read the two clocks together. But no work starts before it has been recorded, so
//! each span gives an earliest moment for the device's clock, and the latest of these is the best.

use crate::base::clock::Tick;

/// No oscillator is further off than this, so an old estimate loses this share of its age.
const MAX_DRIFT: f64 = 1e-3;
/// Vulkan's counters have from this many bits to 64. wgpu does not say how many.
const FEWEST_BITS: u32 = 36;

pub(super) struct Timebase {
    /// Nanoseconds per tick.
    period: f64,
    /// A position, and a host time at or before the moment that the device was there.
    anchor: Option<(i64, Tick)>,
    /// The timestamp that was last given a position, and its ticks from the first.
    latest: Option<(u64, i64)>,
}

/// Ticks from one timestamp to another, which is negative if that one is earlier. If one is just
/// below a power of two and the other just above zero, the counter has wrapped between them.
#[inline]
fn ticks(from: u64, to: u64) -> i64 {
    let plain = to.wrapping_sub(from).cast_signed();
    // A wrap makes the plain difference nearly the counter's whole range.
    if (0..1 << (FEWEST_BITS - 1)).contains(&plain) {
        return plain;
    }
    let unused_bits = (from | to).leading_zeros().min(64 - FEWEST_BITS);
    let wrapped = (plain << unused_bits) >> unused_bits;
    let is_near = wrapped.unsigned_abs() < u64::MAX >> unused_bits >> 6;
    if is_near { wrapped } else { plain }
}

impl Timebase {
    pub fn new(period: f32) -> Self {
        Self {
            period: period.into(),
            anchor: None,
            latest: None,
        }
    }

    /// Nanoseconds from one timestamp to another, which is negative if that one is earlier.
    pub fn between(&self, start: u64, end: u64) -> f64 {
        ticks(start, end) as f64 * self.period
    }

    /// Nanoseconds to `timestamp` from the first one that this was asked about.
    pub fn position(&mut self, timestamp: u64) -> i64 {
        let from_first = |(latest, at): (u64, i64)| at.wrapping_add(ticks(latest, timestamp));
        let at = self.latest.map_or(0, from_first);
        self.latest = Some((timestamp, at));
        (at as f64 * self.period) as i64
    }

    /// Learns that the device was at `position` no earlier than `recorded`.
    pub fn observe(&mut self, position: i64, recorded: Tick) {
        let is_better = self.anchor.is_none_or(|(_, anchor)| {
            let doubt = signed(anchor, recorded).abs() * MAX_DRIFT;
            self.after(recorded, position) <= doubt
        });
        if is_better {
            self.anchor = Some((position, recorded));
        }
    }

    /// Nanoseconds on the host's clock from `moment` to when the device was at `position`.
    pub fn after(&self, moment: Tick, position: i64) -> f64 {
        self.anchor.map_or(0.0, |(anchor, at)| {
            position.saturating_sub(anchor) as f64 - signed(at, moment)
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
