//! What one row has gathered.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::counts::Totals;
use super::estimator::Estimator;
use super::guess::Evidence;
use super::self_time::Nesting;
use super::series::Series;
use super::{Measured, Outcome, Sample, Work};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::report::{Reason, Row, Time};

#[derive(Clone, Default)]
pub(super) struct Stats {
    pub causes: BTreeMap<Cause, u64>,
    withdrawn: u64,
    /// How many left-out calls belong to samples that stay out of the total, such as captured or
    /// failed ones.
    stood_for_in_vain: u64,
    /// The timed call that began first, which need not be the first to be read.
    first: Option<(Sample, Measured)>,
    estimator: Estimator,
    /// Of the samples that count in the total.
    work: Work,
    pub nesting: Nesting,
    host_bound: HostBound,
    pub evidence: Evidence,
    /// The weighted time of the calls that overlapped an unrelated one.
    overlapped_ns: u64,
    /// How many timed calls had marks on the device.
    pub marked: u64,
    /// Calls on several streams of one device: how many parts are in, and the one that decides.
    partial: FxHashMap<(Tick, u32), (u16, Sample, Outcome)>,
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

fn reason(cause: Cause) -> Reason {
    use Cause::*;
    match cause {
        Capture => Reason::Capture,
        Cancelled => Reason::Cancelled,
        Unsupported(_) => Reason::Unsupported,
        UnknownStream => Reason::UnknownStream,
        Unsubmitted => Reason::Unsubmitted,
        Driver(_) | Source(_) | Panicked | NotLaunched => Reason::Error,
        OutOfOrder | StreamChanged | Impossible | Withdrawn => Reason::Invalid,
        Thinned | StreamFull | Overwritten | StreamCap => Reason::Backlog,
    }
}

impl Stats {
    #[inline(never)]
    pub fn add(&mut self, sample: &Sample, outcome: &Outcome) {
        match outcome {
            _ if sample.parts > 1 => self.add_part(sample, outcome),
            Ok(measured) => self.add_timed::<false>(sample, measured),
            Err(cause) => self.add_untimed(sample, *cause),
        }
    }

    /// Adds the whole call once all its parts are in: the longest, or one that has no time.
    #[cold]
    fn add_part(&mut self, sample: &Sample, outcome: &Outcome) {
        let key = (sample.began, sample.serial);
        let (parts, deciding_sample, deciding) =
            (self.partial.entry(key)).or_insert((0, *sample, *outcome));
        *parts += 1;
        if deciding.is_ok_and(|longest| !outcome.is_ok_and(|this| this.ns <= longest.ns)) {
            (*deciding_sample, *deciding) = (*sample, *outcome);
        }
        if *parts == sample.parts
            && let Some((_, whole, outcome)) = self.partial.remove(&key)
        {
            self.add(&Sample { parts: 1, ..whole }, &outcome);
        }
    }

    #[cold]
    fn add_untimed(&mut self, sample: &Sample, cause: Cause) {
        if cause == Cause::Withdrawn {
            self.withdrawn += u64::from(!sample.is_recursive);
            return;
        }
        if sample.is_recursive {
            // Its work is within the time of the outer call.
            return self.work.add(&sample.work);
        }
        *self.causes.entry(cause).or_default() += 1;
        if reason(cause) != Reason::Backlog {
            self.stood_for_in_vain += u64::from(sample.weight - 1);
            return;
        }
        self.work.add(&sample.work);
        if cause != Cause::Thinned {
            self.estimator.add_blind(sample.weight);
        }
    }

    /// `IS_PLAIN` says that the sample [is](Sample::is_plain).
    #[inline(always)]
    pub fn add_timed<const IS_PLAIN: bool>(&mut self, sample: &Sample, measured: &Measured) {
        let weight = if IS_PLAIN { 1 } else { sample.weight };
        let is_recursive = !IS_PLAIN && sample.is_recursive;
        self.nesting.add(sample, weight, is_recursive, measured);
        if sample.work.is_given() {
            self.work.add(&sample.work);
        }
        self.marked += u64::from(measured.has_floor);
        if measured.overlapped {
            let ns = measured.ns.saturating_mul(weight.into());
            self.overlapped_ns = self.overlapped_ns.saturating_add(ns);
        }
        if is_recursive {
            return;
        }
        if measured.host_ns.is_some() {
            self.host_bound.add(measured, weight.into());
        }
        match (self.first.as_ref()).is_some_and(|first| first.0.began <= sample.began) {
            true => (self.estimator).add(weight, !IS_PLAIN && sample.is_outlier, measured),
            false => self.replace_first(sample, measured.ns, measured.host_ns, measured.floor_ns),
        }
    }

