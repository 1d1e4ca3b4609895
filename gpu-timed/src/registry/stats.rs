//! What one row has gathered.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::estimate::{Estimator, Sums};
use super::log::Counts;
use super::series::Series;
use super::{Call, HostSample, Measured, Outcome, RowId};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::report::{Reason, Row, Running, Time};

#[derive(Clone, Default)]
pub(super) struct Stats {
    timed: u64,
    pub causes: BTreeMap<Cause, u64>,
    withdrawn: u64,
    pub withdrawn_skips: u64,
    /// How many left-out calls the samples stand for, and how many of those belong to samples that
    /// stay out of the total, such as captured or failed ones.
    stood_for: u64,
    stood_for_in_vain: u64,
    /// The timed call that began first, which need not be the first to be read.
    first: Option<Box<(Call, Measured)>>,
    time: Series,
    host: Series,
    estimator: Estimator,
    has_work: [bool; 3],
    /// The time of all timed calls, by the caller's row that it lies in.
    pub within: Vec<Within>,
    /// The weighted time of callees that this row's finished calls have reported.
    pub callees_ns: u128,
    /// Over the timed calls, weighted: the host time of their callees.
    callees_host_ns: u128,
    host_bound: HostBound,
    /// The weighted time of the calls that overlapped an unrelated one.
    pub overlapped_ns: u128,
    /// How many timed calls had marks on the device.
    pub marked: u64,
    /// Calls on several streams of one device: how many parts are in, and the one that decides.
    partial: FxHashMap<(Tick, u32), (u16, Call, Outcome)>,
}

/// Weighted time that lies within one caller's row.
#[derive(Clone, Copy)]
pub(super) struct Within {
    pub caller: RowId,
    pub ns: u128,
    /// The part that the caller will not report itself, since it was not timed.
    pub unreported_ns: u128,
}

/// Weighted counts of timed calls. Only a sample is asked whether it had started.
#[derive(Clone, Default)]
struct HostBound {
    calls: u64,
    any_asked: bool,
    open_long: u64,
    /// Of those that were open long.
    asked: u64,
    had_started: u64,
}

impl HostBound {
    #[inline]
    fn add(&mut self, measured: &Measured, weight: u64) {
        self.calls += weight;
        self.any_asked |= measured.had_started.is_some();
        if measured.was_open_long {
            self.open_long += weight;
            let weight = weight * u64::from(measured.asked_one_in.max(1));
            self.asked += weight * u64::from(measured.had_started.is_some());
            self.had_started += weight * u64::from(measured.had_started == Some(true));
        }
    }

    fn share(&self) -> Option<f64> {
        // Without an answer the host may have set the time, which is all that the share claims.
        let started = match self.asked {
            0 => 1.0,
            asked => self.had_started as f64 / asked as f64,
        };
        self.any_asked
            .then(|| started * self.open_long as f64 / self.calls as f64)
    }
}

pub(super) fn reason(cause: Cause) -> Reason {
    use Cause::*;
    match cause {
        Capture => Reason::Capture,
        Unsupported(_) => Reason::Unsupported,
        Unsubmitted => Reason::Unsubmitted,
        Driver(_) | Source(_) | Panicked | NotLaunched => Reason::Error,
        OutOfOrder | StreamChanged | Impossible => Reason::Invalid,
        StreamFull | Overwritten | StreamCap | RowCap | DepthCap => Reason::Backlog,
    }
}

impl Stats {
    pub fn add(&mut self, call: &Call, outcome: Outcome) {
        let (mut call, mut outcome) = (*call, outcome);
        if call.parts > 1 {
            let Some(whole) = self.add_part(call, outcome) else {
                return;
            };
            (call, outcome) = whole;
        }
        let stands_for = u64::from(call.weight) - 1;
        self.stood_for += stands_for;
        match outcome {
            Outcome::Timed(measured) => {
                self.callees_ns += u128::from(measured.callees_ns);
                self.host_bound.add(&measured, call.weight.into());
                self.marked += u64::from(measured.has_floor);
                if measured.overlapped {
                    self.overlapped_ns += u128::from(measured.ns) * u128::from(call.weight);
                }
                self.add_timed(&call, &measured);
            }
            Outcome::Untimed(cause) => {
                *self.causes.entry(cause).or_default() += 1;
                match reason(cause) {
                    Reason::Backlog => self.estimator.add_backlog(call.weight),
                    _ => self.stood_for_in_vain += stands_for,
                }
            }
            Outcome::Withdrawn => {
                self.withdrawn += 1;
                self.stood_for -= stands_for;
            }
        }
    }

