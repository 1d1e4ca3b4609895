//! Adds rows up. Every result is independent of the order in which they are added.

use rustc_hash::FxHashMap;

use super::tree::add;
use super::{Row, Running, Time};

/// Rows on one clock, on their way to being one row.
pub(crate) struct RowSum {
    /// The names and counts so far.
    row: Row,
    time: Option<TimeSum>,
    host: Option<TimeSum>,
    work: WorkSum,
    first_work: WorkSum,
    running: RunningSum,
    host_bound_calls: Vec<f64>,
    /// The timed calls of the rows that have a `host_bound`.
    judged_calls: u64,
}

impl RowSum {
    pub fn new(like: &Row) -> Self {
        let row = Row {
            path: like.path.clone(),
            sites: like.sites.clone(),
            function: like.function.clone(),
            name: like.name.clone(),
            file: like.file.clone(),
            line: like.line,
            backend: like.backend,
            device: like.device,
            stream_source: like.stream_source,
            at_floor: true,
            ..Row::default()
        };
        Self {
            row,
            time: None,
            host: None,
            work: WorkSum::default(),
            first_work: WorkSum::default(),
            running: RunningSum::default(),
            host_bound_calls: Vec::new(),
            judged_calls: 0,
        }
    }

    pub fn add(&mut self, other: &Row) {
        let row = &mut self.row;
        if (&other.file, other.line) < (&row.file, row.line) {
            (row.file, row.line) = (other.file.clone(), other.line);
        }
        if other.label > row.label {
            row.label.clone_from(&other.label);
        }
        // A guess sorts last, so a sum with one in it stays marked.
        row.stream_source = row.stream_source.max(other.stream_source);
        row.is_async |= other.is_async;
        row.transfer |= other.transfer;
        row.at_floor &= other.at_floor || other.time.is_none();
        row.timed = row.timed.saturating_add(other.timed);
        row.recursive_calls = row.recursive_calls.saturating_add(other.recursive_calls);
        row.overlapped_ns = row.overlapped_ns.saturating_add(other.overlapped_ns);
        row.kernel_ns = row
            .kernel_ns
            .into_iter()
            .chain(other.kernel_ns)
            .reduce(u64::saturating_add);
        row.add_kernels(other);
        for (&reason, &count) in &other.untimed {
            add(&mut row.untimed, reason, count);
        }
        for (&rank, &ns) in &other.rank_totals_ns {
            add(&mut row.rank_totals_ns, rank, ns);
        }
        for (&rank, &ns) in &other.rank_first_ns {
            add(&mut row.rank_first_ns, rank, ns);
        }
        for (sum, time) in [(&mut self.time, &other.time), (&mut self.host, &other.host)] {
            if let Some(time) = time {
                sum.get_or_insert_default().add(time, other.timed.max(1));
            }
        }
        self.work.add([other.bytes, other.flops, other.items]);
        self.first_work.add(other.first_work);
        self.running.add(other);
        if let Some(share) = other.host_bound {
            self.host_bound_calls.push(share * other.timed as f64);
            self.judged_calls = self.judged_calls.saturating_add(other.timed);
        }
    }

    pub fn finish(self) -> Row {
        let [bytes, flops, items] = self.work.finish();
        let host_bound_calls = sum(self.host_bound_calls).filter(|_| self.judged_calls > 0);
        Row {
            calls: self.row.counted_calls(),
            at_floor: self.row.at_floor && self.time.is_some(),
            time: self.time.map(TimeSum::finish),
            host: self.host.map(TimeSum::finish),
            host_bound: host_bound_calls.map(|calls| calls / self.judged_calls as f64),
            bytes,
            flops,
            items,
            first_work: self.first_work.finish(),
            running: self.running.finish(),
            ..self.row
        }
    }
}

/// Floating-point terms are kept, and added in order of size at the end.
fn sum(mut terms: Vec<f64>) -> Option<f64> {
    terms.sort_by(f64::total_cmp);
    let sum = terms.into_iter().reduce(|sum, term| sum + term);
    sum.filter(|sum| sum.is_finite())
}

/// The terms of `bytes`, `flops` and `items`.
#[derive(Default)]
struct WorkSum([Vec<f64>; 3]);

impl WorkSum {
    fn add(&mut self, amounts: [Option<f64>; 3]) {
        for (terms, amount) in self.0.iter_mut().zip(amounts) {
            terms.extend(amount);
        }
    }

    fn finish(self) -> [Option<f64>; 3] {
        self.0.map(sum)
    }
}

#[derive(Default)]
struct RunningSum {
    counts: Running,
    work: WorkSum,
    /// Whether any row had running sums of its own, and not only totals that stand in for them.
    is_kept: bool,
}

