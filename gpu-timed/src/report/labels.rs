//! Labels as people number them: their order, and which of them are one row.

use std::collections::{BTreeMap, BTreeSet};

/// A series of up to this many labels under one caller keeps a row for each.
const HANDFUL: usize = 5;

/// What stands in the brackets of the row that sums each of `labels`. A label that is missing keeps
/// a row of its own.
///
/// Only a numbered series is summed, such as `decode 0` to `decode 31`. Labels that differ in their
/// words name different things.
pub(super) fn summaries<'a>(labels: &BTreeSet<&'a str>) -> BTreeMap<&'a str, String> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for &label in labels.iter().filter(|_| labels.len() > HANDFUL) {
        all.entry(series(label)).or_default().push(label);
    }
    all.retain(|_, members| members.len() > HANDFUL);
    let is_only = all.len() == 1;
    let summaries = all.into_iter().flat_map(|(series, members)| {
        let summary = match is_only && (members.len() == labels.len() || series == "*") {
            true => super::units::counted(members.len() as u64, "label"),
            false => series,
        };
        members.into_iter().map(move |it| (it, summary.clone()))
    });
    summaries.collect()
}

/// `layers.*.mlp` for `layers.12.mlp`.
fn series(label: &str) -> String {
    if label.parse::<f64>().is_ok_and(f64::is_finite) {
        return "*".into();
    }
    let masked = |(is_number, run)| if is_number { "*" } else { run };
    runs(label).map(masked).collect()
}

/// A sort key that puts `2` before `10`, `layer 2` before `layer 10` and `0.25` before `0.5`.
pub(crate) fn natural(text: &str) -> impl Ord + use<'_> {
    let number = text.parse::<f64>().ok().filter(|it| it.is_finite());
    let billionths = number.map_or(i128::MAX, |number| (number * 1e9) as i128);
    let runs = runs(text).map(|(is_number, run)| match is_number {
        true => {
            let digits = run.trim_start_matches('0');
            (digits.len(), digits)
        }
        false => (usize::MAX, run),
    });
    (billionths, Vec::from_iter(runs), text)
}

/// The runs of digits and of other characters, each with whether it is a number.
fn runs(mut text: &str) -> impl Iterator<Item = (bool, &str)> {
    std::iter::from_fn(move || {
        let is_number = text.chars().next()?.is_ascii_digit();
        let end = text.find(|c: char| c.is_ascii_digit() != is_number);
        let run;
        (run, text) = text.split_at(end.unwrap_or(text.len()));
        Some((is_number, run))
    })
}