    /// [`Stats::add`] for each of one thread's successive samples that are alike, at a third of the cost.
    pub fn add_run(&mut self, run: &[HostSample]) {
        let call = &run[0].call;
        if run.len() < 4
            || call.weight > 1
            || self
                .first
                .as_ref()
                .is_none_or(|first| call.began < first.0.began)
        {
            return run
                .iter()
                .for_each(|it| self.add(&it.call, Outcome::Timed(it.measured())));
        }
        let ns = self.time.add_all(run.iter().map(|sample| sample.ns));
        let mut sums = Sums {
            calls: run.len() as u64,
            ns,
            ..Sums::default()
        };
        for sample in run {
            // A call's callees on the host's clock are among those on any stream.
            if sample.callees_host_ns > 0 {
                self.callees_ns += u128::from(sample.callees_ns);
                self.callees_host_ns += u128::from(sample.callees_host_ns);
            }
            if sample.call.work.is_given() {
                self.note_work(&sample.call);
                if sample.call.is_outlier {
                    self.estimator.add(&sample.call, &sample.measured());
                    (sums.calls, sums.ns) = (sums.calls - 1, sums.ns - u128::from(sample.ns));
                } else {
                    sums.add_work(&sample.call, 1);
                }
            }
        }
        self.timed += run.len() as u64;
        self.add_within(call, ns);
        self.estimator.add_certain(sums);
    }

    fn note_work(&mut self, call: &Call) {
        for (has, amount) in self.has_work.iter_mut().zip(call.work.0) {
            *has |= !amount.is_nan();
        }
    }

    fn add_within(&mut self, call: &Call, weighted_ns: u128) {
        let at = self
            .within
            .iter()
            .position(|part| part.caller == call.within);
        let at = at.unwrap_or_else(|| {
            self.within.push(Within {
                caller: call.within,
                ns: 0,
                unreported_ns: 0,
            });
            self.within.len() - 1
        });
        self.within[at].ns += weighted_ns;
        if !call.caller_reports {
            self.within[at].unreported_ns += weighted_ns;
        }
    }

    /// Gives the whole call once all its parts are in: the longest, or one that has no time.
    fn add_part(&mut self, call: Call, outcome: Outcome) -> Option<(Call, Outcome)> {
        let key = (call.began, call.serial);
        let (parts, deciding_call, deciding) =
            self.partial.entry(key).or_insert((0, call, outcome));
        *parts += 1;
        match (&*deciding, &outcome) {
            (Outcome::Timed(longest), Outcome::Timed(this)) if this.ns <= longest.ns => {}
            (Outcome::Timed(_), _) => (*deciding_call, *deciding) = (call, outcome),
            _ => {}
        }
        let whole = (*parts == call.parts).then(|| self.partial.remove(&key))??;
        Some((whole.1, whole.2))
    }

    fn add_timed(&mut self, call: &Call, measured: &Measured) {
        let weight = u128::from(call.weight);
        self.timed += 1;
        self.callees_host_ns += u128::from(measured.callees_host_ns) * weight;
        self.add_within(call, u128::from(measured.ns) * weight);
        self.note_work(call);
        match &self.first {
            Some(first) if first.0.began <= call.began => self.add_later(call, measured),
            _ => self.replace_first(*call, *measured),
        }
    }

    #[cold]
    fn replace_first(&mut self, call: Call, measured: Measured) {
        if let Some(later) = self.first.replace(Box::new((call, measured))) {
            self.add_later(&later.0, &later.1);
        }
    }

