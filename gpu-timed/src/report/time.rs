//! The statistics of a row's calls on one clock.

use serde::{Deserialize, Serialize};

/// Statistics of a row's calls on one clock, in nanoseconds.
///
/// The first call is in `total_ns`. Once there is a second, the mean, spread, extremes and
/// percentiles leave it out, since it holds JIT compilation and module loading.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Time {
    /// All calls together.
    pub total_ns: u64,
    /// `total_ns` less the callees on the same stream.
    pub self_ns: u64,
    /// The first timed call.
    pub first_ns: u64,
    /// The mean.
    pub mean_ns: u64,
    /// The population standard deviation.
    pub stddev_ns: u64,
    /// The shortest call.
    pub min_ns: u64,
    /// The median, within 1%.
    pub p50_ns: u64,
    /// The 90th percentile, within 1%.
    pub p90_ns: u64,
    /// The 99th percentile, within 1%.
    pub p99_ns: u64,
    /// The longest call.
    pub max_ns: u64,
    /// The totals are scaled up from the calls that were timed.
    pub estimated: bool,
    /// `(nanoseconds, weight)` of every call but the first, ascending, one pair per occupied
    /// bucket. A sampled call weighs the inverse of its chance. Empty after a single call.
    pub(crate) histogram: Vec<(u64, u64)>,
}

impl Time {
    /// Derives the percentiles from the histogram and the extremes.
    pub(crate) fn set_percentiles(&mut self) {
        let weight: u128 = self.histogram.iter().map(|&(_, n)| u128::from(n)).sum();
        [self.p50_ns, self.p90_ns, self.p99_ns] = [50, 90, 99].map(|percent| {
            let rank = (weight * percent).div_ceil(100);
            let mut seen = 0;
            let bucket = self.histogram.iter().find(|&&(_, n)| {
                seen += u128::from(n);
                seen >= rank
            });
            let ns = bucket.map_or(self.first_ns, |&(ns, _)| ns);
            ns.max(self.min_ns).min(self.max_ns)
        });
    }
}
