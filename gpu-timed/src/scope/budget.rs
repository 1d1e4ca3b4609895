//! Holds timing to a share of a thread's time, by giving each kind of call its own chance.
//!
//! The allowance is shared out like water: a kind that needs less than its part is always timed,
//! and what it leaves goes to the others. A part is an equal share plus the share of the thread's
//! time that the calls take, so long calls stay timed however many short ones there are.

use super::slots::{Slot, Slots};
use crate::backend::DeviceId;
use crate::clock::{self, MILLISECOND, Tick};
use crate::registry::{self, Remark};

/// Leaves room for what the measured cost misses, such as cache misses in the program's own code.
const AIM: f64 = 0.9;
const FIRST_WINDOW: u64 = MILLISECOND;
const LONGEST_WINDOW: u64 = 100 * MILLISECOND;
/// How soon a change in the program's rhythm replaces what was learnt.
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

/// How often a slot is called.
pub(super) struct Rate {
    on_device: bool,
    /// The slot's calls as of the last review.
    seen: u64,
    /// Recent calls, each counting for less as it ages.
    recent: f64,
    /// How long a call takes, as last known.
    length_ns: f64,
}

pub(super) struct Budget {
    pub share: f64,
    reviewed: Tick,
    window: u64,
    /// Recent time, aged like the calls.
    recent_ns: f64,
    /// What timed calls have cost since the last review.
    spent_ns: f64,
    /// Recent time in the driver, and the calls that it was for.
    driver_ns: f64,
    driver_calls: f64,
    cheapest_ns: f64,
    complained: bool,
    demands: Vec<Demand>,
}

/// What timing every call of a slot would take, and its claim on the allowance.
#[derive(Clone, Copy)]
struct Demand {
    cost: f64,
    claim: f64,
}

impl Rate {
    pub fn on(device: DeviceId) -> Self {
        Self {
            on_device: device != DeviceId::HOST,
            seen: 0,
            recent: 0.0,
            length_ns: 0.0,
        }
    }

    /// What every call costs, timed or not. The reading is the budget's own.
    fn counting_cost(&self) -> f64 {
        clock::counted_call_cost()
            + clock::reading_cost()
            + f64::from(self.on_device) * clock::stream_cost()
    }
}

impl Budget {
    pub fn new(share: f64) -> Self {
        Self {
            share,
            reviewed: Tick::now(),
            window: FIRST_WINDOW,
            recent_ns: 0.0,
            spent_ns: 0.0,
            driver_ns: 0.0,
            driver_calls: 0.0,
            cheapest_ns: f64::INFINITY,
            complained: false,
            demands: Vec::new(),
        }
    }

    /// Records what a timed call cost in the driver, if it was on a device.
    pub fn charge(&mut self, driver_ns: Option<u32>) {
        self.spent_ns += clock::timed_call_cost();
        if let Some(ns) = driver_ns.map(f64::from) {
            self.cheapest_ns = self.cheapest_ns.min(ns);
            let limit = OUTLIER * self.cheapest_ns;
            self.spent_ns += ns.min(limit);
            self.driver_ns = self.driver_ns.min(limit * self.driver_calls) + ns.min(limit);
            self.driver_calls += 1.0;
        }
    }

    /// Sets new periods if it is time to. Even a call that is not timed asks, since a function that
    /// has become rare would otherwise keep the period of its busy days.
    #[inline(never)]
    pub fn review_if_due(&mut self, slots: &mut Slots, random: &mut fastrand::Rng) {
        let now = Tick::now();
        let passed = now.since(self.reviewed);
        if passed >= self.window
            || self.spent_ns > self.share * self.window as f64 * 2.0 && passed >= FIRST_WINDOW
        {
            self.review(slots, random, passed as f64);
            self.reviewed = now;
            self.window = LONGEST_WINDOW.min(self.window * 2);
        }
    }

    fn review(&mut self, slots: &mut Slots, random: &mut fastrand::Rng, passed: f64) {
        let kept = (-passed / MEMORY).exp();
        self.recent_ns = self.recent_ns * kept + passed;
        // The first call alone would pass its setting up for the cost of every call.
        let driver_cost = if self.driver_calls < 2.0 {
            0.0
        } else {
            self.driver_ns / self.driver_calls
        };
        self.driver_calls = (self.driver_calls * kept).max(self.driver_calls.min(COSTS_REMEMBERED));
        self.driver_ns = driver_cost * self.driver_calls;
        self.spent_ns = 0.0;

        let (mut counting_ns, mut kinds) = (0.0, 0.0);
        for Slot { account, rate, .. } in slots.all() {
            let tally = &account.tally;
            let seen = tally.started.get() + tally.skipped.get();
            rate.recent = rate.recent * kept + (seen - rate.seen) as f64;
            rate.seen = seen;
            counting_ns += rate.recent * rate.counting_cost();
            kinds += rate.recent.min(1.0);
        }
        let counting = counting_ns / self.recent_ns;
        let mut allowance = AIM * self.share - counting;

        // A report may hold the registry for a while; this review then keeps the old lengths.
        let mut registry = registry::try_lock();
        self.demands.clear();
        self.demands.extend(slots.all().map(|slot| {
            let per_ns = slot.rate.recent / self.recent_ns;
            let cost = clock::timed_call_cost()
                + if slot.rate.on_device {
                    driver_cost
                } else {
                    0.0
                };
            if let Some(registry) = &registry {
                // Until one has been read, a call may be as long as the time between two.
                let mean = registry.mean_ns(slot.account.row);
                slot.rate.length_ns =
                    mean.map_or(self.recent_ns / slot.rate.recent.max(1.0), |ns| ns as f64);
            }
            let length = slot.rate.length_ns;
            let mut demand = per_ns * cost / f64::from(slot.least_period);
            if cost < NEGLIGIBLE_PART * self.share * length {
                allowance -= std::mem::take(&mut demand);
            }
            Demand {
                cost: demand,
                claim: (per_ns * length).min(1.0) + 1.0 / f64::max(kinds, 1.0),
            }
        }));
        if let Some(registry) = &mut registry
            && counting > self.share
            && self.recent_ns > 20.0 * MILLISECOND as f64
            && !std::mem::replace(&mut self.complained, true)
        {
            registry.remark(Remark::OverBudget);
        }
        drop(registry);

        let level = level(&self.demands, allowance.max(LEAST_PART * self.share));
        for (slot, demand) in slots.all().zip(&self.demands) {
            let thinning = (demand.cost / (level * demand.claim)).max(1.0);
            slot.set_period(
                (thinning * f64::from(slot.least_period)).ceil() as u32,
                random,
            );
        }
    }
}

/// The largest allowance per unit of claim at which the demands fit.
fn level(demands: &[Demand], allowance: f64) -> f64 {
    let mut level = 0.0;
    loop {
        let (mut met, mut claims) = (0.0, 0.0);
        for demand in demands {
            match demand.cost <= level * demand.claim {
                true => met += demand.cost,
                false => claims += demand.claim,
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
