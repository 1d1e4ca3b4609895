//! The verdict on one row, from its figures in the runs of each side.

use super::noise::{self, Estimate, geometric_mean};
use super::run::Figures;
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
pub(super) type Sides<'a> = [Vec<&'a Figures>; 2];

pub(super) struct Judgement {
    pub verdict: Verdict,
    /// The old and the new time for each call of the caller.
    pub costs: [Option<f64>; 2],
    pub spread: Option<f64>,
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
        return by(Measure::Median, gate, sides, risk);
    }
    let [mean, median] =
        [Measure::Mean, Measure::Median].map(|measure| by(measure, gate, sides, risk / 2.0));
    let is_clear = |it: &Judgement| matches!(it.verdict, Verdict::Slower | Verdict::Faster);
    match is_clear(&median) && !is_clear(&mean) {
        true => median,
        false => mean,
    }
}

fn by(measure: Measure, gate: &Gate, sides: &Sides, risk: f64) -> Judgement {
    let per_call = |run: &Figures| match measure {
        Measure::Mean => run.mean,
        Measure::Median => run.median,
    };
    let calls = |run: &Figures| match gate.medians_only {
        true => 1.0,
        false => run.calls_per_caller,
    };
    let cost = |run: &Figures| -> Estimate { per_call(run).times(calls(run)) };
    let typical = |figure: &dyn Fn(&Figures) -> f64| {
        (sides.each_ref()).map(|runs| geometric_mean(runs.iter().map(|run| figure(run))))
    };
    let costs = typical(&|run| cost(run).ns);
    let [Some(old), Some(new)] = costs else {
        return Judgement {
            verdict: Verdict::TooFewCalls,
            costs,
            spread: None,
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
    let (has_enough_calls, is_clear) = match &spread {
        // A first call, which holds compilation, is only compared with other first calls.
        Some(spread) => ((old_calls == 0) == (new_calls == 0), spread.chance <= risk),
        None => (
            old_calls.min(new_calls) >= FEWEST_CALLS,
            cost(sides[0][0]).is_apart_from(cost(sides[1][0])),
        ),
    };
    let verdict = match (is_clear, new > old) {
        _ if !has_enough_calls => Verdict::TooFewCalls,
        _ if !is_resolved || !exceeds([old, new]) => Verdict::Unchanged,
        (true, true) => Verdict::Slower,
        (true, false) => Verdict::Faster,
        (false, true) if spread.is_some() => Verdict::Unclear,
        (false, _) => Verdict::Unchanged,
    };
    Judgement {
        verdict,
        costs,
        spread: spread.map(|spread| spread.deviation),
    }
}
