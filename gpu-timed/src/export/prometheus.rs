//! Writes Prometheus's text exposition format.
//!
//! Prometheus takes any fall of a counter for a restart, and then counts the whole value again. So
//! counters come from a row's running sums and finished calls, never from its estimated totals.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::text::plain;
use crate::report::tree::add;
use crate::report::{Reason, Report, Row};

/// A metric's name after the prefix, type, help text, and value in a row.
type RowMetric = (
    &'static str,
    &'static str,
    &'static str,
    fn(&Row) -> Option<f64>,
);

const ROW_METRICS: [RowMetric; 13] = [
    (
        "kernel_seconds_total",
        "counter",
        "Time of the kernels that the calls and their callees launched.",
        |row| row.kernel_ns.map(seconds),
    ),
    (
        "calls_total",
        "counter",
        "Finished calls, timed or not.",
        |row| Some(finished_calls(row) as f64),
    ),
    (
        "host_seconds_total",
        "counter",
        "Host time of the calls.",
        |row| row.running_or_totals()?.host_ns.map(seconds),
    ),
    (
        "processed_bytes_total",
        "counter",
        "Sum of the bytes option.",
        |row| row.running_or_totals()?.bytes,
    ),
    (
        "flops_total",
        "counter",
        "Sum of the flops option.",
        |row| row.running_or_totals()?.flops,
    ),
    (
        "items_total",
        "counter",
        "Sum of the items option.",
        |row| row.running_or_totals()?.items,
    ),
    (
        "first_call_seconds",
        "gauge",
        "Time of the first call.",
        |row| row.time.as_ref()?.first().map(seconds),
    ),
    (
        "self_seconds",
        "gauge",
        "Total time less the callees on the same stream.",
        |row| Some(seconds(row.time.as_ref()?.self_ns)),
    ),
    (
        "self_estimated",
        "gauge",
        "1 if the self time rests on an estimate, of this row or of a callee.",
        |row| {
            let time = row.time.as_ref()?;
            Some((time.self_estimated || time.estimated).into())
        },
    ),
    (
        "estimated",
        "gauge",
        "1 if the totals are scaled up from samples.",
        |row| Some(row.time.as_ref()?.estimated.into()),
    ),
    (
        "estimate_seconds",
        "gauge",
        "The best estimate of the total time, where it is scaled up from samples.",
        |row| {
            let time = row.time.as_ref()?;
            time.estimated.then(|| seconds(time.total_ns))
        },
    ),
    (
        "estimate_margin_seconds",
        "gauge",
        "How far the true total is likely to be from the estimate at most.",
        |row| row.time.as_ref()?.margin_ns.map(seconds),
    ),
    (
        "host_bound_ratio",
        "gauge",
        "Share of calls whose time the host may have set.",
        |row| row.host_bound,
    ),
];

/// The upper edges of the buckets, in nanoseconds: 1, 2.5 and 5 times each power of ten from 1 µs
/// to 100 s. Every row of every process has the same, since only then can buckets be added up.
fn bucket_edges() -> impl Iterator<Item = u64> {
    let decade = |exponent| [10, 25, 50].map(|step| step * 10u64.pow(exponent));
    (2..).flat_map(decade).take(25)
}

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let process = process_labels(report);
    let rows = labelled(report, &process);
    let mut metrics = Metrics { out, name: "" };

    let help = "Time since the first timed call or the last reset.";
    metrics.begin("wall_seconds", "gauge", help)?;
    metrics.sample("", [&process, ""], seconds(report.wall_ns))?;
    let help = "Host time that timing itself took.";
    metrics.begin("timer_cost_seconds_total", "counter", help)?;
    metrics.sample("", [&process, ""], seconds(report.timer_cost_ns))?;

    let functions = by_function(report, &process);
    let help = "Finished calls of a function from any caller. It is 0 before the first.";
    metrics.begin("function_calls_total", "counter", help)?;
    for (labels, [calls, ..]) in &functions {
        metrics.sample("", [labels, ""], *calls as f64)?;
    }
    let help = "Time of those calls, on devices or on the host's clock. It is 0 before the first.";
    metrics.begin("function_seconds_total", "counter", help)?;
    for (labels, [_, device_ns, host_ns]) in &functions {
        metrics.sample("", [labels, &label("clock", "device")], seconds(*device_ns))?;
        metrics.sample("", [labels, &label("clock", "host")], seconds(*host_ns))?;
    }

    let help = "Time per call, on the clock that the backend label names.";
    metrics.begin("call_seconds", "summary", help)?;
    for (row, labels) in &rows {
        metrics.summary(row, labels)?;
    }
    let help = "Time per call but the first, on the clock that the backend label names.";
    metrics.begin("call_duration_seconds", "histogram", help)?;
    for (row, labels) in &rows {
        metrics.histogram(row, labels)?;
    }
    for (name, kind, help, value) in ROW_METRICS {
        metrics.begin(name, kind, help)?;
        for (row, labels) in &rows {
            value(row).map_or(Ok(()), |value| metrics.sample("", [labels, ""], value))?;
        }
    }
    metrics.begin("untimed_calls", "gauge", "Calls with no time, by reason.")?;
    for (row, labels) in &rows {
        for (reason, &count) in &row.untimed {
            let reason = label("reason", reason.as_str());
            metrics.sample("", [labels, &reason], count as f64)?;
        }
    }

    metrics.begin("notes", "gauge", "Notes in the report, by kind.")?;
    let mut kinds = BTreeMap::new();
    for note in &report.notes {
        add(&mut kinds, label("kind", &note.kind), 1);
    }
    kinds
        .iter()
        .try_for_each(|(kind, &count)| metrics.sample("", [&process, kind], count as f64))
}

