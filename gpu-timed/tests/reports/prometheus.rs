//! Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File as Handle};
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use gpu_timed::report::{Format, Report};
use gpu_timed::{gpu_timed, mock, scope};
use serde_json::json;

use crate::build::{AWKWARD_NAMES, File, MS, US, assert_has, file, model, named, row, written};
use crate::command::{Folder, play, succeed};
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
        r#"program="app",rank="3",process="4242-0",path="forward [decode] > block > mlp","#,
        r#"function="app::mlp",site="0",backend="cuda",device="0",stream_source="argument""#
    );
    for (name, more, value) in [
        ("call_seconds", r#",quantile="0.99""#, 0.0002),
        ("call_seconds_sum", "", 0.32),
        ("call_seconds_count", "", 1601.0),
        ("calls_total", "", 1601.0),
        ("untimed_calls", r#",reason="sampling""#, 1501.0),
        ("estimated", "", 1.0),
        ("self_estimated", "", 1.0),
        ("estimate_seconds", "", 0.32),
    ] {
        let sample = (format!("gpu_timed_{name}{{{labels}{more}}}"), value);
        assert!(samples.contains(&sample), "no {sample:?} in {samples:#?}");
    }
}

#[test]
fn a_time_that_was_not_measured_has_no_series() {
    let failed = row("step", &[]).with(json!({ "calls": 2, "untimed": { "error": 2 } }));
    let samples = samples(&file([failed]).read());
    let of_row = samples
        .iter()
        .filter(|(series, _)| series.contains(r#"path="step""#));
    let names = of_row.map(|(series, _)| series.split('{').next().unwrap());
    assert_eq!(
        Vec::from_iter(names),
        ["gpu_timed_calls_total", "gpu_timed_untimed_calls"]
    );
}

/// The values of the series whose names and labels hold `part`.
fn values(report: &Report, part: &str) -> Vec<f64> {
    let found = samples(report).into_iter().filter(|it| it.0.contains(part));
    found.map(|(_, value)| value).collect()
}

#[test]
fn an_estimate_has_its_margin_and_marks_its_callers_self_time() {
    let report = file([
        row("exact", &[MS]),
        row("outer", &[9 * MS]).with(json!({ "time": { "self_estimated": true } })),
        row("outer > inner", &[MS; 2])
            .with(json!({ "time": { "estimated": true, "margin_ns": MS } })),
    ])
    .read();
    assert_eq!(values(&report, "timed_estimated{"), [0.0, 0.0, 1.0]);
    assert_eq!(values(&report, "self_estimated{"), [0.0, 1.0, 1.0]);
    assert_eq!(values(&report, "estimate_margin_seconds{"), [0.001]);
    let text = written(&report, Format::Prometheus);
    assert!(!text.contains("idle") && !text.contains("dry"), "{text}");
}

#[test]
fn buckets_are_close_and_few_and_hold_every_call_but_the_first() {
    let calls = [999 * MS, 500, 250 * US, 250 * US + 1, 200_000 * MS];
    let report = file([row("step", &calls)]).read();
    let bucket = |(series, calls): (String, f64)| {
        let edge = series.split_once(r#",le=""#)?.1.strip_suffix(r#""}"#)?;
        Some((edge.parse::<f64>().unwrap(), calls))
    };
    let buckets = Vec::from_iter(samples(&report).into_iter().filter_map(bucket));
    assert_eq!(
        (buckets.len(), buckets[0].0, buckets[24].0),
        (26, 1e-6, 100.0)
    );
    for pair in buckets[..25].windows(2) {
        assert!((1.99..2.501).contains(&(pair[1].0 / pair[0].0)), "{pair:?}");
    }
    for (edge, count) in buckets {
        let within = calls[1..].iter().filter(|&&ns| ns as f64 / 1e9 <= edge);
        assert_eq!(count, within.count() as f64, "{edge}");
    }
    assert_eq!(values(&report, "duration_seconds_count"), [4.0]);
    assert_eq!(values(&report, "duration_seconds_sum"), [200.000500501]);
    assert!(samples(&file((0..300).map(|n| row(&format!("op{n}"), &calls))).read()).len() < 13_000);
}

#[test]
fn no_counter_falls_or_goes_away() {
    #[gpu_timed(sample = 20, items = micros)]
    fn step(stream: &mock::Stream, micros: u64) {
        stream.launch(Duration::from_micros(micros));
    }
    /// Four rows with one name, which appear one after another.
    fn namesake(which: u64) {
        drop(match which {
            0 => scope!("twin"),
            1 => scope!("twin"),
            2 => scope!("twin"),
            _ => scope!("twin"),
        });
    }
    play(|| {
        let stream = mock::Clock::new().stream(0);
        let mut last = BTreeMap::new();
        for scrape in 0..200 {
            for call in scrape * 50..(scrape + 1) * 50 {
                step(&stream, if call % 47 == 0 { 20_000 } else { 100 });
            }
            namesake(scrape / 50);
            if scrape % 3 > 0 {
                gpu_timed::flush();
            }
            let mut now = BTreeMap::from_iter(samples(&gpu_timed::snapshot()));
            let endings = ["_total{", "_sum{", "_count{", "_bucket{"];
            now.retain(|series, _| endings.iter().any(|it| series.contains(it)));
            for (series, was) in &last {
                assert!(now[series] >= *was, "{series}: {was} to {}", now[series]);
            }
            last = now;
        }
        assert!(last.len() > 5 * 26, "{last:?}");
    });
    succeed(&mut Folder::new().program("", "run.json"));
}

#[test]
fn two_processes_share_no_series_even_with_one_id() {
    let series = |instance: u64| {
        let samples = samples(&model().with(json!({ "instance": instance })).read());
        BTreeSet::from_iter(samples.into_iter().map(|(series, _)| series))
    };
    assert!(series(1).is_disjoint(&series(2)));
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

#[test]
fn a_functions_counters_begin_at_zero_also_after_a_reset() {
    #[gpu_timed::gpu_timed]
    fn checkpoint(stream: &gpu_timed::mock::Stream) {
        stream.launch(std::time::Duration::from_secs(2));
    }
    crate::command::play(|| {
        let scrape = || {
            gpu_timed::flush();
            let is_its = |series: &String| {
                series.starts_with("gpu_timed_function_") && series.contains("checkpoint")
            };
            samples(&gpu_timed::snapshot())
                .into_iter()
                .filter(|it| is_its(&it.0))
                .unzip::<_, _, Vec<_>, Vec<_>>()
        };
        let stream = gpu_timed::mock::Clock::new().stream(0);
        for _ in 0..2 {
            let before = scrape();
            (0..5).for_each(|_| checkpoint(&stream));
            let after = scrape();
            assert_eq!(
                (before.0, before.1, after.1),
                (after.0, vec![0.0; 3], vec![5.0, 10.0, 0.0])
            );
            gpu_timed::reset();
        }
    });
    crate::command::succeed(&mut crate::command::Folder::new().program("", ""));
}
