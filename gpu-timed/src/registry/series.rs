//! The distribution of one row's times on one clock.

use super::histogram::Histogram;
use crate::report::Time;

/// Moments over some times, each of which may count several times.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    pub count: u64,
    pub ns: u128,
    /// Of the distances from the series' first time, which keeps the variance precise.
    squares: f64,
}

/// Every call but the first.
#[derive(Clone, Default)]
pub(super) struct Series {
    /// Each time counted once.
    pub measured: Moments,
    /// Each time counted for the other calls that it stands for.
    others: Moments,
    origin: u64,
    min: u64,
    max: u64,
    histogram: Histogram,
}

impl Moments {
    #[inline(always)]
    fn add(&mut self, ns: u64, origin: u64, count: u32) {
        self.count += u64::from(count);
        self.ns += u128::from(ns) * u128::from(count);
        self.squares += (ns.wrapping_sub(origin) as i64 as f64).powi(2) * f64::from(count);
    }

    fn stddev_ns(&self, origin: u64) -> u64 {
        let count = self.count as f64;
        let offset = (self.ns as i128 - i128::from(self.count) * i128::from(origin)) as f64;
        let variance = (self.squares - offset * offset / count) / count;
        variance.sqrt().round() as u64
    }
}

impl Series {
    #[inline(always)]
    pub fn add(&mut self, ns: u64, weight: u32) {
        // Before the first time, every one but zero is outside the range, and zero needs no origin.
        if ns < self.min || ns > self.max || weight > 1 {
            self.add_unusual(ns, weight);
        }
        self.histogram.add(ns, weight);
        self.measured.add(ns, self.origin, 1);
    }

    #[cold]
    fn add_unusual(&mut self, ns: u64, weight: u32) {
        if self.measured.count == 0 {
            (self.origin, self.min) = (ns, ns);
        }
        (self.min, self.max) = (self.min.min(ns), self.max.max(ns));
        self.others.add(ns, self.origin, weight - 1);
    }

    fn weighted(&self) -> Moments {
        Moments {
            count: self.measured.count + self.others.count,
            ns: self.measured.ns + self.others.ns,
            squares: self.measured.squares + self.others.squares,
        }
    }

    pub fn mean(&self) -> Option<u64> {
        let Moments { count, ns, .. } = self.weighted();
        ns.checked_div(count.into()).map(|mean| mean as u64)
    }

    /// With each time counted once.
    pub fn measured_stddev_ns(&self) -> u64 {
        self.measured.stddev_ns(self.origin)
    }

    /// The statistics of a first call and of this series, but for the totals.
    pub fn time(&self, first_ns: u64) -> Time {
        let mut time = Time {
            first_ns,
            mean_ns: self.mean().unwrap_or(first_ns),
            min_ns: first_ns,
            max_ns: first_ns,
            ..Time::default()
        };
        if self.measured.count > 0 {
            time.stddev_ns = self.weighted().stddev_ns(self.origin);
            (time.min_ns, time.max_ns) = (self.min, self.max);
            time.histogram = self.histogram.buckets().collect();
        }
        time.set_percentiles();
        time
    }
}
