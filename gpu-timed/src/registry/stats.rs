//! What a row has gathered since the last reset.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::series::Series;
use super::{Brief, Cause, Measured, Outcome, RowId, Sample, Tally, Ticket};
use crate::report::{Reason, Row};

#[derive(Default)]
pub(super) struct Stats {
    tallies: Vec<Arc<Tally>>,
    /// The counts of threads that have let go of their tallies.
    settled: Box<Tally>,
    withdrawn: u64,
    pub causes: BTreeMap<Cause, u64>,
    pub timed: u64,
    /// How many left-out calls the samples stand for, and how many of those belong to samples that
    /// stay out of the total, such as captured or failed ones.
    stood_for: u64,
    stood_for_in_vain: u64,
    /// The timed call that began first, which need not be the first to be read.
    first: Option<(Ticket, Measured)>,
    time: Series,
    host: Series,
    /// Weighted sums over the calls in `time`.
    weight: u64,
    work: [Option<f64>; 3],
    /// The weighted time of all timed calls, by their `within`.
    within: Vec<(RowId, u128)>,
    secondary: u64,
    /// Weighted: the calls at whose return the stream was asked, and those at which it was dry.
    asked: u64,
    ran_dry: u64,
    pub cost_ns: u64,
}

impl Stats {
    pub fn new_tally(&mut self) -> Arc<Tally> {
        let settled = &self.settled;
        self.tallies.retain_mut(|tally| {
            Arc::get_mut(tally)
                .map(|orphan| settled.add(orphan))
                .is_none()
        });
        let tally = Arc::<Tally>::default();
        self.tallies.push(tally.clone());
        tally
    }

    #[inline]
    pub fn add(&mut self, Sample { ticket, outcome }: &Sample) {
        let stands_for = u64::from(ticket.weight) - 1;
        self.stood_for += stands_for;
        match outcome {
            Outcome::Timed(measured) => self.add_timed(ticket, measured),
            Outcome::Untimed(cause) => self.add_untimed(*cause, stands_for),
            Outcome::Withdrawn => self.withdrawn += 1,
        }
    }

    /// [`Stats::add`] for each of one thread's successive calls of one kind.
    #[inline(always)]
    pub fn add_run(&mut self, run: &[Brief]) {
        let Brief { kind, began, .. } = run[0];
        if self
            .first
            .as_ref()
            .is_none_or(|(first, _)| first.began > began)
        {
            return run.iter().for_each(|brief| self.add(&brief.in_full()));
        }
        let (calls, weight) = (run.len() as u64, u64::from(kind.weight));
        self.timed += calls;
        self.weight += calls * weight;
        self.stood_for += calls * (weight - 1);
        let ns = self.time.add(run.iter().map(|brief| brief.ns), kind.weight);
        self.add_within(kind.within, ns);
    }

    #[inline(always)]
    fn add_within(&mut self, caller: RowId, weighted_ns: u128) {
        match self.within.iter_mut().find(|part| part.0 == caller) {
            Some(part) => part.1 += weighted_ns,
            None => self.within.push((caller, weighted_ns)),
        }
    }

    #[cold]
    fn add_untimed(&mut self, cause: Cause, stands_for: u64) {
        *self.causes.entry(cause).or_default() += 1;
        if cause.reason() != Reason::Backlog {
            self.stood_for_in_vain += stands_for;
        }
    }

    #[inline]
    fn add_timed(&mut self, ticket: &Ticket, measured: &Measured) {
        let weight = u64::from(ticket.weight);
        self.timed += 1;
        self.secondary += u64::from(ticket.secondary);
        self.cost_ns += u64::from(measured.cost_ns);
        if let Some(ran_dry) = measured.ran_dry {
            self.asked += weight;
            self.ran_dry += weight * u64::from(ran_dry);
        }
        self.add_within(ticket.within, u128::from(measured.ns) * u128::from(weight));
        match &self.first {
            Some((first, _)) if first.began <= ticket.began => self.add_later(ticket, measured),
            _ => self.replace_first(ticket, measured),
        }
    }

    #[cold]
    fn replace_first(&mut self, ticket: &Ticket, measured: &Measured) {
        if let Some((ticket, measured)) = self.first.replace((*ticket, *measured)) {
            self.add_later(&ticket, &measured);
        }
    }

