//! The host's clock: the cycle counter where it is steady, the system's clock elsewhere.

use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::sync::Lazy;
#[cfg(not(any(miri, web)))]
use quanta::Clock;

use super::Cause;

static CLOCK: Lazy<Clock> = Lazy::new(|| {
    let clock = Clock::new();
    SCALE.store(clock.delta_as_nanos(0, 1 << 32), Ordering::Relaxed);
    clock
});
/// The nanoseconds in 2^32 ticks. It is set before the first reading.
static SCALE: AtomicU64 = AtomicU64::new(0);

/// Miri cannot ask the processor about its counter, as `quanta` does. The web has no clock.
#[cfg(any(miri, web))]
struct Clock(Option<std::time::Instant>);

#[cfg(any(miri, web))]
impl Clock {
    fn new() -> Self {
        Self(cfg!(miri).then(std::time::Instant::now))
    }

    fn raw(&self) -> u64 {
        self.0.map_or(0, |start| start.elapsed().as_nanos() as u64)
    }

    fn delta_as_nanos(&self, start: u64, end: u64) -> u64 {
        end.saturating_sub(start)
    }
}

/// A reading of the clock, in its own unit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tick(u64);

pub(crate) const MILLISECOND: u64 = 1_000_000;

impl Tick {
    pub const ZERO: Self = Self(0);

    #[inline(always)]
    pub fn now() -> Self {
        Self(CLOCK.raw())
    }

    /// Nanoseconds from `earlier` to this reading, or zero if it is not earlier.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        let ticks = self.0.saturating_sub(earlier.0);
        ((u128::from(ticks) * u128::from(SCALE.load(Ordering::Relaxed))) >> 32) as u64
    }

    #[inline(always)]
    pub fn elapsed(self) -> u64 {
        Self::now().since(self)
    }

    /// This reading in nanoseconds since 1970.
    pub fn unix_ns(self) -> u64 {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        (now.as_nanos() as u64).saturating_sub(self.elapsed())
    }

    /// Accepts a driver's time for something that began no earlier than this reading only if it
    /// fits in the time since, with room for the two clocks to disagree.
    #[inline]
    pub fn plausible(self, ns: f64) -> Result<u64, Cause> {
        const ROOM: f64 = (100 * MILLISECOND) as f64;
        match ns {
            // This saves most calls a reading of the clock.
            0.0..ROOM => Ok(((ns + 0.5) as u32).into()),
            _ if ns < self.elapsed() as f64 * 1.01 + ROOM => whole_nanoseconds(ns),
            _ => Err(Cause::Impossible),
        }
    }
}

/// Refuses a time that is negative or not a number.
#[inline]
pub(crate) fn whole_nanoseconds(ns: f64) -> Result<u64, Cause> {
    match (0.0..f64::INFINITY).contains(&ns) {
        true => Ok(ns.round() as u64),
        false => Err(Cause::Impossible),
    }
}

/// An estimate of a timed call's own nanoseconds, the driver aside: two readings and as much again.
pub(crate) fn timed_call_cost() -> f64 {
    4.0 * reading_cost()
}

/// The same for a call that is only counted.
pub(crate) fn counted_call_cost() -> f64 {
    reading_cost()
}

/// What a call on a stream costs on top of either, in holding the stream and finding its row.
pub(crate) fn stream_cost() -> f64 {
    4.0 * reading_cost()
}

/// Nanoseconds that one reading takes on this machine.
pub(crate) fn reading_cost() -> f64 {
    static COST: Lazy<f64> = Lazy::new(|| {
        const READINGS: u32 = 64;
        let round = || {
            let start = Tick::now();
            for _ in 1..READINGS {
                std::hint::black_box(Tick::now());
            }
            start.elapsed()
        };
        // The fastest round is the one that nothing interrupted.
        round().min(round()).min(round()) as f64 / f64::from(READINGS)
    });
    *COST
}