    fn add_later(&mut self, call: &Call, measured: &Measured) {
        self.estimator.add(call, measured);
        self.time.add(measured.ns, call.weight);
        if let Some(ns) = measured.host_ns {
            self.host.add(ns, call.weight);
        }
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.time
            .mean()
            .or(self.first.as_ref().map(|first| first.1.ns))
    }

    /// The row's figures, with no callee taken off `time` yet. `None` if it has no call.
    /// `counts` must have been read after these statistics, so that they hold every call here.
    pub fn figures(&self, counts: &Counts, recursive_calls: u64, is_on_host: bool) -> Option<Row> {
        let started = counts.started.get().saturating_sub(self.withdrawn);
        let skipped = counts.skipped.get().saturating_sub(self.withdrawn_skips);
        let resolved = self.timed + self.causes.values().sum::<u64>();
        let mut row = Row {
            calls: started.max(resolved) + skipped,
            timed: self.timed,
            recursive_calls,
            host_bound: self.host_bound.share(),
            ..Row::default()
        };
        let causes = self
            .causes
            .iter()
            .map(|(&cause, &count)| (reason(cause), count));
        let others = [
            (Reason::Sampling, skipped),
            (Reason::Pending, started.saturating_sub(resolved)),
        ];
        for (reason, count) in causes.chain(others).filter(|&(_, count)| count > 0) {
            *row.untimed.entry(reason).or_default() += count;
        }
        if let Some(first) = &self.first {
            self.add_times(&mut row, first, skipped, is_on_host);
        }
        (row.calls + row.recursive_calls > 0).then_some(row)
    }

    fn add_times(&self, row: &mut Row, first: &(Call, Measured), skipped: u64, is_on_host: bool) {
        let backlog = row.untimed.get(&Reason::Backlog).copied().unwrap_or(0);
        let estimated = skipped + backlog > 0;
        let in_vain = u128::from(skipped) * u128::from(self.stood_for_in_vain)
            / u128::from(self.stood_for.max(1));
        let skipped = skipped - in_vain as u64;

        let mut first_sums = Sums::default();
        first_sums.add(&first.0, &first.1, 1);
        let total = first_sums.plus(self.estimator.total(skipped + backlog));
        let running = first_sums.plus(self.estimator.running());
        let whole = |ns: u128| u64::try_from(ns).unwrap_or(u64::MAX);

        let mut time = self.time.time(first.1.ns);
        let margin = self
            .estimator
            .margin_ns(skipped, backlog, time.stddev_ns, time.max_ns);
        time = Time {
            total_ns: whole(total.ns),
            self_ns: whole(total.ns),
            estimated,
            self_estimated: estimated,
            margin_ns: estimated.then_some(margin),
            ..time
        };
        let host = match first.1.host_ns {
            Some(first_ns) => {
                let (host, total_ns) = (self.host.time(first_ns), whole(total.host_ns));
                // Only the spread of the device's times is kept, so this takes it to be alike.
                let margin = margin as f64 * total_ns as f64 / time.total_ns.max(1) as f64;
                let margin_ns = estimated.then_some(margin as u64);
                let host = Time {
                    total_ns,
                    estimated,
                    self_estimated: estimated,
                    margin_ns,
                    ..host
                };
                Some((host, running.host_ns))
            }
            None => is_on_host.then(|| (time.clone(), running.ns)),
        };
        row.host = host.as_ref().map(|(host, weighted_ns)| {
            let share = self.callees_host_ns as f64 / (*weighted_ns).max(1) as f64;
            let callees_ns = (host.total_ns as f64 * share).round() as u64;
            Time {
                self_ns: host.total_ns.saturating_sub(callees_ns),
                ..host.clone()
            }
        });
        row.time = Some(time);

        let work = |sums: Sums| {
            [0, 1, 2].map(|kind| {
                Some(sums.work[kind]).filter(|sum| self.has_work[kind] && sum.is_finite())
            })
        };
        [row.bytes, row.flops, row.items] = work(total);
        row.first_work = first.0.work.amounts();
        let [bytes, flops, items] = work(running);
        row.running = Some(Running {
            calls: running.calls,
            time_ns: whole(running.ns),
            host_ns: host.map(|(_, ns)| whole(ns)),
            bytes,
            flops,
            items,
        });
    }
}
