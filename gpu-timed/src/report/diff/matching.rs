//! Finds the same row in every run.

use std::collections::{BTreeMap, BTreeSet};

use super::judge::Sides;
use super::noise::geometric_mean;
use super::run::{Figures, Measured};
use crate::report::Row;

/// One row, in all the runs that have it.
pub(super) struct Matched<'a> {
    /// The row in the last of those runs, for its names.
    pub row: &'a Row,
    /// The index of the nearest caller on the same clock.
    pub parent: Option<usize>,
    /// Whether any old run has the row, and any new one, with or without a time.
    pub is_present: [bool; 2],
    pub sides: Sides<'a>,
}

impl Matched<'_> {
    /// A figure's old and new value.
    pub fn typical(&self, figure: impl Fn(&Figures) -> f64) -> [Option<f64>; 2] {
        (self.sides.each_ref()).map(|runs| geometric_mean(runs.iter().map(|run| figure(run))))
    }

    /// The larger of a figure's old and new value.
    pub fn larger(&self, figure: impl Fn(&Figures) -> f64) -> f64 {
        let values = self.typical(figure).into_iter().flatten();
        values.fold(0.0, f64::max)
    }
}

/// Matches rows by path, function and clock. A caller comes before its callees.
///
/// Fingerprints are used only between rows that have all of those in common, because a fingerprint
/// also changes with the way in which the compiler spells a type.
pub(super) fn match_rows<'a>(sides: &'a [Vec<Vec<Measured<'a>>>; 2]) -> Vec<Matched<'a>> {
    let name = |row: &'a Row| (&row.path, &row.function, row.clock());
    let runs = || (0..2).flat_map(|side| sides[side].iter().map(move |run| (side, run)));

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
        for Measured {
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
