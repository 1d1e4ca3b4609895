//! Takes each row's callees off its total.
//!
//! Only the callees of calls that count in a row's total come off it, so not those of an open or
//! failed call. That is why a timed call reports its callees' time along with its own.

use super::summary::Summary;
use super::{Measured, RowId, Sample};

/// How one row's timed calls lie in others, and others in them. Times are weighted.
#[derive(Clone, Default)]
pub(super) struct Nesting {
    /// Most rows have one, so the latest is kept apart from the others.
    latest: Within,
    others: Vec<Within>,
    /// What this row's calls have reported of their callees on the same stream.
    pub callees_ns: u64,
    /// The host time of their callees on any stream.
    callees_host_ns: u64,
    /// The calls that lie inside another of this row, whose time is the row's own again.
    recursive_ns: u64,
    recursive_host_ns: u64,
}

/// Time that lies within the calls of one row.
#[derive(Clone, Copy, Default)]
struct Within {
    /// [`Sample::within`] and [`Sample::caller_reports`].
    caller: (RowId, bool),
    ns: u64,
}

#[inline(always)]
fn add(sum: &mut u64, ns: u64) {
    *sum = sum.saturating_add(ns);
}

impl Nesting {
    #[inline(always)]
    pub fn add(&mut self, sample: &Sample, weight: u32, is_recursive: bool, measured: &Measured) {
        let weighted = |ns: u64| ns.saturating_mul(weight.into());
        if self.latest.caller != (sample.within, sample.caller_reports) {
            self.turn_to((sample.within, sample.caller_reports));
        }
        add(&mut self.latest.ns, weighted(measured.ns));
        if measured.callees_ns | measured.callees_host_ns != 0 {
            let host_ns = weighted(measured.callees_host_ns);
            add(&mut self.callees_ns, measured.callees_ns);
            add(&mut self.callees_host_ns, host_ns);
        }
        if is_recursive {
            let host_ns = weighted(measured.host_ns.unwrap_or(measured.ns));
            add(&mut self.recursive_ns, weighted(measured.ns));
            add(&mut self.recursive_host_ns, host_ns);
        }
    }

    #[inline(never)]
    fn turn_to(&mut self, caller: (RowId, bool)) {
        let known = self.others.iter().position(|it| it.caller == caller);
        let next = known.map_or(Within { caller, ns: 0 }, |at| self.others.swap_remove(at));
        let last = std::mem::replace(&mut self.latest, next);
        self.others.extend(Some(last).filter(|last| last.ns > 0));
    }

    fn within(&self) -> impl Iterator<Item = &Within> {
        self.others.iter().chain([&self.latest])
    }
}

/// The callees' time within one row.
#[derive(Clone, Copy, Default)]
struct CalleeTime {
    weighted_ns: u128,
    /// The part in calls that were not timed, and so report nothing.
    unreported_ns: u128,
    /// By the callees' own totals, which is the better estimate of `weighted_ns`.
    total_ns: f64,
    is_estimated: bool,
}

/// `rows` has an entry for each of the registry's.
pub(super) fn subtract_callees(rows: &mut [Option<Summary>]) {
    let mut callees = vec![CalleeTime::default(); rows.len()];
    for Summary { row, nesting, .. } in rows.iter().flatten() {
        let Some(time) = &row.time else { continue };
        let all_ns: u128 = nesting.within().map(|part| u128::from(part.ns)).sum();
        let scale = (time.total_ns as f64 + nesting.recursive_ns as f64) / all_ns.max(1) as f64;
        for &Within { caller, ns } in nesting.within() {
            if let Some(sum) = callees.get_mut(caller.0.index()) {
                sum.weighted_ns += u128::from(ns);
                sum.unreported_ns += u128::from(if caller.1 { 0 } else { ns });
                sum.total_ns += ns as f64 * scale;
                sum.is_estimated |= time.estimated;
            }
        }
    }
    for (summary, callees) in rows.iter_mut().zip(callees) {
        let Some(Summary { row, nesting, .. }) = summary else {
            continue;
        };
        let mut ns = u128::from(nesting.callees_ns) + callees.unreported_ns;
        if callees.is_estimated {
            let share = ns as f64 / callees.weighted_ns.max(1) as f64;
            ns = (callees.total_ns * share).round() as u128;
        }
        if let Some(time) = &mut row.time {
            let ns = ns.saturating_sub(nesting.recursive_ns.into());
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
