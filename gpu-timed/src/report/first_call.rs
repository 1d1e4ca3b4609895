//! Keeps a row's first call, which often holds compilation, from misleading the reader.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::units::duration;
use super::{Note, NoteKind, Reason, Row, Time};

/// A cold cache explains a smaller excess, which changes no ranking that matters.
const LEAST_EXCESS_NS: u64 = 1_000_000;
/// Of two calls that are much alike, one is always the larger part.
const LEAST_RATIO: u64 = 3;
const ROWS_NAMED: usize = 3;

/// The note that names the rows whose total is mostly their first call, if there are any.
pub(crate) fn note<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<Note> {
    let rows = rows.filter_map(|row| Some((row, row.time.as_ref()?)));
    let mut rows = Vec::from_iter(rows.filter(|(_, time)| is_mostly_first_call(time)));
    // A caller's first call holds its callee's, and the callee is the better answer.
    let callers = rows
        .iter()
        .flat_map(|(row, _)| (1..row.path.len()).map(|depth| &row.path[..depth]));
    let callers = FxHashSet::from_iter(callers);
    rows.retain(|(row, _)| !callers.contains(&row.path[..]));
    rows.sort_by_key(|&(row, time)| (Reverse(time.first_ns), &row.path));
    let named = rows.iter().take(ROWS_NAMED).map(|(row, time)| {
        let (first, later) = (duration(time.first_ns), duration(time.mean_ns));
        format!("{} ({first}, then {later} a call)", row.path.join(" > "))
    });
    let more = match rows.len() {
        0 => return None,
        1..=ROWS_NAMED => String::new(),
        count => format!(" and {} more", count - ROWS_NAMED),
    };
    let text = format!(
        "{}{more}: the first call is most of the total, and may hold compilation or loading. \
         Percentiles and rates leave it out. For totals without it, call `gpu_timed::reset()` after warming up.",
        Vec::from_iter(named).join(", "),
    );
    Some(Note::new(NoteKind::FirstCall, text))
}

/// False for a single call, which is its own mean.
fn is_mostly_first_call(time: &Time) -> bool {
    time.first_ns > time.total_ns / 2
        && time.first_ns / LEAST_RATIO >= time.mean_ns
        && time.first_ns - time.mean_ns >= LEAST_EXCESS_NS
}

/// Work per second.
pub(crate) struct Rate {
    pub per_second: f64,
    pub unit: &'static str,
    /// The row does not say how much work its first call did, so it is taken to be the mean.
    pub assumes_equal_calls: bool,
}

impl Row {
    /// The rates of the calls after the first, or of the first if there is no other.
    pub(crate) fn rates(&self) -> Vec<Rate> {
        let Some(time) = self.time.as_ref().filter(|_| !self.at_floor) else {
            return Vec::new();
        };
        let first_ns = time.first_calls_ns();
        let later_ns = time.total_ns.saturating_sub(first_ns);
        let [first_bytes, first_flops, first_items] = self.first_work;
        let work = [
            (self.flops, first_flops, "FLOP"),
            (self.bytes, first_bytes, "B"),
            (self.items, first_items, "items"),
        ];
        let rate = |(all, first, unit): (Option<f64>, Option<f64>, _)| {
            let (amount, ns, assumes_equal_calls) = match first {
                _ if later_ns == 0 && time.max_ns > 0 => (all?, time.total_ns, false),
                Some(first) => (all? - first, later_ns, false),
                None if first_ns == 0 => (all?, later_ns, false),
                None => (all? / self.calls_in_total(), time.mean_ns, true),
            };
            let per_second = amount / (ns as f64 / 1e9);
            (per_second.is_finite() && per_second >= 0.0).then_some(Rate {
                per_second,
                unit,
                assumes_equal_calls,
            })
        };
        work.into_iter().filter_map(rate).collect()
    }

    /// The timed calls, and those that an estimate stands for.
    fn calls_in_total(&self) -> f64 {
        let estimated = [Reason::Sampling, Reason::Backlog].map(|it| self.untimed.get(&it));
        let counts = estimated.into_iter().flatten().chain([&self.timed]);
        counts.map(|&count| count as f64).sum()
    }
}
