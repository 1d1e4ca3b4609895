//! The verdict on one row, from its figures in the runs of each side.

use super::noise::{self, Estimate, geometric_mean};
use super::run::{Figures, UNITS};
use super::{Gate, Verdict};

/// With one run on each side, a row needs this many calls besides the first.
const FEWEST_CALLS: u64 = 5;
/// Events resolve about half of this.
const SMALLEST_CHANGE_NS: f64 = 1_000.0;
/// Each of two medians is within 1%.
const MEDIAN_RESOLUTION: f64 = 0.02;
/// The standard deviation of a median's rounding to its bucket.
const MEDIAN_ROUNDING: f64 = 0.003;

/// The figures of the old runs and of the new.
pub(super) type Sides = [Vec<Figures>; 2];

pub(super) struct Judgement {
    pub verdict: Verdict,
    /// The old and the new time for each call of the caller.
    pub costs: [Option<f64>; 2],
    pub spread: Option<f64>,
    /// The chance that noise alone gives such a change. Zero where there is no spread to go by.
    chance: f64,
}

impl Judgement {
    fn is_change(&self) -> bool {
        matches!(self.verdict, Verdict::Slower | Verdict::Faster)
    }

    /// Withdraws a change that noise gives more often than `risk`.
    fn at_risk(self, risk: f64) -> Self {
        let verdict = match self.verdict {
            Verdict::Slower if self.chance > risk => Verdict::Unclear,
            Verdict::Faster if self.chance > risk => Verdict::Unchanged,
            verdict => verdict,
        };
        Self { verdict, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Mean,
    Median,
}

/// `risk` is the chance of a false alarm that this row may take.
///
/// The mean sees all of a row's cost, so its verdict comes first. A few stalls can drown it in
/// noise, and then the median may still show a change.
pub(super) fn judge(gate: &Gate, sides: &Sides, risk: f64) -> Judgement {
    if gate.medians_only {
        return by(Measure::Median, gate, sides).at_risk(risk);
    }
    let [mean, median] = [Measure::Mean, Measure::Median].map(|measure| by(measure, gate, sides));
    // Hochberg's rule for two tests: both pass at the whole risk, or one does at half of it.
    if mean.is_change() && mean.verdict == median.verdict && mean.chance.max(median.chance) <= risk
    {
        return mean;
    }
    let [mean, median] = [mean, median].map(|each| each.at_risk(risk / 2.0));
    match median.is_change() && !mean.is_change() {
        true => median,
        false => mean,
    }
}

/// The position in [`UNITS`] of the first that every run gives.
pub(super) fn unit_of_work(sides: &Sides) -> Option<usize> {
    let has_both = sides.iter().all(|runs| !runs.is_empty());
    (0..UNITS.len())
        .find(|&unit| has_both && sides.iter().flatten().all(|run| run.work[unit].is_some()))
}

fn by(measure: Measure, gate: &Gate, sides: &Sides) -> Judgement {
    let per_call = |run: &Figures| match measure {
        Measure::Mean => run.mean,
        Measure::Median => run.median,
    };
    let calls_made = |run: &Figures| match gate.medians_only {
        true => 1.0,
        false => run.calls_per_caller,
    };
    // With work, every run is charged for as many calls as would do the old program's amount.
    let unit = unit_of_work(sides);
    let work = |run: &Figures| run.work[unit?];
    let old_work = geometric_mean(
        sides[0]
            .iter()
            .filter_map(|run| Some(work(run)? * calls_made(run))),
    );
    let calls = |run: &Figures| {
        old_work
            .zip(work(run))
            .map_or(calls_made(run), |(old, own)| old / own)
    };
    let cost = |run: &Figures| -> Estimate { per_call(run).times(calls(run)) };
    let typical = |figure: &dyn Fn(&Figures) -> f64| {
        (sides.each_ref()).map(|runs| geometric_mean(runs.iter().map(figure)))
    };
    let costs = typical(&|run| cost(run).ns);
    let [Some(old), Some(new)] = costs else {
        return Judgement {
            verdict: Verdict::TooFewCalls,
            costs,
            spread: None,
            chance: 0.0,
        };
    };

    let (threshold, rounding) = match measure {
        Measure::Mean => (gate.threshold, 0.0),
        Measure::Median => (gate.threshold.max(MEDIAN_RESOLUTION), MEDIAN_ROUNDING),
    };
    // The slack keeps a change of exactly the threshold from being decided by rounding.
    let exceeds = |[old, new]: [f64; 2]| (new - old).abs() > old * (threshold + 1e-9);
    let [old_ns, new_ns] = typical(&|run| per_call(run).ns).map(Option::unwrap_or_default);
    let is_resolved = (new_ns - old_ns).abs() >= SMALLEST_CHANGE_NS
        || exceeds(typical(&calls).map(Option::unwrap_or_default));

    let [old_runs, new_runs] =
        (sides.each_ref()).map(|runs| Vec::from_iter(runs.iter().map(|run| cost(run).ns)));
    let spread = noise::spread(&old_runs, &new_runs, rounding);
    let [old_calls, new_calls] =
        (sides.each_ref()).map(|runs| runs.iter().map(|run| run.warm_calls).max().unwrap_or(0));
    let has_enough_calls = match spread {
        // A first call, which holds compilation, is only compared with other first calls.
        Some(_) => (old_calls == 0) == (new_calls == 0),
        None => old_calls.min(new_calls) >= FEWEST_CALLS,
    };
    let is_within_noise = spread.is_none() && !cost(&sides[0][0]).is_apart_from(cost(&sides[1][0]));
    let verdict = if !has_enough_calls {
        Verdict::TooFewCalls
    } else if !is_resolved || !exceeds([old, new]) || is_within_noise {
        Verdict::Unchanged
    } else if new > old {
        Verdict::Slower
    } else {
        Verdict::Faster
    };
    Judgement {
        verdict,
        costs,
        spread: spread.as_ref().map(|spread| spread.deviation),
        chance: spread.map_or(0.0, |spread| spread.chance),
    }
}
