//! The calls between two snapshots of one process.

use rustc_hash::FxHashMap;

use super::pairing::pair;
use super::{Clock, Note, NoteKind, Reason, Report, Row, Running, Time, units};
use crate::base::{Error, ErrorKind};

impl Report {
    /// The calls that finished between `earlier` and this report, which are two snapshots of one
    /// process. Totals, percentiles and `wall_ns` are those of that interval alone.
    ///
    /// Calls that are unfinished in this report are `pending`, and a row with no call is left out.
    /// After a [`reset`](crate::reset) between the two, the interval begins at the reset.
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
        rows.retain(|row| row.calls > 0 || row.recursive_calls > 0);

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
    row.untimed.retain(|reason, count| {
        let before = earlier.untimed.get(reason);
        let before = before.filter(|_| *reason != Reason::Pending);
        *count = count.saturating_sub(before.copied().unwrap_or(0));
        *count > 0
    });
    row.calls = row.counted_calls();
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
    };
    let sample = Sample::of(&row);
    let time = |later: &Option<Time>, earlier: &Option<Time>, sum_ns: Option<u64>| {
        time_since(later.as_ref()?, earlier.as_ref()?, sum_ns?, sample?)
    };
    row.time = time(&later.time, &earlier.time, Some(running.time_ns));
    row.host = time(&later.host, &earlier.host, running.host_ns);

    // Work is scaled as the time was, which keeps the rate that the timed calls had. Where the
    // running time is no measure of that, it is scaled as the calls were.
    let scale = row.total_ns().zip(sample).map(|(total_ns, sample)| {
        match running.time_ns == 0 || sample.backlog > 0.0 {
            true => sample.calls / running.calls.max(1) as f64,
            false => total_ns as f64 / running.time_ns as f64,
        }
    });
    [row.bytes, row.flops, row.items] =
        [running.bytes, running.flops, running.items].map(|amount| Some(amount? * scale?));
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
    fn times(row: &Row) -> [(Option<Clock>, Option<&Time>); 2] {
        [
            (Some(row.clock()), row.time.as_ref()),
            (None, row.host.as_ref()),
        ]
    }
    // By caller and clock: the callees' time in the whole run, and in the interval.
    let mut callees = FxHashMap::<_, [f64; 2]>::default();
    for (part, whole) in rows.iter().zip(whole_run).filter(|(it, _)| !it.is_async) {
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

/// The timed calls of an interval, and the calls that they stand for.
#[derive(Clone, Copy)]
struct Sample {
    timed: f64,
    calls: f64,
    /// The part of `calls` that no sample's weight allows for.
    backlog: f64,
}

impl Sample {
    /// `None` if no call was timed.
    fn of(row: &Row) -> Option<Self> {
        let count = |reason| row.untimed.get(&reason).copied().unwrap_or(0) as f64;
        let (timed, backlog) = (row.timed as f64, count(Reason::Backlog));
        // Calls that were left out would have been captured, or have failed, as often as the others.
        let chosen = row.calls as f64 - count(Reason::Sampling) - count(Reason::Pending);
        let scale = 1.0 + count(Reason::Sampling) / chosen.max(1.0);
        (row.timed > 0).then_some(Self {
            timed,
            calls: (timed + backlog) * scale,
            backlog: backlog * scale,
        })
    }
}

/// `sum_ns` is how far the running sum rose.
fn time_since(later: &Time, earlier: &Time, sum_ns: u64, sample: Sample) -> Option<Time> {
    let before = FxHashMap::from_iter(earlier.histogram.iter().copied());
    let gained = |&(ns, weight): &(u64, u64)| {
        let weight = weight.saturating_sub(before.get(&ns).copied().unwrap_or(0));
        (weight > 0).then_some((ns, weight))
    };
    let histogram: Vec<_> = later.histogram.iter().filter_map(gained).collect();
    let in_range = |&(ns, _): &(u64, u64)| ns.max(later.min_ns).min(later.max_ns);
    let mut time = Time {
        total_ns: sum_ns,
        first_sum_ns: Some(0),
        min_ns: in_range(histogram.first()?),
        max_ns: in_range(histogram.last()?),
        histogram,
        ..Time::default()
    };
    time.set_percentiles();

    let weight = time.weight() as f64;
    let squares_about = |centre: f64| -> f64 {
        let square = |it: &(u64, u64)| it.1 as f64 * (in_range(it) as f64 - centre).powi(2);
        time.histogram.iter().map(square).sum()
    };
    // For a backlog the running sum rose by the mean of the whole run, which may be far from this one.
    let sum_ns = match sample.backlog > 0.0 {
        true => time.histogram_sum_ns(),
        false => sum_ns as f64,
    };
    let (mean, median) = (sum_ns / weight, time.p50_ns as f64);
    let stddev_ns = (squares_about(mean) / weight).sqrt() as u64;
    if sample.calls > sample.timed || weight > sample.timed {
        // The weights add up to the number of calls only on average, but that number is known. The
        // calls too many or too few count as typical ones, so a steady row has a steady total.
        let total =
            sum_ns + (sample.calls - sample.backlog - weight) * median + sample.backlog * mean;
        let calls_per_sample = sample.calls.max(weight) / sample.timed;
        let variance = (calls_per_sample - 1.0) * squares_about(median) * sample.calls / weight;
        // Two standard errors, and the histogram's resolution.
        time.margin_ns = Some((2.0 * variance.sqrt() + total / 100.0) as u64);
        time.total_ns = total as u64;
        time.estimated = true;
    }
    time.mean_ns = mean as u64;
    time.stddev_ns = stddev_ns;
    let callees_ns = |time: &Time| time.total_ns.saturating_sub(time.self_ns);
    let callees_ns = callees_ns(later).saturating_sub(callees_ns(earlier));
    time.self_ns = time.total_ns.saturating_sub(callees_ns);
    time.self_estimated = time.estimated;
    Some(time)
}
