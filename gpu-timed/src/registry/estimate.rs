//! A row's totals from the calls that were timed.
//!
//! A call that was sure to be timed stands for itself. The others, timed or not, are given the
//! weighted mean of the samples, so the exact count of calls keeps the estimate steady.

use super::{Call, Measured};

/// Standard errors in a margin. A normal distribution would make that 99%, which leaves room for
/// the skew of real workloads.
const STANDARD_ERRORS: f64 = 2.6;

/// The sums of some calls, each counted by its weight.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub calls: u64,
    pub ns: u128,
    pub host_ns: u128,
    pub work: [f64; 3],
}

impl Sums {
    #[inline]
    pub fn add(&mut self, call: &Call, measured: &Measured, weight: u32) {
        self.calls += u64::from(weight);
        self.ns += u128::from(measured.ns) * u128::from(weight);
        self.host_ns += u128::from(measured.host_ns.unwrap_or(0)) * u128::from(weight);
        self.add_work(call, weight);
    }

    #[inline]
    pub fn add_work(&mut self, call: &Call, weight: u32) {
        for (sum, amount) in self.work.iter_mut().zip(call.work.0) {
            // An amount that was not given is NaN, which `max` passes over.
            *sum += amount.max(0.0) * f64::from(weight);
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            ns: self.ns + other.ns,
            host_ns: self.host_ns + other.host_ns,
            work: [0, 1, 2].map(|kind| self.work[kind] + other.work[kind]),
        }
    }

    /// The sums of `calls` calls that are like these on average, or nothing if these are none.
    fn scaled_to(self, calls: u64) -> Self {
        if self.calls == 0 {
            return Self::default();
        }
        let (from, to) = (u128::from(self.calls), u128::from(calls));
        let scale = |sum: u128| sum / from * to + sum % from * to / from;
        Self {
            calls,
            ns: scale(self.ns),
            host_ns: scale(self.host_ns),
            work: self
                .work
                .map(|sum| sum * (calls as f64 / self.calls as f64)),
        }
    }
}

/// Every timed call but the first.
#[derive(Clone, Default)]
pub(super) struct Estimator {
    certain: Sums,
    outliers: Sums,
    sampled: Sums,
    samples: u64,
    /// Over the samples, the sums of w(w - 1) times 1, the time and its square.
    moments: [f64; 3],
    /// For each call that a backlog kept from being timed, the mean call as it was known then.
    backlog: Sums,
}

impl Estimator {
    #[inline]
    pub fn add(&mut self, call: &Call, measured: &Measured) {
        match call.weight {
            _ if call.is_outlier => self.outliers.add(call, measured, 1),
            1 => self.certain.add(call, measured, 1),
            weight => {
                self.sampled.add(call, measured, weight);
                self.samples += 1;
                let (factor, ns) = (
                    f64::from(weight) * f64::from(weight - 1),
                    measured.ns as f64,
                );
                let terms = [factor, factor * ns, factor * ns * ns];
                self.moments = [0, 1, 2].map(|power| self.moments[power] + terms[power]);
            }
        }
    }

    pub fn add_certain(&mut self, sums: Sums) {
        self.certain = self.certain.plus(sums);
    }

    pub fn add_backlog(&mut self, weight: u32) {
        self.backlog = self.backlog.plus(self.typical().scaled_to(weight.into()));
    }

    /// The calls that those with no time are taken to be like.
    fn typical(&self) -> Sums {
        if self.samples > 0 {
            self.sampled
        } else {
            self.certain
        }
    }

    /// The best estimate for the timed calls and `left_out` more.
    pub fn total(&self, left_out: u64) -> Sums {
        (self.certain.plus(self.outliers)).plus(self.typical().scaled_to(self.samples + left_out))
    }

    /// A rougher estimate, which never falls.
    pub fn running(&self) -> Sums {
        (self.certain.plus(self.outliers)).plus(self.sampled.plus(self.backlog))
    }

    /// How far the true time may be from that of [`Estimator::total`]. `stddev_ns` and `longest_ns`
    /// describe the timed calls.
    pub fn margin_ns(&self, skipped: u64, backlog: u64, stddev_ns: u64, longest_ns: u64) -> u64 {
        let (samples, weight) = (self.samples as f64, self.sampled.calls as f64);
        if self.samples + self.certain.calls < 2 || self.samples == 1 {
            // Nothing is known of the spread.
            return (skipped + backlog).saturating_mul(longest_ns);
        }
        if self.samples == 0 {
            return (skipped + backlog).saturating_mul(stddev_ns);
        }
        let mean = self.sampled.ns as f64 / weight;
        let [ones, times, squares] = self.moments;
        let variance = (squares - 2.0 * mean * times + mean * mean * ones).max(0.0);
        let error = variance.sqrt() * (samples + skipped as f64) / weight;
        // Few samples also say little about their own spread.
        let margin = STANDARD_ERRORS * (1.0 + 4.0 / (samples - 1.0)) * error;
        // A backlog is no random draw, so its errors need not cancel.
        (margin as u64).saturating_add(backlog.saturating_mul(stddev_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::Tick;
    use crate::registry::{RowId, Work};

    /// Whether the margin holds the truth for 20,000 calls of which one in `period` is timed.
    fn margin_holds(seed: u64, period: u32, length: fn(&mut fastrand::Rng) -> u64) -> bool {
        let (mut random, mut estimator) = (fastrand::Rng::with_seed(seed), Estimator::default());
        let call = Call {
            row: RowId::NONE,
            within: RowId::NONE,
            caller_reports: false,
            is_outlier: false,
            parts: 1,
            serial: 0,
            weight: period,
            began: Tick::ZERO,
            work: Work::NONE,
        };
        let (mut truth, mut skipped) = (0, 0);
        for _ in 0..20_000 {
            let ns = length(&mut random);
            truth += u128::from(ns);
            match random.u32(..period) {
                0 => estimator.add(
                    &call,
                    &Measured {
                        ns,
                        ..Measured::default()
                    },
                ),
                _ => skipped += 1,
            }
        }
        estimator.total(skipped).ns.abs_diff(truth) <= estimator.margin_ns(skipped, 0, 0, 0).into()
    }

    #[test]
    fn the_margin_holds_the_truth_in_nine_of_ten_skewed_workloads() {
        let bursts: fn(&mut fastrand::Rng) -> u64 = |random| {
            if random.u32(..50) == 0 {
                10_000_000
            } else {
                20_000
            }
        };
        let long_tail: fn(&mut fastrand::Rng) -> u64 =
            |random| (20_000.0 / (1.0 - random.f64()).powf(0.4)) as u64;
        for (period, length) in [(10, bursts), (50, bursts), (50, long_tail)] {
            let held = (0..100)
                .filter(|&seed| margin_holds(seed, period, length))
                .count();
            println!("one call in {period}: {held} of 100");
            assert!(held >= 90, "{held} of 100 with one call in {period}");
        }
    }
}
