//! Decides which of a thread's calls are timed.

use super::budget::{Budget, Costs};
use crate::backend::{DeviceId, StreamKey};
use crate::base::clock::{self, Tick};
use crate::base::thread::thread_number;
use crate::registry::site::Site;
use crate::registry::{CountPage, Registry, RowId, Work};
use crate::report::units::percent;
use crate::report::{Note, NoteKind};

/// So many of a row's first calls on each thread are timed. They show what a call takes and how much
/// that varies, before there are samples enough.
const FIRST_CALLS: u64 = 32;
/// A call with more than this many times its row's mean work is always timed. At most one call in
/// so many can be.
const OUTLIER: f32 = 4.0;
/// How many calls the mean work remembers. A long burst must not become the usual.
const WORK_MEMORY: u32 = 16_384;

/// By default the call is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Pick {
    /// The inverse of the call's chance to be timed, or zero if it is left out.
    pub weight: u32,
    pub is_outlier: bool,
    /// It is among the first calls of its row on this thread.
    pub is_early: bool,
}

impl Pick {
    pub const CERTAIN: Self = Self {
        weight: 1,
        is_outlier: false,
        is_early: false,
    };

    /// Counts the call in `row`, and its work too if no sample will carry that.
    #[inline(always)]
    pub fn count(&mut self, counts: &CountPage, row: RowId, work: &Work) {
        if self.is_timed() {
            counts.calls(row, true).add(1);
            self.is_early = counts.calls(row, true).get() <= FIRST_CALLS as i64;
        } else {
            counts.calls(row, false).add(1);
            counts.add_work(row, work);
        }
    }

    #[inline]
    pub fn is_timed(self) -> bool {
        self.weight != 0
    }
}

/// Picks one row's calls, each with the same chance and independently of the others.
#[derive(Clone, Copy, Default)]
struct Sampler {
    /// One call in this many is timed. Zero before the first call.
    period: u32,
    /// How many calls to leave out before the next timed one.
    gap: u64,
    calls: u64,
    mean_work: [f32; 3],
}

impl Sampler {
    #[inline(always)]
    fn pick(&mut self, work: &Work, random: &mut fastrand::Rng) -> Pick {
        self.calls += 1;
        let is_outlier = work.is_given() && self.is_outlier(work);
        if self.gap > 0 && !is_outlier {
            self.gap -= 1;
            return Pick::default();
        }
        self.draw_gap(random);
        let is_certain = is_outlier || self.calls <= FIRST_CALLS;
        Pick {
            weight: if is_certain { 1 } else { self.period },
            is_outlier,
            is_early: false,
        }
    }

    #[inline]
    fn is_outlier(&mut self, work: &Work) -> bool {
        let share = 1.0 / self.calls.min(WORK_MEMORY.into()) as u32 as f32;
        let mut is_outlier = false;
        for (mean, amount) in self.mean_work.iter_mut().zip(work.amounts) {
            let amount = amount as f32;
            is_outlier |= amount > OUTLIER * *mean;
            *mean += (amount - *mean) * share;
        }
        is_outlier && self.calls > 1
    }

    /// Draws the gap that a toss for each call would leave.
    #[inline(never)]
    fn draw_gap(&mut self, random: &mut fastrand::Rng) {
        self.gap = match self.period {
            1 => 0,
            _ if self.calls < FIRST_CALLS => 0,
            period => ((-random.f64()).ln_1p() / (-1.0 / f64::from(period)).ln_1p()) as u64,
        };
    }
}

pub(super) struct Sampling {
    /// By row. Only rows that are sampled, or under a budget, need one.
    samplers: Vec<Sampler>,
    budget: Option<Box<Budget>>,
    pub random: fastrand::Rng,
}

fn now_ns() -> u64 {
    Tick::ZERO.elapsed()
}

impl Default for Sampling {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Sampling {
    pub fn new(budget: Option<f64>) -> Self {
        let costs = || Costs {
            timed: clock::timed_call_cost(),
            // The budget reads the clock in every call.
            counted: clock::counted_call_cost() + clock::reading_cost(),
            stream: clock::stream_cost(),
        };
        Self {
            samplers: Vec::new(),
            budget: budget.map(|share| Box::new(Budget::new(share, costs(), now_ns()))),
            random: fastrand::Rng::with_seed(now_ns() ^ thread_number().rotate_right(16)),
        }
    }