    /// Takes the times one by one, so that a [`Measured`] can stay in registers.
    #[cold]
    fn replace_first(&mut self, sample: &Sample, ns: u64, host_ns: Option<u64>, floor_ns: u32) {
        let mut times = Measured::default();
        (times.ns, times.host_ns, times.floor_ns) = (ns, host_ns, floor_ns);
        if let Some((later, times)) = self.first.replace((*sample, times)) {
            self.estimator.add(later.weight, later.is_outlier, &times);
        }
    }

    pub fn mean_ns(&self) -> Option<u64> {
        (self.estimator.time.mean()).or(self.first.as_ref().map(|first| first.1.ns))
    }

    /// The row's figures, with no callee taken off yet.
    /// `counts` must have been read after these statistics, so that they hold every call here.
    pub fn figures(&self, counts: &Totals, is_on_host: bool) -> Row {
        let started = counts.started.saturating_sub(self.withdrawn);
        let timed = self.estimator.time.measured.count + u64::from(self.first.is_some());
        let resolved = timed + self.causes.values().sum::<u64>();
        let mut row = Row {
            calls: started.max(resolved) + counts.skipped,
            timed,
            recursive_calls: counts.recursive,
            host_bound: self.host_bound.share(),
            overlapped_ns: self.overlapped_ns,
            ..Row::default()
        };
        let causes = (self.causes.iter()).map(|(&cause, &count)| (reason(cause), count));
        let others = [
            (Reason::Sampling, counts.skipped),
            (Reason::Pending, started.saturating_sub(resolved)),
        ];
        for (reason, count) in causes.chain(others).filter(|&(_, count)| count > 0) {
            *row.untimed.entry(reason).or_default() += count;
        }
        self.add_totals(&mut row, counts, is_on_host);
        // Replays overlap when they are long, so those that were timed cannot stand for many others.
        let overwritten = self.causes.get(&Cause::Overwritten).copied().unwrap_or(0);
        if overwritten * 100 > overwritten + timed
            || timed == 1 && row.untimed.contains_key(&Reason::Backlog)
        {
            row.withhold_time(Reason::Backlog);
            row.host = None;
        }
        row
    }

    fn add_totals(&self, row: &mut Row, counts: &Totals, is_on_host: bool) {
        let (Some((sample, first)), estimator) = (&self.first, &self.estimator) else {
            return;
        };
        let mut running = estimator.running(first);
        // Calls that were left out would have been captured, or have failed, as often as the samples.
        let in_vain = self.stood_for_in_vain as f64;
        let counting = 1.0 - in_vain / (in_vain + running.draw.others() as f64).max(1.0);
        let backlog = row.untimed.get(&Reason::Backlog).copied().unwrap_or(0);
        let left_out = counts.skipped as f64 * counting + backlog as f64;

        let estimated = counts.skipped + backlog > 0;
        let [total_ns, host_ns] = estimator.total_ns(first, left_out);
        let margin_ns = (running.draw.margin_ns(left_out, row.timed)).filter(|_| estimated);
        let time = |series: &Series, first_ns: u64, ns: u64| Time {
            total_ns: ns,
            estimated,
            self_estimated: estimated,
            // Only the spread on the row's clock is kept, so this takes the host's to be alike.
            margin_ns: margin_ns
                .map(|it| (it as f64 * (ns as f64 / total_ns.max(1) as f64)) as u64),
            ..series.time(first_ns)
        };
        row.time = Some(time(&estimator.time, first.ns, total_ns));
        row.host = first.host_ns.map(|ns| time(&estimator.host, ns, host_ns));
        if row.host.is_none() {
            row.host = row.time.clone().filter(|_| is_on_host);
            running.host_ns = is_on_host.then_some(running.time_ns);
        }

        let work = |share_of_left_out: f64| {
            let mut work = counts.work.times(share_of_left_out);
            work.add(&self.work);
            work.figures()
        };
        [row.bytes, row.flops, row.items] = work(counting);
        [running.bytes, running.flops, running.items] = work(1.0);
        row.first_work = sample.work.figures();
        row.running = Some(running);
    }
}
