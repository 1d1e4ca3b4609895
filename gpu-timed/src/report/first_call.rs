//! Keeps a row's first call, which often holds compilation, from misleading the reader.

use super::{Reason, Row};

/// Work per second.
pub(crate) struct Rate {
    pub per_second: f64,
    pub unit: &'static str,
    /// The row does not say how much work its first call did, so it is taken to be the mean.
    pub assumes_equal_calls: bool,
}

impl Row {
    /// The rates of the calls after the first, or of the first if there is no other.
    pub(crate) fn rates(&self) -> Vec<Rate> {
        let Some(time) = self.time.as_ref().filter(|_| !self.at_floor) else {
            return Vec::new();
        };
        let first_ns = time.first_calls_ns();
        let later_ns = time.total_ns.saturating_sub(first_ns);
        let [first_bytes, first_flops, first_items] = self.first_work;
        let work = [
            (self.flops, first_flops, "FLOP"),
            (self.bytes, first_bytes, "B"),
            (self.items, first_items, "items"),
        ];
        let rate = |(all, first, unit): (Option<f64>, Option<f64>, _)| {
            let (amount, ns, assumes_equal_calls) = match first {
                _ if later_ns == 0 && time.max_ns > 0 => (all?, time.total_ns, false),
                Some(first) => (all? - first, later_ns, false),
                None if first_ns == 0 => (all?, later_ns, false),
                None => (all? / self.calls_in_total(), time.mean_ns, true),
            };
            let per_second = amount / (ns as f64 / 1e9);
            (per_second.is_finite() && per_second >= 0.0).then_some(Rate {
                per_second,
                unit,
                assumes_equal_calls,
            })
        };
        work.into_iter().filter_map(rate).collect()
    }

    /// The timed calls, and those that an estimate stands for.
    fn calls_in_total(&self) -> f64 {
        let estimated = [Reason::Sampling, Reason::Backlog].map(|it| self.untimed.get(&it));
        let counts = estimated.into_iter().flatten().chain([&self.timed]);
        counts.map(|&count| count as f64).sum()
    }
}
