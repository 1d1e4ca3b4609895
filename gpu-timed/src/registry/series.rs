//! The distribution of one row's times on one clock.

use hdrhistogram::Histogram;

use crate::report::Time;

/// Buckets at most 0.8% wide.
const SIGNIFICANT_DIGITS: u8 = 2;
const LONGEST_KEPT: usize = 15;

/// Every call but the first, each counted by its weight.
#[derive(Clone, Default)]
pub(super) struct Series {
    weight: u64,
    sum: u128,
    /// Squares are summed about the earliest value, which keeps a small spread of long times exact.
    origin: u64,
    squares: f64,
    min: u64,
    max: u64,
    histogram: Option<Box<Histogram<u64>>>,
    /// The longest times and their weights, which are not in the histogram. It grows by 1 KiB with
    /// each doubling of its range, so one call that was preempted would multiply its size.
    longest: Vec<(u64, u64)>,
    longest_in_histogram: u64,
}

#[inline]
fn record(histogram: &mut Histogram<u64>, (ns, weight): (u64, u64)) {
    if histogram.record_n(ns, weight).is_err() {
        histogram.saturating_record_n(ns, weight);
    }
}

impl Series {
    pub fn add(&mut self, ns: u64, weight: u32) {
        let weight = u64::from(weight);
        if self.weight == 0 {
            (self.origin, self.min) = (ns, ns);
            self.histogram = Histogram::new(SIGNIFICANT_DIGITS).ok().map(Box::new);
            self.longest.reserve_exact(LONGEST_KEPT + 1);
        }
        (self.min, self.max) = (self.min.min(ns), self.max.max(ns));
        self.weight += weight;
        self.sum += u128::from(ns) * u128::from(weight);
        self.squares += (ns.wrapping_sub(self.origin) as i64 as f64).powi(2) * weight as f64;
        let time = match ns > self.longest_in_histogram {
            true => self.keep_among_longest((ns, weight)),
            false => Some((ns, weight)),
        };
        if let (Some(histogram), Some(time)) = (&mut self.histogram, time) {
            record(histogram, time);
        }
    }

    /// Gives the time that no longer is among them, if any.
    #[cold]
    fn keep_among_longest(&mut self, time: (u64, u64)) -> Option<(u64, u64)> {
        let at = self.longest.partition_point(|kept| *kept > time);
        self.longest.insert(at, time);
        let displaced = (self.longest.len() > LONGEST_KEPT).then(|| self.longest.pop())??;
        self.longest_in_histogram = displaced.0;
        Some(displaced)
    }

    pub fn mean(&self) -> Option<u64> {
        self.sum
            .checked_div(self.weight.into())
            .map(|mean| mean as u64)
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
        if let Some(mut histogram) = self.histogram.clone() {
            (self.longest.iter()).for_each(|&time| record(&mut histogram, time));
            let weight = self.weight as f64;
            let offset =
                (self.sum as i128 - i128::from(self.weight) * i128::from(self.origin)) as f64;
            let variance = (self.squares - offset * offset / weight) / weight;
            time.stddev_ns = variance.sqrt().round() as u64;
            (time.min_ns, time.max_ns) = (self.min, self.max);
            let middle = |top| histogram.median_equivalent(top);
            time.histogram = (histogram.iter_recorded())
                .map(|bucket| (middle(bucket.value_iterated_to()), bucket.count_at_value()))
                .collect();
        }
        time.set_percentiles();
        time
    }
}