/// The labels that every series has. The node exporter serves the files of several processes as one
/// page, and drops a series that it has already seen there.
fn process_labels(report: &Report) -> String {
    let mut labels = label("program", &report.program)[1..].to_owned();
    labels.extend(report.rank.map(|rank| label("rank", &rank.to_string())));
    if report.ranks.is_empty() {
        // The id alone is shared by containers, and by two copies of the crate in one process.
        let process = format!("{}-{:x}", report.pid, report.instance);
        labels += &label("process", &process);
    }
    labels
}

/// Each row with labels that no other row has, since a repeated series fails the whole scrape.
fn labelled<'a>(report: &'a Report, process: &str) -> Vec<(&'a Row, String)> {
    let mut seen = FxHashMap::<_, u32>::default();
    let rows = report.rows.iter().map(|row| {
        let device = row.device.map(|device| device.to_string());
        // Numbering the rows of one name would hand a series to another row when a new one appears.
        let mix = |mixed: u32, site: &u32| mixed.wrapping_mul(0x0100_0193) ^ site;
        let site = row.sites.iter().fold(row.is_async.into(), mix);
        let mut labels = [
            process.to_owned(),
            label("path", &row.path.join(" > ")),
            label("function", &row.function),
            label("site", &format!("{site:x}")),
            label("backend", row.backend.as_str()),
            label("device", &device.unwrap_or_default()),
            label("stream_source", row.stream_source.as_str()),
        ]
        .concat();
        let occurrence = seen.entry(labels.clone()).or_default();
        *occurrence += 1;
        if *occurrence > 1 {
            labels += &label("namesake", &occurrence.to_string());
        }
        (row, labels)
    });
    rows.collect()
}

/// Each function's labels, with its calls and its nanoseconds on devices and on the host's clock.
///
/// `increase()` misses what a counter has when it first appears. A row's labels are not known before
/// its first call, but these are.
fn by_function(report: &Report, process: &str) -> BTreeMap<String, [u64; 3]> {
    let labels = |function: &str, name: &Option<String>| {
        let name = label("name", name.as_deref().unwrap_or_default());
        format!("{process}{}{name}", label("function", function))
    };
    let annotated = report.annotated.iter();
    let mut sums =
        BTreeMap::from_iter(annotated.map(|(function, name)| (labels(function, name), [0u64; 3])));
    for row in &report.rows {
        let sum = sums.entry(labels(&row.function, &row.name)).or_default();
        let mut steps = row
            .path
            .iter()
            .map(|name| name.split(" [").next())
            .zip(&row.sites);
        let is_recursion = steps
            .next_back()
            .is_some_and(|own| steps.any(|caller| caller == own));
        let ns = row
            .running_or_totals()
            .filter(|_| !is_recursion)
            .map_or(0, |it| it.time_ns);
        for (at, amount) in [
            (0, finished_calls(row)),
            (1 + usize::from(row.clock().is_host()), ns),
        ] {
            sum[at] = sum[at].saturating_add(amount);
        }
    }
    sums
}

fn finished_calls(row: &Row) -> u64 {
    let pending = row.untimed.get(&Reason::Pending).copied().unwrap_or(0);
    row.calls.saturating_sub(pending)
}

/// With its leading comma.
fn label(name: &str, value: &str) -> String {
    format!(
        ",{name}=\"{}\"",
        plain(value).replace('\\', r"\\").replace('"', "\\\"")
    )
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

struct Metrics<'a> {
    out: &'a mut dyn Write,
    name: &'static str,
}

impl Metrics<'_> {
    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> io::Result<()> {
        self.name = name;
        writeln!(
            self.out,
            "# HELP gpu_timed_{name} {help}\n# TYPE gpu_timed_{name} {kind}"
        )
    }

    fn summary(&mut self, row: &Row, labels: &str) -> io::Result<()> {
        let (Some(time), Some(running)) = (&row.time, row.running_or_totals()) else {
            return Ok(());
        };
        for (quantile, ns) in [
            ("0.5", time.p50_ns),
            ("0.9", time.p90_ns),
            ("0.99", time.p99_ns),
        ] {
            self.sample("", [labels, &label("quantile", quantile)], seconds(ns))?;
        }
        self.sample("_sum", [labels, ""], seconds(running.time_ns))?;
        self.sample("_count", [labels, ""], running.calls as f64)
    }

    fn histogram(&mut self, row: &Row, labels: &str) -> io::Result<()> {
        let Some(time) = row.time.as_ref().filter(|_| !row.lacks_histogram()) else {
            return Ok(());
        };
        let mut steps = time.histogram.iter().peekable();
        let mut calls = 0;
        for edge in bucket_edges() {
            while let Some(&(_, weight)) = steps.next_if(|&&(ns, _)| ns <= edge) {
                calls += u128::from(weight);
            }
            let edge = label("le", &seconds(edge).to_string());
            self.sample("_bucket", [labels, &edge], calls as f64)?;
        }
        let calls = time.weight();
        self.sample("_bucket", [labels, &label("le", "+Inf")], calls as f64)?;
        self.sample("_sum", [labels, ""], time.histogram_sum_ns() / 1e9)?;
        self.sample("_count", [labels, ""], calls as f64)
    }

    fn sample(&mut self, suffix: &str, [labels, more]: [&str; 2], value: f64) -> io::Result<()> {
        match value.is_finite() {
            true => writeln!(
                self.out,
                "gpu_timed_{}{suffix}{{{labels}{more}}} {value}",
                self.name
            ),
            false => Ok(()),
        }
    }
}
