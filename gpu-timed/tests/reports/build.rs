//! Reports with known contents, written as the file format describes them and then read.

use std::collections::BTreeMap;

use gpu_timed::report::{Format, Report, Row};
use serde_json::{Value, json};

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;

/// Names that mean something to a spreadsheet, a browser, a terminal or one of the formats, each
/// with the text that a reader must see.
pub const AWKWARD_NAMES: [(&str, &str); 9] = [
    (r#"=1+1 <b>"naïve", 层</b>"#, r#"=1+1 <b>"naïve", 层</b>"#),
    ("two\r\nlines\t", r"two\r\nlines\t"),
    ("\x1b[31mred\u{9b}2J\0", r"\u{1b}[31mred\u{9b}2J\u{0}"),
    ("\u{202e}backwards", r"\u{202e}backwards"),
    ("</script><!--<script>", "</script><!--<script>"),
    (r"a|b \| `c` ``d \", r"a|b \| `c` ``d \"),
    ("*a* _b_ [c](d) &lt; ~e~", "*a* _b_ [c](d) &lt; ~e~"),
    (r#"",x="y"} 1 # {data}"#, r#"",x="y"} 1 # {data}"#),
    ("@SUM(A1);-2", "@SUM(A1);-2"),
];

/// A row of calls that took these nanoseconds on CUDA device 0. ` > ` separates the names of `path`.
pub fn row(path: &str, calls: &[u64]) -> Value {
    let path: Vec<_> = path.split(" > ").collect();
    json!({
        "path": path, "function": format!("app::{}", path[path.len() - 1]),
        "file": "src/app.rs", "line": 7, "label": null,
        "backend": "cuda", "device": 0, "stream_source": "argument",
        "calls": calls.len(), "timed": calls.len(), "untimed": {},
        "time": time(calls), "host": null, "host_bound": null,
    })
}

/// An outermost row with a label.
pub fn labelled(name: &str, label: impl ToString, calls: &[u64]) -> Value {
    let label = label.to_string();
    row(name, calls).with(json!({ "path": [format!("{name} [{label}]")], "label": label }))
}

pub fn host_row(path: &str, calls: &[u64]) -> Value {
    row(path, calls).with(json!({ "backend": "host", "device": null, "stream_source": "none" }))
}

/// The exact statistics of `calls`.
pub fn time(calls: &[u64]) -> Value {
    let Some(first) = calls.first() else {
        return Value::Null;
    };
    let mut histogram = BTreeMap::<u64, u64>::new();
    for &ns in &calls[1..] {
        *histogram.entry(ns).or_default() += 1;
    }
    let mut warm = calls[usize::from(calls.len() > 1)..].to_vec();
    warm.sort();
    let count = warm.len() as f64;
    let mean = warm.iter().sum::<u64>() as f64 / count;
    let squares: f64 = warm.iter().map(|&ns| (ns as f64 - mean).powi(2)).sum();
    let percentile = |percent: usize| warm[(warm.len() * percent).div_ceil(100) - 1];
    let total: u64 = calls.iter().sum();
    json!({
        "total_ns": total, "self_ns": total, "first_ns": first,
        "mean_ns": mean as u64, "stddev_ns": (squares / count).sqrt() as u64,
        "min_ns": warm[0], "max_ns": warm[warm.len() - 1],
        "p50_ns": percentile(50), "p90_ns": percentile(90), "p99_ns": percentile(99),
        "estimated": false, "histogram": Vec::from_iter(histogram),
    })
}

pub fn file(rows: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "format": "gpu-timed", "version": 1, "program": "app", "host": "node", "pid": 4242,
        "wall_ns": 4_100 * MS, "timer_cost_ns": 41 * MS,
        "devices": [{ "backend": "cuda", "device": 0, "name": "Model A", "driver": "12.4" }],
        "rows": Vec::from_iter(rows), "notes": [],
    })
}

/// A file with `name` in every field that holds a user's text.
pub fn named(name: &str) -> Value {
    let row = row("x", &[MS; 9]);
    let row = row.with(json!({ "path": [name], "function": name, "file": name, "label": name }));
    file([row]).with(json!({
        "program": name, "host": name, "never_called": [name],
        "devices": [{ "backend": "cuda", "device": 0, "name": name }],
        "notes": [{ "kind": name, "text": name }],
    }))
}

/// A small model's run, with a tree, an estimate, a rate and a note.
pub fn model() -> Value {
    let calls = |first, rest, count| [vec![first], vec![rest; count]].concat();
    let own = |ns| json!({ "time": { "self_ns": ns } });
    file([
        row("forward [decode]", &calls(200 * MS, 10 * MS, 80))
            .with(own(100 * MS))
            .with(json!({ "items": 81.0, "first_work": [null, null, 1.0], "label": "decode" })),
        row("forward [decode] > block", &calls(100 * MS, MS / 2, 1600)).with(own(60 * MS)),
        row("forward [decode] > block > mlp", &[200 * US; 100]).with(json!({
            "calls": 1601, "untimed": { "sampling": 1501 }, "flops": 1.28e14, "host_bound": 0.04,
            "first_work": [null, 8e10, null],
            "time": { "total_ns": 320 * MS, "self_ns": 320 * MS, "estimated": true },
        })),
        row(
            "forward [decode] > block > attention",
            &calls(40 * MS, 300 * US, 1600),
        )
        .with(json!({ "host_bound": 0.97, "host": time(&[310 * US; 1601]) })),
    ])
    .with(json!({ "notes": [{ "kind": "host_bound", "text": "attention is launch time." }] }))
}

pub trait File {
    /// Replaces the fields that `changes` has, at any depth.
    fn with(self, changes: Value) -> Value;
    fn read(&self) -> Report;
}

impl File for Value {
    fn with(mut self, changes: Value) -> Value {
        let (true, Value::Object(fields)) = (self.is_object(), &changes) else {
            return changes;
        };
        for (name, change) in fields {
            self[name] = self[name].take().with(change.clone());
        }
        self
    }

    #[track_caller]
    fn read(&self) -> Report {
        Report::read(self.to_string().as_bytes()).unwrap()
    }
}

pub fn written(report: &Report, format: Format) -> String {
    let mut bytes = Vec::new();
    report.write(format, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// The only row at `path`.
#[track_caller]
pub fn find<'a>(report: &'a Report, path: &str) -> &'a Row {
    let rows = report.rows.iter();
    let found: Vec<_> = rows.filter(|row| row.path.join(" > ") == path).collect();
    assert_eq!(found.len(), 1, "rows at {path} in {:#?}", report.rows);
    found[0]
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