impl RunningSum {
    fn add(&mut self, row: &Row) {
        let Some(running) = row.running_or_totals() else {
            return;
        };
        let counts = &mut self.counts;
        counts.calls = counts.calls.saturating_add(running.calls);
        counts.time_ns = counts.time_ns.saturating_add(running.time_ns);
        if let Some(ns) = running.host_ns {
            counts.host_ns = Some(ns.saturating_add(counts.host_ns.unwrap_or(0)));
        }
        self.work.add([running.bytes, running.flops, running.items]);
        self.is_kept |= row.running.is_some();
    }

    fn finish(self) -> Option<Running> {
        let [bytes, flops, items] = self.work.finish();
        self.is_kept.then_some(Running {
            bytes,
            flops,
            items,
            ..self.counts
        })
    }
}

#[derive(Default)]
struct TimeSum {
    totals: Time,
    first_calls_ns: u64,
    has_first: bool,
    /// The errors of separate estimates are independent, so their margins add in quadrature.
    squared_margins: u128,
    /// An estimate with no margin leaves the margin of the sum unknown.
    lacks_margin: bool,
    /// Every call but the first of each row.
    warm: Calls,
    /// The calls of rows that had only one, which count only if there is no warm call at all.
    lone: Calls,
}

impl TimeSum {
    fn add(&mut self, time: &Time, timed: u64) {
        let totals = &mut self.totals;
        totals.total_ns = totals.total_ns.saturating_add(time.total_ns);
        totals.self_ns = totals.self_ns.saturating_add(time.self_ns);
        totals.first_ns = totals.first_ns.max(time.first_ns);
        totals.estimated |= time.estimated;
        totals.self_estimated |= time.self_estimated;
        self.first_calls_ns = self.first_calls_ns.saturating_add(time.first_calls_ns());
        self.has_first |= time.first().is_some();
        let margin = u128::from(time.margin_ns.unwrap_or(0));
        self.squared_margins = self.squared_margins.saturating_add(margin * margin);
        self.lacks_margin |= time.estimated && time.margin_ns.is_none();
        if !time.histogram.is_empty() {
            self.warm.add(time, &time.histogram);
        } else if time.has_statistics() && timed > 1 {
            // All that is known of a row whose file has no histogram.
            let (calls, above_p50, above_p90) = (timed - 1, (timed - 1) / 2, (timed - 1) / 10);
            let steps = [
                (time.p50_ns, calls - above_p50),
                (time.p90_ns, above_p50 - above_p90),
                (time.p99_ns, above_p90),
            ];
            self.warm.add(time, &steps);
        } else if time.has_statistics() {
            self.lone.add(time, &[(time.first_ns, 1)]);
        }
    }

    fn finish(mut self) -> Time {
        let totals = &mut self.totals;
        totals.first_sum_ns =
            Some(self.first_calls_ns).filter(|&ns| ns != totals.first_ns || !self.has_first);
        totals.margin_ns =
            (totals.estimated && !self.lacks_margin).then(|| self.squared_margins.isqrt() as u64);
        let calls = if self.warm.weight > 0 {
            self.warm
        } else {
            self.lone
        };
        if calls.weight == 0 {
            return self.totals;
        }
        let mut histogram: Vec<_> = calls.buckets.into_iter().collect();
        histogram.sort_unstable();
        if self.has_first && calls.weight == 1 && histogram[0].0 == self.totals.total_ns {
            histogram.clear();
        }
        // Taken about the rounded mean, so that the subtraction is exact.
        let (mean, rest) = (calls.sum / calls.weight, calls.sum % calls.weight);
        let squares = calls
            .squares
            .saturating_sub(mean.saturating_mul(calls.sum.saturating_add(rest)));
        let mut time = Time {
            mean_ns: mean as u64,
            stddev_ns: (squares / calls.weight).isqrt() as u64,
            min_ns: calls.min_ns.unwrap_or(0),
            max_ns: calls.max_ns,
            histogram,
            ..self.totals
        };
        time.set_percentiles();
        time
    }
}

#[derive(Default)]
struct Calls {
    weight: u128,
    sum: u128,
    squares: u128,
    min_ns: Option<u64>,
    max_ns: u64,
    buckets: FxHashMap<u64, u64>,
}

impl Calls {
    fn add(&mut self, time: &Time, buckets: &[(u64, u64)]) {
        let mut weight = 0;
        for &(ns, count) in buckets.iter().filter(|&&(_, count)| count > 0) {
            let bucket = self.buckets.entry(ns).or_default();
            *bucket = bucket.saturating_add(count);
            weight += u128::from(count);
        }
        let (mean, stddev) = (u128::from(time.mean_ns), u128::from(time.stddev_ns));
        let square = (mean * mean).saturating_add(stddev * stddev);
        self.weight += weight;
        self.sum = self.sum.saturating_add(weight.saturating_mul(mean));
        self.squares = self.squares.saturating_add(weight.saturating_mul(square));
        self.min_ns = Some(self.min_ns.unwrap_or(u64::MAX).min(time.min_ns));
        self.max_ns = self.max_ns.max(time.max_ns);
    }
}
