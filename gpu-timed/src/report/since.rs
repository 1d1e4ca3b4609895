//! The calls between two snapshots of one process.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::pairing::pair;
use super::{ClockId, Note, NoteKind, Reason, Report, Row, Running, Time, units};
use crate::base::{Error, ErrorKind};

impl Report {
    /// The calls that finished between `earlier` and this report, which are two snapshots of one
    /// process. Totals, percentiles and `wall_ns` are those of that interval alone.
    ///
    /// Calls that are unfinished in this report are `pending`, and a row with no call is left out.
    /// After a [`reset`](crate::reset) between the two, the interval begins at the reset.
    ///
    /// Without sampling, counts and totals are exact, and the shortest and longest call are within 1%.
    /// With sampling, the total is estimated from the interval's own samples, and has its own margin.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let stream = gpu_timed::mock::Clock::new().stream(0);
    /// let serve = |requests, millis| {
    ///     for _ in 0..requests {
    ///         let _request = gpu_timed::scope!("request", stream = &stream);
    ///         stream.launch(Duration::from_millis(millis));
    ///     }
    ///     gpu_timed::flush();
    ///     gpu_timed::snapshot()
    /// };
    /// let earlier = serve(1000, 1);
    /// let recent = serve(3, 100).since(&earlier)?;
    /// assert_eq!(recent.rows[0].calls, 3);
    /// assert_eq!(recent.rows[0].time.as_ref().unwrap().total_ns, 300_000_000);
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the reports are of different processes or in the wrong order, or if either is merged,
    /// filtered or itself an interval.
    pub fn since(&self, earlier: &Report) -> Result<Report, Error> {
        check(self, earlier)?;
        let was_reset = self.resets != earlier.resets;
        let start = Report::default();
        let earlier = if was_reset { &start } else { earlier };

        let since = |(row, before): (&Row, Option<&Row>)| {
            before.map_or_else(|| row.clone(), |before| row_since(row, before))
        };
        let pairs = self.rows.iter().zip(pair(&self.rows, &earlier.rows));
        let mut rows = Vec::from_iter(pairs.map(since));
        estimate_self_times(&mut rows, &self.rows);
        rows.retain(|row| row.calls > 0 || row.recursive_calls > 0 || row.kernel_ns > Some(0));

        let wall_ns = self.wall_ns - earlier.wall_ns;
        let mut text = format!(
            "These are the calls that finished in an interval of {}{}.",
            units::duration(wall_ns),
            if was_reset { " after a reset" } else { "" },
        );
        if !self.notes.is_empty() {
            text += " The other notes are about the whole run.";
        }
        let notes = [Note::new(NoteKind::Interval, text)].into_iter();
        Ok(Report {
            program: self.program.clone(),
            host: self.host.clone(),
            wall_ns,
            timer_cost_ns: self.timer_cost_ns.saturating_sub(earlier.timer_cost_ns),
            devices: self.devices.clone(),
            rows,
            notes: notes.chain(self.notes.iter().cloned()).collect(),
            never_called: self.never_called.clone(),
            annotated: self.annotated.clone(),
            ended: self.ended,
            ranks: Vec::new(),
            excerpt_of: Vec::new(),
            ..*self
        })
    }
}

fn check(later: &Report, earlier: &Report) -> Result<(), Error> {
    let either = |is: fn(&Report) -> bool| is(later) || is(earlier);
    let (kind, cause) = if either(|report| !report.ranks.is_empty()) {
        (
            ErrorKind::Usage,
            "one is merged; merge the intervals instead",
        )
    } else if either(|report| !report.excerpt_of.is_empty()) {
        (ErrorKind::Usage, "one is filtered or flattened")
    } else if either(|report| report.notes.iter().any(|note| note.is(NoteKind::Interval))) {
        (ErrorKind::Usage, "one is itself an interval")
    } else if either(|report| report.rows.iter().any(Row::lacks_histogram)) {
        (ErrorKind::Format, "one has no histograms")
    } else if (later.instance, later.pid, &later.host)
        != (earlier.instance, earlier.pid, &earlier.host)
    {
        (ErrorKind::Mismatch, "they are of different processes")
    } else if (later.resets, later.wall_ns) < (earlier.resets, earlier.wall_ns) {
        (ErrorKind::Usage, "the one given as earlier is the later")
    } else {
        return Ok(());
    };
    Err(Error::new(
        kind,
        format!("cannot take the interval between two reports: {cause}"),
    ))
}

