//! The host's clock: the cycle counter where it is steady, the system's clock elsewhere.

use once_cell::sync::Lazy;
#[cfg(not(miri))]
use quanta::Clock;

static CLOCK: Lazy<Clock> = Lazy::new(Clock::new);

/// Miri cannot ask the processor about its counter, as `quanta` does.
#[cfg(miri)]
struct Clock(std::time::Instant);

#[cfg(miri)]
impl Clock {
    fn new() -> Self {
        Self(std::time::Instant::now())
    }

    fn raw(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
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

    #[inline]
    pub fn now() -> Self {
        Self(CLOCK.raw())
    }

    /// Nanoseconds from `earlier` to this reading, or zero if it is not earlier.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        CLOCK.delta_as_nanos(earlier.0, self.0)
    }

    pub fn elapsed(self) -> u64 {
        Self::now().since(self)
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
    11.0 * reading_cost()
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
