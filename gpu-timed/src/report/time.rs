//! The statistics of a row's calls on one clock.

use serde::{Deserialize, Serialize};

/// Statistics of a row's calls on one clock, in nanoseconds.
///
/// The first call is in `total_ns`. Once there is a second, the mean, spread, extremes and
/// percentiles leave it out, since it holds JIT compilation and module loading.
///
/// ```
/// use std::time::Duration;
///
/// let stream = gpu_timed::mock::Clock::new().stream(0);
/// for nanos in [900, 100, 100] {
///     let _step = gpu_timed::scope!("step", stream = &stream);
///     stream.launch(Duration::from_nanos(nanos));
/// }
/// let time = gpu_timed::report().rows[0].time.clone().unwrap();
/// assert_eq!((time.total_ns, time.first_ns, time.max_ns), (1100, 900, 100));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Time {
    /// All calls together.
    pub total_ns: u64,
    /// `total_ns` less the callees on the same stream.
    #[serde(default)]
    pub self_ns: u64,
    /// The first timed call. Zero in an [interval](super::Report::since) that began after it.
    #[serde(default)]
    pub first_ns: u64,
    /// In a sum of rows, where `first_ns` is the slowest of their first calls: all of them together.
    /// `Some(0)` in an interval that holds no first call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_sum_ns: Option<u64>,
    /// The mean.
    #[serde(default)]
    pub mean_ns: u64,
    /// The population standard deviation.
    #[serde(default)]
    pub stddev_ns: u64,
    /// The shortest call.
    #[serde(default)]
    pub min_ns: u64,
    /// The median, within 1%.
    #[serde(default)]
    pub p50_ns: u64,
    /// The 90th percentile, within 1%.
    #[serde(default)]
    pub p90_ns: u64,
    /// The 99th percentile, within 1%.
    #[serde(default)]
    pub p99_ns: u64,
    /// The longest call.
    #[serde(default)]
    pub max_ns: u64,
    /// The totals are scaled up from the calls that were timed.
    ///
    /// Calls that were sure to be timed stand for themselves. The rest are given the mean of the
    /// samples, in which each weighs the inverse of its chance. A call that is left out has no events,
    /// so the time of an empty pair is taken off that mean. Where samples were captured or failed, the
    /// calls that they stand for stay out of the total too.
    #[serde(default)]
    pub estimated: bool,
    /// If `total_ns` is an estimate, how far the true total is likely to be from it at most.
    ///
    /// It is 2.6 standard errors. It is `None` with fewer than 100 timed calls, unless it shows the
    /// estimate to be rough, and where a backlog left calls no chance to be timed.
    #[serde(default)]
    pub margin_ns: Option<u64>,
    /// `self_ns` rests on an estimate: this row's total, or a callee's.
    #[serde(default)]
    pub self_estimated: bool,
    /// `(nanoseconds, weight)` of every call but the first, ascending, one pair per occupied
    /// bucket. A sampled call weighs the inverse of its chance. Empty after a single call.
    #[serde(default)]
    pub(crate) histogram: Vec<(u64, u64)>,
}

impl Time {
    /// `first_ns`, or `None` in an interval that began after the first call.
    pub(crate) fn first(&self) -> Option<u64> {
        (self.first_sum_ns != Some(0)).then_some(self.first_ns)
    }

    /// The part of `total_ns` that first calls took, and in which `Row::first_work` was done. A
    /// rate that leaves out the first call must subtract this, since a sum of rows has several.
    pub(crate) fn first_calls_ns(&self) -> u64 {
        self.first_sum_ns.unwrap_or(self.first_ns)
    }

    /// Derives the percentiles from the histogram and the extremes.
    pub(crate) fn set_percentiles(&mut self) {
        [self.p50_ns, self.p90_ns, self.p99_ns] =
            [500, 900, 990].map(|permille| self.quantile(permille));
    }

    /// The time that `permille` thousandths of the calls do not exceed.
    pub(crate) fn quantile(&self, permille: u32) -> u64 {
        let rank = (self.weight() * u128::from(permille)).div_ceil(1000);
        let mut seen = 0;
        let bucket = self.histogram.iter().find(|&&(_, n)| {
            seen += u128::from(n);
            seen >= rank
        });
        let ns = bucket.map_or(self.first_ns, |&(ns, _)| ns);
        ns.max(self.min_ns).min(self.max_ns)
    }

    /// How many calls the histogram stands for.
    pub(crate) fn weight(&self) -> u128 {
        self.histogram.iter().map(|&(_, n)| u128::from(n)).sum()
    }

    /// The time of the calls in the histogram, within its resolution. It never falls.
    pub(crate) fn histogram_sum_ns(&self) -> f64 {
        let times = self
            .histogram
            .iter()
            .map(|&(ns, n)| u128::from(ns) * u128::from(n));
        times.fold(0, u128::saturating_add) as f64
    }

    /// False for a file that gave only the total, whose other fields then read as zero.
    pub(crate) fn has_statistics(&self) -> bool {
        self.total_ns == 0 || self.first_ns > 0 || self.max_ns > 0
    }
}