fn row_since(later: &Row, earlier: &Row) -> Row {
    let mut row = later.clone();
    row.timed = later.timed.saturating_sub(earlier.timed);
    row.recursive_calls = (later.recursive_calls).saturating_sub(earlier.recursive_calls);
    row.overlapped_ns = later.overlapped_ns.saturating_sub(earlier.overlapped_ns);
    row.untimed.retain(|reason, count| {
        let before = earlier.untimed.get(reason);
        let before = before.filter(|_| *reason != Reason::Pending);
        *count = count.saturating_sub(before.copied().unwrap_or(0));
        *count > 0
    });
    row.calls = row.counted_calls();
    row.subtract_kernels(earlier);
    if let (None, Some(now), Some(then)) = (&later.time, &later.host, &earlier.host) {
        // The stream is unknown, so the row has only the host's time.
        let ns = now.total_ns.saturating_sub(then.total_ns);
        row.host = time_since(now, then, ns, ns).map(|time| Time {
            self_ns: now.self_ns.saturating_sub(then.self_ns),
            estimated: now.estimated,
            self_estimated: now.self_estimated,
            ..time
        });
    }
    let (Some(now), Some(then)) = (later.running_or_totals(), earlier.running_or_totals()) else {
        // Any timed call that there is, the first included, lies in the interval.
        return row;
    };

    let work = |now: Option<f64>, then: Option<f64>| Some(now? - then.unwrap_or(0.0));
    let running = Running {
        calls: now.calls.saturating_sub(then.calls),
        time_ns: now.time_ns.saturating_sub(then.time_ns),
        host_ns: (now.host_ns).map(|ns| ns.saturating_sub(then.host_ns.unwrap_or(0))),
        bytes: work(now.bytes, then.bytes),
        flops: work(now.flops, then.flops),
        items: work(now.items, then.items),
        draw: now.draw.since(&then.draw),
    };
    let count = |reason| row.untimed.get(&reason).copied().unwrap_or(0) as f64;
    let (skipped, backlog) = (count(Reason::Sampling), count(Reason::Backlog));
    // Calls that were left out would have been captured, or have failed, as often as the others.
    let chosen = row.calls as f64 - skipped - count(Reason::Pending);
    let counting = (row.timed as f64 + backlog) / chosen.max(1.0);
    let left_out = skipped * counting + backlog;

    // A row on the host's clock has one series for both.
    let host_clock = usize::from(now.host_ns != Some(now.time_ns));
    let measured_ns = (running.draw).measured_ns([running.time_ns, running.host_ns.unwrap_or(0)]);
    let weighted_ns = running.draw.weighted_ns(measured_ns);
    let timed_in_run = later.timed;
    let time = |later: &Option<Time>, earlier: &Option<Time>, clock: usize| {
        let (later, earlier) = (later.as_ref()?, earlier.as_ref()?);
        let mut time = time_since(later, earlier, measured_ns[clock], weighted_ns[clock])
            .filter(|_| row.timed > 0)?;
        if left_out > 0.0 {
            let mean_ns = running.draw.mean_ns().unwrap_or([time.mean_ns as f64; 2]);
            let margin_ns = running.draw.margin_ns(left_out, timed_in_run);
            time.margin_ns =
                margin_ns.map(|ns| (ns as f64 * mean_ns[clock] / mean_ns[0].max(1.0)) as u64);
            time.total_ns = time
                .total_ns
                .saturating_add((left_out * mean_ns[clock]).round() as u64);
            (time.estimated, time.self_estimated) = (true, true);
        }
        let callees_ns = |time: &Time| time.total_ns.saturating_sub(time.self_ns);
        time.self_ns =
            (time.total_ns).saturating_sub(callees_ns(later).saturating_sub(callees_ns(earlier)));
        Some(time)
    };
    (row.time, row.host) = (
        time(&later.time, &earlier.time, 0),
        time(&later.host, &earlier.host, host_clock),
    );

    let share = (row.timed as f64 + left_out) / (row.timed as f64 + skipped + backlog).max(1.0);
    let amounts = [running.bytes, running.flops, running.items];
    [row.bytes, row.flops, row.items] =
        amounts.map(|amount| Some(amount? * share).filter(|_| row.time.is_some()));
    row.first_work = [None; 3];
    row.host_bound = later.host_bound.filter(|_| running.calls > 0).map(|share| {
        let before = earlier.host_bound.unwrap_or(0.0) * then.calls as f64;
        ((share * now.calls as f64 - before) / running.calls as f64).clamp(0.0, 1.0)
    });
    // A row that is at the floor over the whole run need not be in an interval of longer calls.
    let times = row.time.as_ref().zip(later.time.as_ref());
    row.at_floor &= times.is_some_and(|(part, whole)| part.p90_ns / 2 <= whole.p90_ns);
    row.running = (running.calls > 0).then_some(running);
    row
}

