//! Writes Prometheus's text exposition format.

use std::collections::BTreeMap;
use std::io::{self, Write};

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

const ROW_METRICS: [RowMetric; 9] = [
    ("calls_total", "counter", "Calls, timed or not.", |row| {
        Some(row.calls as f64)
    }),
    (
        "self_seconds",
        "gauge",
        "Total time less the callees on the same stream.",
        |row| Some(seconds(row.time.as_ref()?.self_ns)),
    ),
    (
        "first_call_seconds",
        "gauge",
        "Time of the first call.",
        |row| Some(seconds(row.time.as_ref()?.first_ns)),
    ),
    (
        "host_seconds_total",
        "counter",
        "Host time of the calls.",
        |row| Some(seconds(row.host.as_ref()?.total_ns)),
    ),
    (
        "estimated",
        "gauge",
        "1 if the totals are scaled up from samples.",
        |row| Some(row.time.as_ref()?.estimated.into()),
    ),
    (
        "host_bound_ratio",
        "gauge",
        "Share of calls after which the stream had run dry.",
        |row| row.host_bound,
    ),
    (
        "processed_bytes_total",
        "counter",
        "Sum of the bytes option.",
        |row| row.bytes,
    ),
    (
        "flops_total",
        "counter",
        "Sum of the flops option.",
        |row| row.flops,
    ),
    (
        "items_total",
        "counter",
        "Sum of the items option.",
        |row| row.items,
    ),
];

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let rank = report
        .rank
        .map(|rank| label("rank", &rank.to_string()))
        .unwrap_or_default();
    let process = label("program", &report.program)[1..].to_owned() + &rank;
    let rows = labelled(report, &process);
    let mut metrics = Metrics { out, name: "" };

    metrics.begin(
        "wall_seconds",
        "gauge",
        "Time since the first timed call or the last reset.",
    )?;
    metrics.sample("", [&process, ""], seconds(report.wall_ns))?;
    metrics.begin(
        "timer_cost_seconds_total",
        "counter",
        "Host time that timing itself took.",
    )?;
    metrics.sample("", [&process, ""], seconds(report.timer_cost_ns))?;

    metrics.begin(
        "call_seconds",
        "summary",
        "Time per call, on the clock that the backend label names.",
    )?;
    for (row, labels) in &rows {
        let Some(time) = &row.time else { continue };
        for (quantile, ns) in [
            ("0.5", time.p50_ns),
            ("0.9", time.p90_ns),
            ("0.99", time.p99_ns),
        ] {
            metrics.sample("", [labels, &label("quantile", quantile)], seconds(ns))?;
        }
        metrics.sample("_sum", [labels, ""], seconds(time.total_ns))?;
        metrics.sample("_count", [labels, ""], calls_in_total(row, time.estimated))?;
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
            metrics.sample(
                "",
                [labels, &label("reason", reason.as_str())],
                count as f64,
            )?;
        }
    }

    metrics.begin("notes", "gauge", "Notes in the report, by kind.")?;
    let mut kinds = BTreeMap::new();
    report
        .notes
        .iter()
        .for_each(|note| add(&mut kinds, label("kind", &note.kind), 1));
    kinds
        .iter()
        .try_for_each(|(kind, &count)| metrics.sample("", [&process, kind], count as f64))
}

/// Each row with labels that no other row has, since a repeated series fails the whole scrape.
fn labelled<'a>(report: &'a Report, process: &str) -> Vec<(&'a Row, String)> {
    let mut seen = rustc_hash::FxHashMap::<_, u32>::default();
    let rows = report.rows.iter().map(|row| {
        let device = row
            .device
            .map(|device| device.to_string())
            .unwrap_or_default();
        let mut labels = [
            process.to_owned(),
            label("path", &row.path.join(" > ")),
            label("function", &row.function),
            label("backend", row.backend.as_str()),
            label("device", &device),
            label("stream_source", row.stream_source.as_str()),
        ]
        .concat();
        let occurrence = *seen
            .entry(labels.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if occurrence > 1 {
            labels += &label("namesake", &occurrence.to_string());
        }
        (row, labels)
    });
    rows.collect()
}

/// So that `_sum` over `_count` is the mean, also where the sum is scaled up.
fn calls_in_total(row: &Row, estimated: bool) -> f64 {
    let scaled_for = [Reason::Sampling, Reason::Backlog]
        .into_iter()
        .filter(|_| estimated);
    let left_out: f64 = scaled_for
        .filter_map(|reason| row.untimed.get(&reason))
        .map(|&n| n as f64)
        .sum();
    row.timed as f64 + left_out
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
