//! A row's totals from the calls that were timed.
//!
//! Every timed call counts for what was measured. Each of the others is taken to be like the mean
//! sample, so the exact count of calls keeps the estimate steady.

use super::{Measured, Sample};
use crate::report::{Draw, Running};

/// Times come in pairs: on the row's clock, and on the host.
#[derive(Clone, Default)]
pub(super) struct Estimator {
    measured_ns: [u64; 2],
    /// The calls that the running sums have a time for.
    calls: u64,
    draw: Draw,
    /// The timed calls that may be like others, each counted once: all but the first and outliers.
    usual: u64,
    usual_ns: [u64; 2],
    usual_squares: f64,
}

impl Estimator {
    /// Adds a call that stands for no other.
    #[inline]
    pub fn add_alone(&mut self, measured: &Measured) {
        self.calls += 1;
        self.measured_ns[0] = self.measured_ns[0].saturating_add(measured.ns);
        self.measured_ns[1] = self.measured_ns[1].saturating_add(measured.host_ns.unwrap_or(0));
    }

    #[inline]
    pub fn add(&mut self, sample: &Sample, measured: &Measured) {
        self.add_alone(measured);
        if sample.is_outlier {
            return;
        }
        // A call that is left out has no marks.
        let ns = measured.ns.saturating_sub(measured.floor_ns.into());
        let host_ns = measured.host_ns.unwrap_or(0);
        self.usual += 1;
        self.usual_ns[0] = self.usual_ns[0].saturating_add(ns);
        self.usual_ns[1] = self.usual_ns[1].saturating_add(host_ns);
        self.usual_squares += (ns as f64).powi(2);
        if sample.weight > 1 {
            self.draw.add(sample.weight, [ns, host_ns]);
        }
    }

    /// Adds a call that a backlog left out with no chance to be timed.
    pub fn add_blind(&mut self, weight: u32) {
        let mean = self.mean_ns();
        self.calls += mean.map_or(0, |_| weight.into());
        (self.draw).add_blind(
            mean.unwrap_or_default()
                .map(|ns| (ns * f64::from(weight)) as u64),
        );
    }

    /// What a call with no time is taken to last.
    fn mean_ns(&self) -> Option<[f64; 2]> {
        let usual = || self.usual_ns.map(|ns| ns as f64 / self.usual as f64);
        self.draw.mean_ns().or_else(|| (self.usual > 0).then(usual))
    }

    /// The best estimate for the timed calls and `left_out` more.
    pub fn total_ns(&self, left_out: f64) -> [u64; 2] {
        let rest = (self.mean_ns().unwrap_or_default()).map(|ns| (ns * left_out).round() as u64);
        [0, 1].map(|clock| self.measured_ns[clock].saturating_add(rest[clock]))
    }

    /// A rougher estimate, which never falls. It has no work yet.
    pub fn running(&self) -> Running {
        let [time_ns, host_ns] = self.draw.running_ns(self.measured_ns);
        let (mut draw, usual) = (self.draw, self.usual as f64);
        if !draw.is_empty() {
            let variance = self.usual_squares / usual - (self.usual_ns[0] as f64 / usual).powi(2);
            draw.stddev_ns = variance.sqrt() as u64;
        }
        Running {
            calls: self.calls + draw.others(),
            time_ns,
            host_ns: Some(host_ns),
            draw,
            ..Running::default()
        }
    }
}