/// Each report scales all the calls that were left out by the mean of the whole run, so the
/// difference of two estimated self times says little about the calls between them. The interval's
/// own callees are subtracted instead, in the share in which they are over the whole run: that is
/// less than all where they ran on another stream.
fn estimate_self_times(rows: &mut [Row], whole_run: &[Row]) {
    fn times(row: &Row) -> [(Option<ClockId>, Option<&Time>); 2] {
        [
            (Some(row.clock()), row.time.as_ref()),
            (None, row.host.as_ref()),
        ]
    }
    // By caller and clock: the callees' time in the whole run, and in the interval.
    let mut callees = FxHashMap::<_, [f64; 2]>::default();
    for (part, whole) in rows.iter().zip(whole_run) {
        let path = whole.path.split_last().map_or(&[][..], |it| it.1);
        let sites = whole.sites.split_last().map_or(&[][..], |it| it.1);
        for (index, row) in [whole, part].into_iter().enumerate() {
            for (clock, time) in times(row) {
                let sums = callees.entry((path, sites, clock)).or_default();
                sums[index] += time.map_or(0.0, |time| time.total_ns as f64);
            }
        }
    }
    for (part, whole) in rows.iter_mut().zip(whole_run) {
        for (time, (clock, of_run)) in [&mut part.time, &mut part.host]
            .into_iter()
            .zip(times(whole))
        {
            let of_run = of_run.filter(|it| it.estimated || it.self_estimated);
            let (Some(time), Some(of_run)) = (time, of_run) else {
                continue;
            };
            let sums = callees.get(&(&whole.path[..], &whole.sites[..], clock));
            let [in_run, in_interval] = sums.copied().unwrap_or_default();
            let share = of_run.total_ns.saturating_sub(of_run.self_ns) as f64 / in_run.max(1.0);
            time.self_ns = (time.total_ns).saturating_sub((in_interval * share).round() as u64);
            time.self_estimated = time.estimated || in_interval > 0.0;
        }
    }
}

/// The calls that were timed in an interval, which took `measured_ns` in all. With the calls that the
/// samples stand for, that is `weighted_ns`.
fn time_since(later: &Time, earlier: &Time, measured_ns: u64, weighted_ns: u64) -> Option<Time> {
    let mut before = FxHashMap::from_iter(earlier.histogram.iter().copied());
    // A call that began before the earlier report's first one has since put that into the histogram.
    let new_first = (later.first_ns != earlier.first_ns).then_some(later.first_ns);
    if new_first.is_some() {
        let buckets = later.histogram.iter().map(|bucket| bucket.0);
        *before
            .entry(buckets.min_by_key(|ns| ns.abs_diff(earlier.first_ns))?)
            .or_default() += 1;
    }
    let gained = |&(ns, weight): &(u64, u64)| {
        let weight = weight.saturating_sub(before.get(&ns).copied().unwrap_or(0));
        (weight > 0).then_some((ns, weight))
    };
    let mut histogram = BTreeMap::from_iter(later.histogram.iter().filter_map(gained));
    new_first
        .into_iter()
        .for_each(|ns| *histogram.entry(ns).or_default() += 1);
    let in_range = |ns: u64| match new_first {
        Some(first) if ns == first => ns,
        _ => ns.max(later.min_ns).min(later.max_ns),
    };
    let mut time = Time {
        total_ns: measured_ns,
        first_sum_ns: Some(0),
        min_ns: in_range(*histogram.first_key_value()?.0),
        max_ns: in_range(*histogram.last_key_value()?.0),
        histogram: Vec::from_iter(histogram),
        ..Time::default()
    };
    time.set_percentiles();

    let weight = time.weight() as f64;
    let mean = weighted_ns as f64 / weight;
    let square = |&(ns, weight): &(u64, u64)| weight as f64 * (in_range(ns) as f64 - mean).powi(2);
    time.stddev_ns = (time.histogram.iter().map(square).sum::<f64>() / weight).sqrt() as u64;
    time.mean_ns = mean as u64;
    Some(time)
}
