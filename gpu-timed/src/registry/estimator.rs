//! A row's totals from the calls that were timed.
//!
//! Every timed call counts for what was measured. Each of the others is taken to be like the mean
//! sample, so the exact count of calls keeps the estimate steady.

use super::Measured;
use super::series::Series;
use crate::report::{Draw, Running};

/// A row's times but the first: on its own clock, and on the host. Other times come in such pairs too.
#[derive(Clone, Default)]
pub(super) struct Estimator {
    pub time: Series,
    pub host: Series,
    draw: Draw,
    /// The calls with no chance to be timed that the running sums have a guess for.
    guessed: u64,
    outliers: u64,
    outliers_ns: [u128; 2],
}

impl Estimator {
    #[inline(always)]
    pub fn add(&mut self, weight: u32, is_outlier: bool, times: &Measured) {
        self.time.add(times.ns, weight);
        if let Some(ns) = times.host_ns {
            self.host.add(ns, weight);
        }
        if weight > 1 || is_outlier {
            self.add_unusual(weight, is_outlier, times.pair(), times.floor_ns);
        }
    }

    #[inline(never)]
    fn add_unusual(&mut self, weight: u32, is_outlier: bool, times: [u64; 2], floor_ns: u32) {
        let [ns, host_ns] = times;
        if is_outlier {
            self.outliers += 1;
            self.outliers_ns[0] += u128::from(ns);
            self.outliers_ns[1] += u128::from(host_ns);
        } else {
            // A call that is left out has no marks.
            (self.draw).add(weight, [ns.saturating_sub(floor_ns.into()), host_ns]);
        }
    }

    /// Adds a call that a backlog left out with no chance to be timed.
    pub fn add_blind(&mut self, weight: u32) {
        let mean = self.mean_ns();
        self.guessed += mean.map_or(0, |_| weight.into());
        let weighted = |ns: f64| (ns * f64::from(weight)) as u64;
        self.draw.add_blind(mean.unwrap_or_default().map(weighted));
    }

    fn sums_ns(&self) -> [u128; 2] {
        [self.time.measured.ns, self.host.measured.ns]
    }

    /// What a call with no time is taken to last. Before there is a sample, that is what the certain
    /// calls took, but for outliers.
    fn mean_ns(&self) -> Option<[f64; 2]> {
        let usual = self.time.measured.count - self.outliers;
        let mean =
            |clock: usize| (self.sums_ns()[clock] - self.outliers_ns[clock]) as f64 / usual as f64;
        self.draw
            .mean_ns()
            .or_else(|| (usual > 0).then(|| [0, 1].map(mean)))
    }

    fn measured_ns(&self, first: &Measured) -> [u64; 2] {
        let sum = |clock: usize| self.sums_ns()[clock] + u128::from(first.pair()[clock]);
        [0, 1].map(|clock| u64::try_from(sum(clock)).unwrap_or(u64::MAX))
    }

    /// The best estimate for the timed calls and `left_out` more.
    pub fn total_ns(&self, first: &Measured, left_out: f64) -> [u64; 2] {
        let rest = (self.mean_ns().unwrap_or_default()).map(|ns| (ns * left_out).round() as u64);
        [0, 1].map(|clock| self.measured_ns(first)[clock].saturating_add(rest[clock]))
    }

    /// A rougher estimate, which never falls. It has no work yet.
    pub fn running(&self, first: &Measured) -> Running {
        let mut draw = self.draw;
        if !draw.is_empty() {
            draw.stddev_ns = self.time.measured_stddev_ns();
        }
        let [time_ns, host_ns] = draw.running_ns(self.measured_ns(first));
        Running {
            calls: 1 + self.time.measured.count + self.guessed + draw.others(),
            time_ns,
            host_ns: Some(host_ns),
            draw,
            ..Running::default()
        }
    }
}
