//! One report, reduced to the figures by which its rows are judged.

use std::collections::BTreeMap;

use super::noise::Estimate;
use crate::report::sum::RowSum;
use crate::report::{ClockId, Reason, Report, Row};

/// A row of one run. Rows that differ only in how their stream was found are one here.
pub(super) struct RunTime<'a> {
    /// The first of those rows, for its names.
    pub row: &'a Row,
    /// The index of the nearest caller on the same clock.
    pub parent: Option<usize>,
    /// `None` if no call was timed.
    pub figures: Option<Figures>,
}

/// The units of work, in the order in which they are preferred.
pub(super) const UNITS: [&str; 3] = ["FLOP", "B", "items"];

#[derive(Clone, Copy)]
pub(super) struct Figures {
    /// Which of its side's runs it is from.
    pub run: usize,
    pub calls: f64,
    /// The work of one call, in each of [`UNITS`].
    pub work: [Option<f64>; 3],
    /// The share of the calls that should have a time, and are in no sample that could stand for them.
    pub lost: f64,
    pub mean: Estimate,
    pub median: Estimate,
    /// The timed calls after the first. If there is none, the estimates are of the first call.
    pub warm_calls: u64,
    /// The calls for each call of the direct caller, on whichever clock that is.
    pub calls_per_caller: f64,
    /// The time for each call of [`RunTime::parent`].
    pub ns_per_parent: f64,
    /// The share of the clock's time, with and without the callees.
    pub share: f64,
    pub self_share: f64,
    /// That clock's time as a share of the busiest clock's.
    pub clock_share: f64,
}

/// A call path: its names, and the fingerprints that tell apart functions of one name.
type CallPath<'a> = (&'a [String], &'a [u32]);

/// The rows of `report`, each caller before its callees.
pub(super) fn measure((run, report): (usize, &Report)) -> Vec<RunTime<'_>> {
    let mut sums = BTreeMap::new();
    for row in &report.rows {
        let key = (path(row, row.path.len()), &row.function, row.clock());
        let (_, sum) = sums.entry(key).or_insert_with(|| (row, RowSum::new(row)));
        sum.add(row);
    }
    let (rows, sums): (Vec<&Row>, Vec<Row>) = (sums.into_values())
        .map(|(row, sum)| (row, sum.finish()))
        .unzip();
    let mut at_path = BTreeMap::<CallPath, Vec<usize>>::new();
    for (index, row) in rows.iter().enumerate() {
        let own = path(row, row.path.len());
        at_path.entry(own).or_default().push(index);
    }

    let mut measured = Vec::new();
    let mut wholes = BTreeMap::<ClockId, f64>::new();
    // For each row, whether the whole already holds its time.
    let mut is_counted = Vec::new();
    for (row, sum) in rows.into_iter().zip(&sums) {
        let depths = (1..row.path.len()).rev();
        // A function that ran only while a graph was captured says nothing of how often that graph ran.
        let has_run = |&index: &usize| {
            sums[index].calls
                > sums[index]
                    .untimed
                    .get(&Reason::Capture)
                    .copied()
                    .unwrap_or(0)
        };
        let callers = depths.filter_map(|depth| at_path.get(&path(row, depth)));
        let mut callers = callers.filter(|caller| caller.iter().any(has_run));
        let on_this_clock = |caller: &Vec<usize>| {
            let mut indices = caller.iter().copied();
            indices.find(|&index| sums[index].clock() == row.clock())
        };
        // A caller that runs on several devices has a row on each, and only one of them called this.
        let caller_calls = callers
            .clone()
            .next()
            .map(|caller| match on_this_clock(caller) {
                Some(index) => sums[index].calls as f64,
                None => caller.iter().map(|&index| sums[index].calls as f64).sum(),
            });
        let parent = callers.find_map(on_this_clock);
        let parent_calls = parent.map(|index| sums[index].calls as f64);
        let figures = figures(sum, caller_calls, parent_calls).map(|it| Figures { run, ..it });

        // First calls stay out of the whole, or a slow start would make every other row look small.
        let in_parent = parent.is_some_and(|index| is_counted[index]);
        let warm = figures.as_ref().filter(|it| it.warm_calls > 0);
        if let Some(warm) = warm.filter(|_| !in_parent) {
            *wholes.entry(row.clock()).or_default() += warm.mean.ns * sum.calls as f64;
        }
        is_counted.push(in_parent || warm.is_some());
        measured.push(RunTime {
            row,
            parent,
            figures,
        });
    }

    for (each, sum) in measured.iter_mut().zip(&sums) {
        if let (Some(figures), Some(time)) = (&mut each.figures, &sum.time) {
            let whole = wholes.get(&sum.clock()).copied().unwrap_or(0.0);
            figures.share = (figures.mean.ns * sum.calls as f64 / whole.max(1.0)).min(1.0);
            figures.clock_share = whole / wholes.values().copied().fold(1.0, f64::max);
            let own_part = time.self_ns as f64 / time.total_ns.max(1) as f64;
            figures.self_share = figures.share * own_part.min(1.0);
        }
    }
    measured
}

fn path(row: &Row, depth: usize) -> CallPath<'_> {
    (&row.path[..depth], row.sites.get(..depth).unwrap_or(&[]))
}

/// All but the shares, which need the other rows.
fn figures(row: &Row, caller_calls: Option<f64>, parent_calls: Option<f64>) -> Option<Figures> {
    let time = row.time.as_ref().filter(|time| time.has_statistics())?;
    let warm_calls = u128::from(row.timed.saturating_sub(1)).min(time.weight()) as u64;
    // Without a caller, the number of calls is the number of iterations, which does not count.
    let per = |calls: Option<f64>| calls.map_or(1.0, |calls| row.calls as f64 / calls.max(1.0));
    let mean = Estimate::of_mean(time, warm_calls);
    let rates = row.rates();
    let rate = |unit| {
        rates
            .iter()
            .find(|it| it.unit == unit && it.per_second > 0.0)
    };
    let is_lost = |reason: &Reason| match reason {
        Reason::Sampling | Reason::Capture | Reason::Cancelled | Reason::Unsubmitted => false,
        Reason::Backlog => time.margin_ns.is_none(),
        _ => true,
    };
    let lost = row.untimed.iter().filter(|it| is_lost(it.0));
    Some(Figures {
        run: 0,
        calls: row.calls as f64,
        work: UNITS.map(|unit| Some(rate(unit)?.per_second * mean.ns / 1e9)),
        lost: lost.map(|(_, &calls)| calls as f64).sum::<f64>() / row.calls.max(1) as f64,
        mean,
        median: Estimate::of_median(time, warm_calls),
        warm_calls,
        calls_per_caller: per(caller_calls),
        ns_per_parent: mean.ns * per(parent_calls),
        share: 0.0,
        self_share: 0.0,
        clock_share: 0.0,
    })
}
