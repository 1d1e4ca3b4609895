//! Gives every row its verdict, and finds the rows that explain a change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::judge::{judge, unit_of_work};
use super::matching::{Matched, add_replacements, match_rows};
use super::refusal::{check_comparable, check_judged, check_whole};
use super::run::{UNITS, measure};
use super::{Change, Diff, Verdict};
use crate::base::{Error, ErrorKind};
use crate::report::{ClockId, Report, Row};

/// The chance of a false alarm that all the rows of a comparison may take together.
const RISK: f64 = 0.05;

/// The settings of a comparison.
pub(crate) struct Gate {
    pub threshold: f64,
    pub min_share: f64,
    pub medians_only: bool,
    /// If there are any, only rows whose path or function contains one of these are judged.
    pub filters: Vec<String>,
    /// Rows whose path or function contains one of these are not judged.
    pub exclusions: Vec<String>,
}

impl Gate {
    pub fn new(threshold: f64) -> Self {
        Self {
            threshold,
            min_share: 0.01,
            medians_only: false,
            filters: Vec::new(),
            exclusions: Vec::new(),
        }
    }

    /// Compares the runs of an old and a new program.
    pub fn compare(&self, old: &[Report], new: &[Report]) -> Result<Diff, Error> {
        let threshold = self.threshold;
        if !(0.0..f64::INFINITY).contains(&threshold) {
            let cause = format!("the threshold is {threshold}, but must be a share such as 0.05");
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        let mismatch = |cause| Error::new(ErrorKind::Mismatch, cause);
        for (side, runs) in [("old", old), ("new", new)] {
            runs.iter()
                .try_for_each(|run| check_whole(side, run))
                .map_err(mismatch)?;
        }
        let with_kernels = super::kernels::as_rows([old, new]);
        let [old, new] = with_kernels
            .as_ref()
            .map_or([old, new], |[old, new]| [old, new]);
        let runs = [old, new].map(|side| Vec::from_iter(side.iter().enumerate().map(measure)));
        let mut rows = match_rows(&runs);
        let mut is_kept = Vec::from_iter(rows.iter().map(|each| self.keeps(each.row)));
        add_replacements(&mut rows, &mut is_kept);
        check_comparable(old, new, &rows, &is_kept).map_err(mismatch)?;

        // A row that is left out has no change, but still connects its caller with its callees.
        let mut changes: Vec<_> = (rows.iter().zip(risks(&rows, &is_kept)))
            .map(|(row, risk)| Some(self.change(row, &rows, risk?)))
            .collect();
        check_judged(&rows, &changes).map_err(mismatch)?;
        self.spare_small_rows(&rows, &mut changes);
        name_causes(&rows, &mut changes);

        let mut changes = Vec::from_iter(changes.into_iter().flatten());
        let size = |change: &Change| change.costs().map(|(old, new)| old.abs_diff(new));
        changes.sort_by_key(|change| (change.verdict.rank(), Reverse(size(change))));
        Ok(Diff {
            threshold,
            min_share: self.min_share,
            medians_only: self.medians_only,
            old_runs: old.len(),
            new_runs: new.len(),
            changes,
        })
    }

    fn keeps(&self, row: &Row) -> bool {
        let names = [row.path.join(" > "), row.function.clone()].map(|name| name.to_lowercase());
        let matches = |text: &String| {
            let text = text.trim().to_lowercase();
            names.iter().any(|name| name.contains(&text))
        };
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.exclusions.iter().any(matches)
    }

    fn change(&self, matched: &Matched, all: &[Matched], risk: f64) -> Change {
        let whole = |values: [Option<f64>; 2]| values.map(|ns| Some(ns?.round() as u64));
        let judgement = judge(self, &matched.sides, risk);
        let [old_cost_ns, new_cost_ns] = whole(judgement.costs);
        let [old_p50_ns, new_p50_ns] = whole(matched.typical(|run| run.median.ns));
        let [old_mean_ns, new_mean_ns] = whole(matched.typical(|run| run.mean.ns));
        let [old_calls_per_caller, new_calls_per_caller] =
            matched.typical(|run| run.calls_per_caller);
        let row = matched.row;
        Change {
            path: row.path.clone(),
            function: row.function.clone(),
            file: row.file.clone(),
            line: row.line,
            backend: row.backend,
            device: row.device,
            old_p50_ns,
            new_p50_ns,
            old_mean_ns,
            new_mean_ns,
            old_calls_per_caller,
            new_calls_per_caller,
            old_cost_ns,
            new_cost_ns,
            share: matched.larger(|run| run.share),
            spread: judgement.spread,
            verdict: match matched.is_present {
                [false, _] => Verdict::New,
                [_, false] => Verdict::Vanished,
                _ => judgement.verdict,
            },
            per_unit_of: unit_of_work(&matched.sides).map(|unit| UNITS[unit].into()),
            replaces: Vec::from_iter(
                matched.members[0]
                    .iter()
                    .map(|&at| all[at].row.path.clone()),
            ),
            new_rows: matched.members[1].len(),
            cause: None,
            is_cause: false,
        }
    }

    /// A slower row below the least share is no regression, unless such rows reach that share
    /// together. One inside a slower caller is already counted with that caller.
    fn spare_small_rows(&self, rows: &[Matched], changes: &mut [Option<Change>]) {
        let is_slower = |change: &Option<Change>| {
            (change.as_ref()).is_some_and(|change| change.verdict == Verdict::Slower)
        };
        let in_slower_caller = Vec::from_iter(rows.iter().map(|row| {
            let mut callers = std::iter::successors(row.parent, |&index| rows[index].parent);
            callers.any(|index| is_slower(&changes[index]))
        }));
        let small = (changes.iter_mut().zip(in_slower_caller))
            .filter_map(|(change, is_inside)| Some((change.as_mut()?, is_inside)))
            .filter(|(change, _)| change.share < self.min_share);
        let small = Vec::from_iter(small);

        let mut together = BTreeMap::<ClockId, f64>::new();
        for (change, is_inside) in &small {
            let counts = change.verdict == Verdict::Slower && !is_inside;
            *together.entry(change.clock()).or_default() += if counts { change.share } else { 0.0 };
        }
        for (change, is_inside) in small {
            let is_spared = is_inside || together[&change.clock()] < self.min_share;
            change.verdict = match change.verdict {
                Verdict::Slower if is_spared => Verdict::SlowerButSmall,
                Verdict::Unclear => Verdict::Unchanged,
                other => other,
            };
        }
    }
}

/// Divides [`RISK`] among the rows that are kept, so that more rows raise no more false alarms.
///
/// Equal parts would leave each of 300 rows too little to see a real change in five runs, so a
/// row's part goes by its size. Most goes by its own time, so that a deep chain of callers cannot
/// use up the risk. The rest goes by its time with callees, so that those callers have a part too.
fn risks(rows: &[Matched], is_kept: &[bool]) -> Vec<Option<f64>> {
    let size = |row: &Matched| {
        [
            row.larger(|run| run.self_share),
            row.larger(|run| run.share),
        ]
    };
    let sizes = (rows.iter().zip(is_kept)).map(|(row, is_kept)| is_kept.then(|| size(row)));
    let sizes = Vec::from_iter(sizes);
    let sums = [0, 1].map(|kind| sizes.iter().flatten().map(|size| size[kind]).sum::<f64>());
    let part = |size: [f64; 2], kind: usize| size[kind] / sums[kind].max(f64::MIN_POSITIVE);
    let risk = |size| RISK * (0.75 * part(size, 0) + 0.25 * part(size, 1));
    sizes.iter().map(|size| size.map(risk)).collect()
}

/// Follows each change down, for as long as one callee holds more than half of it and has itself
/// been found to have changed.
fn name_causes(rows: &[Matched], changes: &mut [Option<Change>]) {
    let growth = |values: [Option<f64>; 2]| values[1].unwrap_or(0.0) - values[0].unwrap_or(0.0);
    let mut callees = vec![Vec::new(); rows.len()];
    let replaced = BTreeSet::from_iter(rows.iter().flat_map(|row| row.members.concat()));
    for (index, row) in rows.iter().enumerate() {
        if let Some(parent) = row.parent.filter(|_| !replaced.contains(&index)) {
            callees[parent].push(index);
        }
    }
    for index in 0..rows.len() {
        let sign = match changes[index].as_ref().map(|change| change.verdict) {
            Some(Verdict::Slower | Verdict::SlowerButSmall) => 1.0,
            Some(Verdict::Faster) => -1.0,
            _ => continue,
        };
        let cost = rows[index].typical(|run| run.mean.ns * run.calls_per_caller);
        let to_explain = sign * growth(cost);
        let mut cause = index;
        // How often `cause` is called for each call of the caller of the row that changed.
        let mut calls = rows[index].larger(|run| run.calls_per_caller);
        loop {
            let part = |callee: usize| {
                sign * calls * growth(rows[callee].typical(|run| run.ns_per_parent))
            };
            let has_changed =
                |&&callee: &&usize| match changes[callee].as_ref().map(|it| it.verdict) {
                    Some(Verdict::Slower | Verdict::SlowerButSmall | Verdict::New) => sign > 0.0,
                    Some(Verdict::Faster | Verdict::Vanished) => sign < 0.0,
                    _ => false,
                };
            let parts = callees[cause]
                .iter()
                .filter(has_changed)
                .map(|&callee| (callee, part(callee)));
            match parts.max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((callee, part)) if to_explain > 0.0 && part > to_explain / 2.0 => {
                    calls *= rows[callee].larger(|run| run.ns_per_parent / run.mean.ns.max(1.0));
                    cause = callee;
                }
                _ => break,
            }
        }
        let mut is_regression = false;
        if let Some(change) = &mut changes[index] {
            change.cause = Some(rows[cause].row.path.clone());
            is_regression = change.verdict == Verdict::Slower;
        }
        if let Some(change) = &mut changes[cause] {
            change.is_cause |= is_regression;
        }
    }
}
