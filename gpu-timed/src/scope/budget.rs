//! Holds timing to a share of a thread's time, by giving each row its own chance to be timed. It
//! works on plain numbers, the time included.
//!
//! A row that needs less than its part of the allowance is always timed, and what it leaves goes to
//! the others. A part is an equal share plus the share of the thread's time that the row's calls
//! take, so long calls stay timed however many short ones there are.

use crate::base::clock::MILLISECOND;
use crate::registry::RowId;

/// The part of the budget that is spent on purpose. The rest is for what the measured cost misses:
/// a call that is timed only now and then finds our code and the driver's out of the cache, and
/// pushes the program's out.
const AIM: f64 = 0.7;
const FIRST_WINDOW: u64 = MILLISECOND;
const LONGEST_WINDOW: u64 = 100 * MILLISECOND;
/// Nanoseconds after which a change in the program's rhythm has replaced what was learnt.
const MEMORY: f64 = 200e6;
/// Timing keeps this part of the budget even when counting alone uses all of it.
const LEAST_PART: f64 = 0.1;
/// A call is always timed if that adds less than this part of the budget to its own length.
const NEGLIGIBLE_PART: f64 = 0.25;
/// A call that costs this many times the cheapest has set up its stream or lost the processor, and
/// says little about the next.
const OUTLIER: f64 = 32.0;
/// The cost of a timed call is the mean of at least this many, however long ago they were.
const COSTS_REMEMBERED: f64 = 32.0;

/// Nanoseconds that our own code takes for one call.
#[derive(Clone, Copy, Default)]
pub(super) struct Costs {
    /// Every call.
    pub counted: f64,
    /// On top of that, a call on a stream.
    pub stream: f64,
    /// On top of those, a timed call, the driver aside.
    pub timed: f64,
}

/// One row on one thread.
#[derive(Default)]
pub(super) struct RowRate {
    pub row: RowId,
    /// Its calls so far and their mean time, to be brought up to date before a review.
    pub calls: u64,
    pub mean_ns: Option<u64>,
    /// What the review decides: one call in this many is timed.
    pub period: u32,
    /// The `sample` option.
    least_period: u32,
    is_on_device: bool,
    calls_reviewed: u64,
    /// Recent calls, each counting for less as it ages.
    recent: f64,
    /// The share of the thread's time that timing all its calls would take, and its claim on the
    /// allowance.
    demand: f64,
    claim: f64,
}

#[derive(Default)]
pub(super) struct Budget {
    pub share: f64,
    pub rates: Vec<RowRate>,
    costs: Costs,
    /// When the last review was, with the time since then that is no thread's added.
    pub reviewed: u64,
    window: u64,
    /// Recent time, aged like the calls.
    recent_ns: f64,
    /// What timed calls have cost since the last review.
    spent_ns: f64,
    /// Recent time in the driver, and the calls that it was for.
    driver_ns: f64,
    driver_calls: f64,
    cheapest_ns: f64,
}

impl Budget {
    pub fn new(share: f64, costs: Costs, now: u64) -> Self {
        Self {
            share,
            costs,
            reviewed: now,
            window: FIRST_WINDOW,
            cheapest_ns: f64::INFINITY,
            ..Self::default()
        }
    }

    pub fn add_row(&mut self, row: RowId, least_period: u32, is_on_device: bool) {
        self.rates.push(RowRate {
            row,
            period: least_period,
            least_period,
            is_on_device,
            ..RowRate::default()
        });
    }

    /// Records a timed call, with its time in the driver if it was on a device.
    pub fn charge(&mut self, driver_ns: Option<u64>) {
        self.spent_ns += self.costs.timed;
        if let Some(ns) = driver_ns.map(|ns| ns as f64) {
            self.cheapest_ns = self.cheapest_ns.min(ns.max(1.0));
            let limit = OUTLIER * self.cheapest_ns;
            self.spent_ns += ns.min(limit);
            self.driver_ns = self.driver_ns.min(limit * self.driver_calls) + ns.min(limit);
            self.driver_calls += 1.0;
        }
    }

    /// A review is due after each window, and sooner if far too much is being spent.
    #[inline]
    pub fn is_due(&self, now: u64) -> bool {
        let passed = now.saturating_sub(self.reviewed);
        passed >= self.window
            || self.spent_ns > self.share * self.window as f64 * 2.0 && passed >= FIRST_WINDOW
    }

