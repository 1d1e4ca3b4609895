//! The reasons why two programs cannot be compared. Each error is a clause that gives the cause.

use std::collections::BTreeMap;

use super::devices::{check_devices, timed_devices};
use super::matching::Matched;
use super::{Change, Verdict};
use crate::report::{ClockId, NoteKind, Report, Row, units};

/// A comparison is refused if more than this share of the busiest clock's time has no verdict.
const MOST_UNJUDGED: f64 = 0.25;

pub(super) fn check_whole(side: &str, run: &Report) -> Result<(), String> {
    let faults = [
        (NoteKind::Unfinished, "did not finish its work"),
        (NoteKind::Killed, "was killed"),
        (NoteKind::InProgress, "was killed or is still going"),
    ];
    let found = faults
        .iter()
        .find_map(|&(kind, fault)| Some((fault, run.notes.iter().find(|it| it.is(kind))?)));
    found.map_or(Ok(()), |(fault, note)| {
        Err(format!(
            "the {side} run {fault}. {}",
            note.text.trim_end_matches('.')
        ))
    })
}

/// Refuses to pass a program on a small part of its time. A verdict on a caller covers its callees.
pub(super) fn check_judged(rows: &[Matched], changes: &[Option<Change>]) -> Result<(), String> {
    let verdict = |at: usize| Some(changes[at].as_ref()?.verdict);
    if (0..rows.len()).any(|at| verdict(at) == Some(Verdict::Slower)) {
        return Ok(());
    }
    let has_verdict = |at| {
        !matches!(
            verdict(at),
            None | Some(Verdict::New | Verdict::Vanished | Verdict::TooFewCalls)
        )
    };
    let mut is_covered = vec![false; rows.len()];
    let members = (0..rows.len())
        .filter(|&at| has_verdict(at))
        .flat_map(|at| rows[at].members.concat());
    members.for_each(|at| is_covered[at] = true);

    let mut unjudged = BTreeMap::<ClockId, Vec<(f64, &Row)>>::new();
    for (at, row) in rows
        .iter()
        .enumerate()
        .filter(|it| it.1.members[0].is_empty())
    {
        let is_in_judged = is_covered[at] || row.parent.is_some_and(|it| is_covered[it]);
        let [old, new] = row
            .sides
            .each_ref()
            .map(|runs| runs.iter().filter(|it| it.warm_calls > 0));
        let largest = |shares: &mut dyn Iterator<Item = f64>| shares.fold(0.0, f64::max);
        let share = match verdict(at) {
            _ if is_in_judged => 0.0,
            None | Some(Verdict::Vanished) => 0.0,
            // The new program has the calls, and no time for them.
            Some(Verdict::TooFewCalls) if row.sides[1].is_empty() => {
                largest(&mut old.map(|it| it.self_share * it.clock_share))
            }
            Some(Verdict::New | Verdict::TooFewCalls) => {
                largest(&mut new.map(|it| it.self_share * it.clock_share))
            }
            Some(_) => largest(&mut old.chain(new).map(|it| it.share * it.clock_share * it.lost)),
        };
        is_covered[at] = is_in_judged || has_verdict(at);
        unjudged
            .entry(row.row.clock())
            .or_default()
            .push((share, row.row));
    }
    for (clock, parts) in unjudged {
        let share: f64 = parts.iter().map(|it| it.0).sum();
        if let Some((_, row)) = parts
            .iter()
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|_| share > MOST_UNJUDGED)
        {
            return Err(format!(
                "{} of the time cannot be judged, above all in `{}` on {clock}, whose calls are new, too few or not timed",
                units::percent(share.min(1.0)),
                row.path.join(" > "),
            ));
        }
    }
    Ok(())
}

pub(super) fn check_comparable(
    old: &[Report],
    new: &[Report],
    rows: &[Matched],
    is_kept: &[bool],
) -> Result<(), String> {
    for old in old {
        new.iter().try_for_each(|new| check_devices(old, new))?;
    }
    let is_common = |row: &&Matched| {
        let is_namesake = |&at: &usize| rows[at].row.function == row.row.function;
        row.sides.iter().all(|runs| !runs.is_empty()) && row.members[0].iter().all(is_namesake)
    };
    let mut common = rows.iter().filter(is_common).peekable();
    if common.peek().is_none() {
        return Err("they have no timed row in common".into());
    }
    let has_devices = old.iter().any(|run| !timed_devices(run).is_empty());
    if has_devices && common.all(|each| each.row.clock().is_host()) {
        return Err("they have no timed device row in common".into());
    }
    if !(rows.iter().zip(is_kept)).any(|(row, &is_kept)| is_kept && is_common(&row)) {
        return Err("the filters leave none of the timed rows that they have in common".into());
    }
    Ok(())
}
