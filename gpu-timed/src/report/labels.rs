//! Labels as people number them: their order, and which of them are one row.

use std::collections::{BTreeMap, BTreeSet};

/// A function with up to this many labels under one caller keeps a row for each.
const HANDFUL: usize = 5;
/// Enough for the seven projections of a transformer's layer.
const MOST_SERIES: usize = 8;

/// What stands in the brackets of the row that sums each of `labels`, or `None` if they are few.
///
/// Labels that fall into a few numbered series, such as `prefill 7` and `decode 7`, get a row for
/// each series, because the words then say what the reader wants to compare.
pub(super) fn summaries<'a>(labels: &BTreeSet<&'a str>) -> Option<BTreeMap<&'a str, String>> {
    if labels.len() <= HANDFUL {
        return None;
    }
    let mut summaries: BTreeMap<_, _> = labels.iter().map(|&it| (it, series(it))).collect();
    let mut sizes = BTreeMap::<_, usize>::new();
    for series in summaries.values() {
        *sizes.entry(series).or_default() += 1;
    }
    if !(2..=MOST_SERIES).contains(&sizes.len()) || sizes.values().any(|&size| size <= HANDFUL) {
        let all = super::units::counted(labels.len() as u64, "label");
        summaries.values_mut().for_each(|it| it.clone_from(&all));
    }
    Some(summaries)
}

/// `layers.*.mlp` for `layers.12.mlp`.
fn series(label: &str) -> String {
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