    /// Sets each rate's period. False if counting the calls alone takes more than the budget.
    pub fn review(&mut self, now: u64) -> bool {
        let passed = now.saturating_sub(std::mem::replace(&mut self.reviewed, now)) as f64;
        let kept = (-passed / MEMORY).exp();
        self.window = LONGEST_WINDOW.min(self.window * 2);
        self.recent_ns = self.recent_ns * kept + passed;
        self.spent_ns = 0.0;
        // The first call alone would pass its setting up for the cost of every call.
        let mean_cost = (self.driver_calls >= 2.0).then(|| self.driver_ns / self.driver_calls);
        let driver_cost = mean_cost.unwrap_or(0.0);
        self.driver_calls = (self.driver_calls * kept).max(self.driver_calls.min(COSTS_REMEMBERED));
        self.driver_ns = driver_cost * self.driver_calls;

        let (mut counting, mut rows) = (0.0, 0.0);
        for rate in &mut self.rates {
            let new_calls = rate.calls - std::mem::replace(&mut rate.calls_reviewed, rate.calls);
            rate.recent = rate.recent * kept + new_calls as f64;
            let cost = self.costs.counted + f64::from(rate.is_on_device) * self.costs.stream;
            counting += rate.recent * cost / self.recent_ns;
            rows += rate.recent.min(1.0);
        }
        let mut allowance = AIM * self.share - counting;
        for rate in &mut self.rates {
            let per_ns = rate.recent / self.recent_ns;
            let cost = self.costs.timed + f64::from(rate.is_on_device) * driver_cost;
            // Until one has been read, a call may be as long as the time between two.
            let length = rate
                .mean_ns
                .map_or(self.recent_ns / rate.recent.max(1.0), |ns| ns as f64);
            rate.demand = per_ns * cost / f64::from(rate.least_period);
            rate.claim = (per_ns * length).min(1.0) + 1.0 / f64::max(rows, 1.0);
            if cost < NEGLIGIBLE_PART * self.share * length {
                allowance -= std::mem::take(&mut rate.demand);
            }
        }
        let level = level(&self.rates, allowance.max(LEAST_PART * self.share));
        for rate in &mut self.rates {
            let thinning = (rate.demand / (level * rate.claim)).max(1.0);
            rate.period = (thinning * f64::from(rate.least_period)).ceil() as u32;
        }
        counting <= self.share || self.recent_ns <= 20.0 * MILLISECOND as f64
    }
}

/// The largest allowance per unit of claim at which the demands fit.
fn level(rates: &[RowRate], allowance: f64) -> f64 {
    let mut level = 0.0;
    loop {
        let (mut met, mut claims) = (0.0, 0.0);
        for rate in rates {
            match rate.demand <= level * rate.claim {
                true => met += rate.demand,
                false => claims += rate.claim,
            }
        }
        if claims == 0.0 {
            return f64::INFINITY;
        }
        let next = (allowance - met) / claims;
        if next <= level * 1.001 {
            return level;
        }
        level = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: Costs = Costs {
        counted: 20.0,
        stream: 20.0,
        timed: 40.0,
    };
    const DRIVER_NS: u64 = 6000;

    /// A thread on a clock that only its calls move.
    struct Simulation {
        budget: Budget,
        now: u64,
        timing_ns: u64,
        is_met: bool,
    }

    impl Simulation {
        fn new(share: f64, rows: usize) -> Self {
            let mut budget = Budget::new(share, COSTS, 0);
            (0..rows).for_each(|_| budget.add_row(RowId::NONE, 1, true));
            Self {
                budget,
                now: 0,
                timing_ns: 0,
                is_met: true,
            }
        }

        fn call(&mut self, row: usize, length_ns: u64) {
            if self.budget.is_due(self.now) {
                self.is_met &= self.budget.review(self.now);
            }
            let rate = &mut self.budget.rates[row];
            (rate.calls, rate.mean_ns) = (rate.calls + 1, Some(length_ns));
            let mut cost = (COSTS.counted + COSTS.stream) as u64;
            if rate.calls.is_multiple_of(rate.period.into()) {
                self.budget.charge(Some(DRIVER_NS));
                cost += DRIVER_NS + COSTS.timed as u64;
            }
            self.timing_ns += cost;
            self.now += length_ns + cost;
        }
    }

    #[test]
    fn short_calls_are_thinned_to_the_budget_and_long_ones_are_spared() {
        let mut thread = Simulation::new(0.01, 2);
        for _ in 0..100 {
            (0..1000).for_each(|_| thread.call(0, 20_000));
            thread.call(1, 10_000_000);
        }
        let share = thread.timing_ns as f64 / thread.now as f64;
        assert!((0.005..0.008).contains(&share) && thread.is_met, "{share}");
        assert_eq!(thread.budget.rates[1].period, 1);
    }

    #[test]
    fn a_row_that_has_become_rare_is_timed_again() {
        let mut thread = Simulation::new(0.01, 1);
        (0..50_000).for_each(|_| thread.call(0, 20_000));
        assert!(thread.budget.rates[0].period > 30);
        for _ in 0..20 {
            thread.now += 100 * MILLISECOND;
            thread.call(0, 20_000);
        }
        assert_eq!(thread.budget.rates[0].period, 1);
    }

    #[test]
    fn the_time_between_two_short_threads_earns_no_allowance() {
        let mut thread = Simulation::new(0.01, 1);
        for _ in 0..2000 {
            (0..50).for_each(|_| thread.call(0, 20_000));
            thread.now += 50 * MILLISECOND;
            thread.budget.reviewed += 50 * MILLISECOND;
        }
        let share = thread.timing_ns as f64 / (2000.0 * 50.0 * 20_000.0);
        assert!(share < 0.01, "{share}");
    }

    #[test]
    fn a_budget_below_the_cost_of_counting_is_reported_as_not_met() {
        let mut thread = Simulation::new(0.01, 1);
        (0..100_000).for_each(|_| thread.call(0, 1000));
        assert!(!thread.is_met);
    }
}
