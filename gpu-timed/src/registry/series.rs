//! The distribution of one row's times on one clock.

use hdrhistogram::Histogram;

use crate::report::Time;

/// Buckets at most 0.8% wide.
const SIGNIFICANT_DIGITS: u8 = 2;

/// Every call but the first, each counted by its weight.
#[derive(Default)]
pub(super) struct Series {
    weight: u64,
    pub sum: u128,
    /// Squares are summed about the earliest value, which keeps a small spread of long times exact.
    origin: u64,
    squares: f64,
    min: u64,
    max: u64,
    histogram: Option<Box<Histogram<u64>>>,
}

impl Series {
    /// Adds times of one weight, and gives their weighted sum.
    #[inline(always)]
    pub fn add(
        &mut self,
        times: impl IntoIterator<Item = u64, IntoIter: Clone>,
        weight: u32,
    ) -> u128 {
        let (times, weight) = (times.into_iter(), u64::from(weight));
        if self.weight == 0 {
            self.begin(times.clone().next().unwrap_or(0));
        }
        let (mut min, mut max, mut count, mut sum, mut squares) = (self.min, self.max, 0, 0, 0.0);
        for ns in times.clone() {
            (min, max, count, sum) = (min.min(ns), max.max(ns), count + 1, sum + u128::from(ns));
            squares += (ns.wrapping_sub(self.origin) as i64 as f64).powi(2);
        }
        (self.min, self.max) = (min, max);
        self.weight += count * weight;
        self.sum += sum * u128::from(weight);
        self.squares += squares * weight as f64;
        if let Some(histogram) = &mut self.histogram {
            for ns in times {
                if histogram.record_n(ns, weight).is_err() {
                    histogram.saturating_record_n(ns, weight);
                }
            }
        }
        sum * u128::from(weight)
    }

    #[cold]
    fn begin(&mut self, ns: u64) {
        (self.origin, self.min) = (ns, ns);
        self.histogram = Histogram::new(SIGNIFICANT_DIGITS).ok().map(Box::new);
    }

    pub fn mean(&self) -> Option<u64> {
        self.sum
            .checked_div(self.weight.into())
            .map(|mean| mean as u64)
    }

    /// The statistics of a first call and of `later` more, for which this series stands.
    pub fn time(&self, first_ns: u64, later: u64, estimated: bool) -> Time {
        let mut time = Time {
            total_ns: first_ns,
            first_ns,
            mean_ns: first_ns,
            min_ns: first_ns,
            max_ns: first_ns,
            estimated,
            ..Time::default()
        };
        if let Some(histogram) = &self.histogram {
            let (weight, later) = (u128::from(self.weight), u128::from(later));
            let (mean, rest) = (self.sum / weight, self.sum % weight);
            let total = u128::from(first_ns) + mean * later + rest * later / weight;
            let offset = (self.sum as i128 - (weight * u128::from(self.origin)) as i128) as f64;
            let variance = (self.squares - offset * offset / weight as f64) / weight as f64;
            time.total_ns = total.try_into().unwrap_or(u64::MAX);
            time.mean_ns = mean as u64;
            time.stddev_ns = variance.sqrt().round() as u64;
            (time.min_ns, time.max_ns) = (self.min, self.max);
            let buckets = histogram.iter_recorded();
            time.histogram = buckets
                .map(|it| {
                    (
                        histogram.median_equivalent(it.value_iterated_to()),
                        it.count_at_value(),
                    )
                })
                .collect();
        }
        time.self_ns = time.total_ns;
        time.set_percentiles();
        time
    }
}
