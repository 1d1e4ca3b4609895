//! Takes each row's callees off its total.
//!
//! Only the callees of calls that count in a row's total come off it, so not those of an open or
//! failed call. That is why a timed call reports its callees' time along with its own.

use super::summary::Summary;
use super::{Measured, RowId, Sample};

/// How one row's timed calls lie in others, and others in them. Times are weighted.
#[derive(Clone, Default)]
pub(super) struct Nesting {
    within: Vec<Within>,
    /// What this row's calls have reported of their callees on the same stream.
    callees_ns: u128,
    /// The host time of their callees on any stream.
    callees_host_ns: u128,
    /// The calls that lie inside another of this row, whose time is the row's own again.
    recursive_ns: u128,
    recursive_host_ns: u128,
}

/// Time that lies within the calls of one row.
#[derive(Clone, Copy)]
struct Within {
    caller: RowId,
    caller_reports: bool,
    ns: u128,
}

impl Nesting {
    #[inline]
    pub fn add(&mut self, sample: &Sample, measured: &Measured) {
        let weighted = |ns: u64| u128::from(ns) * u128::from(sample.weight);
        let (caller, caller_reports, ns) =
            (sample.within, sample.caller_reports, weighted(measured.ns));
        let is_same = |it: &&mut Within| it.caller == caller && it.caller_reports == caller_reports;
        match self.within.iter_mut().find(is_same) {
            Some(within) => within.ns += ns,
            None => self.within.push(Within {
                caller,
                caller_reports,
                ns,
            }),
        }
        if measured.callees_ns | measured.callees_host_ns != 0 {
            self.add_callees(measured.callees_ns);
            self.callees_host_ns += weighted(measured.callees_host_ns);
        }
        if sample.is_recursive {
            self.recursive_ns += ns;
            self.recursive_host_ns += weighted(measured.host_ns.unwrap_or(measured.ns));
        }
    }

    #[inline]
    pub fn add_callees(&mut self, weighted_ns: u64) {
        self.callees_ns += u128::from(weighted_ns);
    }
}

/// The callees' time within one row.
#[derive(Clone, Copy, Default)]
struct Callees {
    weighted_ns: u128,
    /// The part in calls that were not timed, and so report nothing.
    unreported_ns: u128,
    /// By the callees' own totals, which is the better estimate of `weighted_ns`.
    total_ns: f64,
    is_estimated: bool,
}

/// `rows` has an entry for each of the registry's.
pub(super) fn subtract_callees(rows: &mut [Option<Summary>]) {
    let mut callees = vec![Callees::default(); rows.len()];
    for Summary { row, nesting, .. } in rows.iter().flatten() {
        let Some(time) = &row.time else { continue };
        let all_ns: u128 = nesting.within.iter().map(|part| part.ns).sum();
        let scale = (time.total_ns as f64 + nesting.recursive_ns as f64) / all_ns.max(1) as f64;
        for part in &nesting.within {
            if let Some(sum) = callees.get_mut(part.caller.index()) {
                sum.weighted_ns += part.ns;
                sum.unreported_ns += if part.caller_reports { 0 } else { part.ns };
                sum.total_ns += part.ns as f64 * scale;
                sum.is_estimated |= time.estimated;
            }
        }
    }
    for (summary, callees) in rows.iter_mut().zip(callees) {
        let Some(Summary { row, nesting, .. }) = summary else {
            continue;
        };
        let mut ns = nesting.callees_ns + callees.unreported_ns;
        if callees.is_estimated {
            let share = ns as f64 / callees.weighted_ns.max(1) as f64;
            ns = (callees.total_ns * share).round() as u128;
        }
        if let Some(time) = &mut row.time {
            let ns = ns.saturating_sub(nesting.recursive_ns);
            time.self_ns = u128::from(time.total_ns).saturating_sub(ns) as u64;
            time.self_estimated |= callees.is_estimated;
        }
        let weighted_ns = row.running.as_ref().and_then(|running| running.host_ns);
        if let Some((host, weighted_ns)) = row.host.as_mut().zip(weighted_ns) {
            let ns = (nesting.callees_host_ns).saturating_sub(nesting.recursive_host_ns);
            let ns = host.total_ns as f64 * (ns as f64 / weighted_ns.max(1) as f64);
            host.self_ns = host.total_ns.saturating_sub(ns.round() as u64);
            host.self_estimated |= callees.is_estimated;
        }
    }
}