    #[inline]
    fn add_later(&mut self, ticket: &Ticket, measured: &Measured) {
        self.weight += u64::from(ticket.weight);
        self.time.add([measured.ns], ticket.weight);
        if let Some(ns) = measured.host_ns {
            self.host.add([ns], ticket.weight);
        }
        for (sum, amount) in self.work.iter_mut().zip(ticket.work.0) {
            if !amount.is_nan() {
                *sum.get_or_insert(0.0) += amount * f64::from(ticket.weight);
            }
        }
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.time.mean().or(self.first.map(|first| first.1.ns))
    }

    /// The share of this row's time that lies in each caller's row on the same stream.
    pub fn shares_within(&self) -> impl Iterator<Item = (RowId, f64)> {
        let all: u128 = self.within.iter().map(|part| part.1).sum();
        let parts = self
            .within
            .iter()
            .filter(|part| part.0 != RowId::NONE && part.1 > 0);
        parts.map(move |&(row, ns)| (row, ns as f64 / all as f64))
    }

    /// The share of this row's host time that is in no other row of the same calls.
    pub fn primary_share(&self) -> f64 {
        1.0 - self.secondary as f64 / self.timed.max(1) as f64
    }

    /// The row's figures, with no callee taken off yet. `None` if it has no call.
    pub fn figures(&self, host_is_time: bool) -> Option<Row> {
        let tally = Tally::default();
        tally.add(&self.settled);
        self.tallies.iter().for_each(|each| tally.add(each));
        let started = tally.started.get() - self.withdrawn;
        let mut row = Row {
            calls: started + tally.skipped.get(),
            timed: self.timed,
            recursive_calls: tally.recursive.get(),
            host_bound: (self.asked > 0).then(|| self.ran_dry as f64 / self.asked as f64),
            ..Row::default()
        };
        if row.calls + row.recursive_calls == 0 {
            return None;
        }
        let pending = started - self.timed - self.causes.values().sum::<u64>();
        let causes = self
            .causes
            .iter()
            .map(|(cause, &count)| (cause.reason(), count));
        for (reason, count) in causes.chain([
            (Reason::Sampling, tally.skipped.get()),
            (Reason::Pending, pending),
        ]) {
            if count > 0 {
                *row.untimed.entry(reason).or_default() += count;
            }
        }
        if let Some((ticket, first)) = &self.first {
            let left_out: u64 = [Reason::Sampling, Reason::Backlog]
                .iter()
                .filter_map(|it| row.untimed.get(it))
                .sum();
            let in_vain = u128::from(tally.skipped.get()) * u128::from(self.stood_for_in_vain)
                / u128::from(self.stood_for.max(1));
            let later = self.timed - 1 + left_out - in_vain as u64;
            row.time = Some(self.time.time(first.ns, later, left_out > 0));
            row.host = match first.host_ns.or(self.host.mean()) {
                Some(ns) => Some(self.host.time(ns, later, left_out > 0)),
                None => row.time.clone().filter(|_| host_is_time),
            };
            row.first_work = ticket.work.0.map(|it| Some(it).filter(|it| !it.is_nan()));
            let sum = |kind: usize| {
                let parts = row.first_work[kind].into_iter().chain(self.work[kind]);
                parts.reduce(|a, b| a + b).filter(|sum| sum.is_finite())
            };
            row.running = Some(crate::report::Running {
                calls: self.weight + 1,
                time_ns: first.ns.saturating_add(self.time.sum as u64),
                host_ns: first
                    .host_ns
                    .map(|ns| ns + self.host.sum as u64)
                    .or(host_is_time.then(|| first.ns.saturating_add(self.time.sum as u64))),
                bytes: sum(0),
                flops: sum(1),
                items: sum(2),
            });
            let scale = later as f64 / self.weight.max(1) as f64;
            [row.bytes, row.flops, row.items] = [0, 1, 2].map(|kind| {
                let first = Some(ticket.work.0[kind]).filter(|amount| !amount.is_nan());
                let sum = first
                    .into_iter()
                    .chain(self.work[kind].map(|sum| sum * scale))
                    .reduce(|a, b| a + b);
                sum.filter(|sum| sum.is_finite())
            });
        }
        Some(row)
    }
}
