//! Prometheus's text format.

use std::collections::BTreeSet;
use std::fs::{self, File as Handle};
use std::process::Command;

use fastrand::Rng;
use gpu_timed::report::{Format, Report};
use serde_json::json;

use crate::build::{AWKWARD_NAMES, File, assert_has, file, model, named, row, written};
use crate::command::succeed;
use crate::random;

fn samples(report: &Report) -> Vec<(String, f64)> {
    let text = written(report, Format::Prometheus);
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let split = lines.map(|line| line.rsplit_once(' ').unwrap());
    split
        .map(|(series, value)| (series.into(), value.parse().unwrap()))
        .collect()
}

#[test]
fn times_are_in_seconds_and_sum_over_count_is_the_mean() {
    let samples = samples(&model().with(json!({ "rank": 3 })).read());
    let labels = concat!(
        r#"program="app",rank="3",path="forward [decode] > block > mlp",function="app::mlp","#,
        r#"backend="cuda",device="0",stream_source="argument""#
    );
    for (name, more, value) in [
        ("call_seconds", r#",quantile="0.99""#, 0.0002),
        ("call_seconds_sum", "", 0.32),
        ("call_seconds_count", "", 1601.0),
        ("calls_total", "", 1601.0),
        ("untimed_calls", r#",reason="sampling""#, 1501.0),
        ("estimated", "", 1.0),
    ] {
        let sample = (format!("gpu_timed_{name}{{{labels}{more}}}"), value);
        assert!(samples.contains(&sample), "no {sample:?} in {samples:#?}");
    }
}

#[test]
fn a_time_that_was_not_measured_has_no_series() {
    let failed = row("step", &[]).with(json!({ "calls": 2, "untimed": { "error": 2 } }));
    let samples = samples(&file([failed]).read());
    let of_row = samples.iter().filter(|(series, _)| series.contains("step"));
    let names = of_row.map(|(series, _)| series.split('{').next().unwrap());
    assert_eq!(
        Vec::from_iter(names),
        ["gpu_timed_calls_total", "gpu_timed_untimed_calls"]
    );
}

#[test]
fn no_series_comes_twice() {
    for seed in 0..100 {
        let samples = samples(&random::report(&mut Rng::with_seed(seed)).read());
        let distinct = BTreeSet::from_iter(samples.iter().map(|(series, _)| series));
        assert_eq!(distinct.len(), samples.len(), "seed {seed}");
    }
}

#[test]
fn names_stay_text() {
    for (name, shown) in AWKWARD_NAMES {
        // For text with no control code, JSON's escapes are the same.
        let label = format!(",path={},", json!(shown));
        assert_has(&written(&named(name).read(), Format::Prometheus), &label);
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_no_fault() {
    let random = (0..10).map(|seed| random::report(&mut Rng::with_seed(seed)).read());
    let mut reports: Vec<_> = random.collect();
    reports.push(Report::merge(reports.clone()).unwrap());
    reports.extend([model().read(), file([]).read()]);
    reports.extend(AWKWARD_NAMES.map(|(name, _)| named(name).read()));

    let path = tempfile::NamedTempFile::new().unwrap();
    for report in reports {
        fs::write(&path, written(&report, Format::Prometheus)).unwrap();
        let mut promtool = Command::new("promtool");
        succeed(
            promtool
                .args(["check", "metrics"])
                .stdin(Handle::open(&path).unwrap()),
        );
    }
}
