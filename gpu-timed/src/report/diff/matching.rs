//! Finds the same row in every run.

use std::collections::{BTreeMap, BTreeSet};

use super::judge::Sides;
use super::noise::geometric_mean;
use super::run::{Figures, RunTime};
use crate::report::Row;

/// One row, in all the runs that have it.
pub(super) struct Matched<'a> {
    /// The row in the last of those runs, for its names.
    pub row: &'a Row,
    /// The index of the nearest caller on the same clock.
    pub parent: Option<usize>,
    /// Whether any old run has the row, and any new one, with or without a time.
    pub is_present: [bool; 2],
    pub sides: Sides,
    /// For a sum of new rows that have taken the place of old ones: the indices of each kind, largest first.
    pub members: [Vec<usize>; 2],
}

impl Matched<'_> {
    /// A figure's old and new value.
    pub fn typical(&self, figure: impl Fn(&Figures) -> f64) -> [Option<f64>; 2] {
        (self.sides.each_ref()).map(|runs| geometric_mean(runs.iter().map(&figure)))
    }

    /// The larger of a figure's old and new value.
    pub fn larger(&self, figure: impl Fn(&Figures) -> f64) -> f64 {
        let values = self.typical(figure).into_iter().flatten();
        values.fold(0.0, f64::max)
    }
}

/// Matches rows by path, function and clock. A caller comes before its callees.
///
/// A function that has moved to another module is known by its path alone. Fingerprints are used only
/// between rows that have all of those in common, because a fingerprint also changes with the way in
/// which the compiler spells a type.
pub(super) fn match_rows<'a>(sides: &'a [Vec<Vec<RunTime<'a>>>; 2]) -> Vec<Matched<'a>> {
    let runs = || (0..2).flat_map(|side| sides[side].iter().map(move |run| (side, run)));
    let mut functions = BTreeMap::<_, [BTreeSet<&String>; 2]>::new();
    for (side, RunTime { row, .. }) in
        runs().flat_map(|(side, run)| run.iter().map(move |it| (side, it)))
    {
        functions.entry((&row.path, row.clock())).or_default()[side].insert(&row.function);
    }
    let name = |row: &'a Row| {
        let [old, new] = &functions[&(&row.path, row.clock())];
        let has_moved = old.difference(new).count() == 1
            && new.difference(old).count() == 1
            && !(old.contains(&row.function) && new.contains(&row.function));
        (
            &row.path,
            (!has_moved).then_some(&row.function),
            row.clock(),
        )
    };

    let mut namesakes = BTreeSet::new();
    for (_, run) in runs() {
        let mut seen = BTreeSet::new();
        let names = run.iter().map(|each| name(each.row));
        namesakes.extend(names.filter(|&name| !seen.insert(name)));
    }

    let mut matched = Vec::<Matched>::new();
    let mut indices = BTreeMap::new();
    for (side, run) in runs() {
        let mut index_of_row = Vec::new();
        for RunTime {
            row,
            parent,
            figures,
        } in run
        {
            let sites = namesakes.contains(&name(row)).then_some(&row.sites);
            let index = *indices.entry((name(row), sites)).or_insert_with(|| {
                matched.push(Matched {
                    row,
                    parent: parent.map(|parent| index_of_row[parent]),
                    is_present: [false; 2],
                    sides: Sides::default(),
                    members: Default::default(),
                });
                matched.len() - 1
            });
            index_of_row.push(index);
            matched[index].row = row;
            matched[index].is_present[side] = true;
            matched[index].sides[side].extend(figures);
        }
    }
    matched
}

/// Adds a row for each set of new rows that stands where others have vanished: first the labels of
/// one function, and then whatever is left under each caller.
pub(super) fn add_replacements(rows: &mut Vec<Matched<'_>>, is_kept: &mut Vec<bool>) {
    let side_of = |row: &Matched| {
        [[true, false], [false, true]]
            .iter()
            .position(|it| *it == row.is_present)
    };
    let is_outermost = |row: &Matched| row.parent.is_none_or(|it| side_of(&rows[it]).is_none());
    let is_candidate = |&at: &usize| is_kept[at] && is_outermost(&rows[at]);
    let sided = (0..rows.len())
        .filter(is_candidate)
        .filter_map(|at| Some((at, side_of(&rows[at])?)));
    let mut left = Vec::from_iter(sided.filter(|&(at, side)| !rows[at].sides[side].is_empty()));
    left.sort_by(|a, b| {
        f64::total_cmp(
            &rows[b.0].larger(|it| it.share),
            &rows[a.0].larger(|it| it.share),
        )
    });
    for by_function in [true, false] {
        let mut groups = BTreeMap::<_, [Vec<usize>; 2]>::new();
        for (at, side) in left.drain(..) {
            let Matched { row, parent, .. } = rows[at];
            let key = (parent, row.clock(), by_function.then_some(&row.function));
            groups.entry(key).or_default()[side].push(at);
        }
        for members in groups.into_values() {
            if members.iter().any(Vec::is_empty) {
                left.extend(
                    (0..2).flat_map(|side| members[side].iter().map(move |&at| (at, side))),
                );
                continue;
            }
            let sides = [0, 1].map(|side| {
                sum(
                    members[side].iter().flat_map(|&at| &rows[at].sides[side]),
                    rows[members[side][0]].row.path.len() == 1,
                )
            });
            let Matched { row, parent, .. } = rows[members[1][0]];
            let is_present = [true; 2];
            rows.push(Matched {
                row,
                parent,
                is_present,
                sides,
                members,
            });
            is_kept.push(true);
        }
    }
}

/// The figures of several rows as one for each run. It counts as one call for each of the caller's.
/// Outermost rows have no caller, and go by the one that has most calls.
fn sum<'a>(parts: impl Iterator<Item = &'a Figures>, is_outermost: bool) -> Vec<Figures> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    parts.for_each(|part| runs.entry(part.run).or_default().push(part));
    let sum = |parts: Vec<&Figures>| {
        let most_calls = parts.iter().map(|it| it.calls).fold(1.0, f64::max);
        let scaled = parts.iter().map(|&&part| {
            let calls = if is_outermost {
                part.calls / most_calls
            } else {
                part.calls_per_caller
            };
            Figures {
                mean: part.mean.times(calls),
                median: part.median.times(calls),
                work: part.work.map(|it| Some(it? * calls)),
                calls_per_caller: 1.0,
                ..part
            }
        });
        scaled.reduce(|a, b| Figures {
            mean: a.mean.plus(b.mean),
            median: a.median.plus(b.median),
            work: [0, 1, 2].map(|unit| Some(a.work[unit]? + b.work[unit]?)),
            warm_calls: a.warm_calls + b.warm_calls,
            ns_per_parent: a.ns_per_parent + b.ns_per_parent,
            share: a.share + b.share,
            self_share: a.self_share + b.self_share,
            ..a
        })
    };
    runs.into_values().filter_map(sum).collect()
}