    pub fn budget(&self) -> Option<f64> {
        self.budget.as_ref().map(|budget| budget.share)
    }

    #[inline(always)]
    pub fn pick(
        &mut self,
        row: RowId,
        site: &Site,
        stream: &StreamKey,
        work: &Work,
        registry: &Registry,
    ) -> Pick {
        if self.budget.is_some() {
            self.review_if_due(registry);
        } else if site.sample <= 1 {
            return Pick::CERTAIN;
        }
        loop {
            match self.samplers.get_mut(row.index()) {
                Some(sampler) if sampler.period != 0 => {
                    return sampler.pick(work, &mut self.random);
                }
                _ => self.add_row(row, site, stream.device),
            }
        }
    }

    #[cold]
    fn add_row(&mut self, row: RowId, site: &Site, device: DeviceId) {
        if self.samplers.len() <= row.index() {
            self.samplers.resize(row.index() + 1, Sampler::default());
        }
        let period = site.sample.max(1);
        self.samplers[row.index()].period = period;
        if let Some(budget) = &mut self.budget {
            budget.add_row(row, period, device != DeviceId::HOST);
        }
    }

    /// Even a call that is not timed asks, since a function that has become rare would otherwise
    /// keep the period of its busy days.
    #[inline(never)]
    fn review_if_due(&mut self, registry: &Registry) {
        let now = now_ns();
        let Some(budget) = self.budget.as_mut().filter(|it| it.is_due(now)) else {
            return;
        };
        for rate in &mut budget.rates {
            rate.calls = self.samplers[rate.row.index()].calls;
            rate.mean_ns = registry.mean_ns(rate.row);
        }
        if !budget.review(now) {
            let text = format!(
                "The budget of {} cannot be met: counting the calls alone takes more. Leave the most \
                 frequent functions out with GPU_TIMED_FILTER.",
                percent(budget.share)
            );
            registry.add_note(Note::new(NoteKind::Budget, text));
        }
        for rate in &budget.rates {
            let sampler = &mut self.samplers[rate.row.index()];
            // Tosses have no memory, so a gap can be drawn again at any time.
            if std::mem::replace(&mut sampler.period, rate.period) != rate.period {
                sampler.draw_gap(&mut self.random);
            }
        }
    }

    /// Records a timed call, with its time in the driver if it was on a device.
    #[inline(always)]
    pub fn charge(&mut self, driver_ns: Option<u64>) {
        if let Some(budget) = &mut self.budget {
            budget.charge(driver_ns);
        }
    }

    /// The time from `since` until now was no thread's, and earns no allowance.
    pub fn skip(&mut self, since: Tick) {
        if let Some(budget) = &mut self.budget {
            budget.reviewed += since.elapsed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(period: u32, items: impl Iterator<Item = f64>) -> Vec<Pick> {
        let (mut sampler, mut random) = (Sampler::default(), fastrand::Rng::with_seed(7));
        sampler.period = period;
        let work = |items: f64| Work {
            amounts: [0.0, 0.0, items],
            given: u8::from(!items.is_nan()) << 2,
        };
        Vec::from_iter(items.map(|items| sampler.pick(&work(items), &mut random)))
    }

    #[test]
    fn the_first_call_stands_for_itself_and_the_weights_add_up_to_the_calls() {
        let picks = picks(10, std::iter::repeat_n(f64::NAN, 100_000));
        assert_eq!(picks[0], Pick::CERTAIN);
        let weight: u32 = picks.iter().map(|pick| pick.weight).sum();
        assert!(weight.abs_diff(100_000) < 3000, "{weight}");
    }

    #[test]
    fn every_call_of_a_long_burst_is_timed_and_no_ordinary_one_is_forced() {
        let is_burst = |call: usize| call % 5000 >= 4700;
        let items = |call: usize| if is_burst(call) { 500 } else { 1 + call % 3 } as f64;
        for (call, pick) in picks(100, (0..50_000).map(items)).iter().enumerate() {
            assert_eq!(pick.is_outlier, is_burst(call));
            assert!(!pick.is_outlier || pick.weight == 1);
        }
    }
}
