//! CSV, as a parser sees it.

use std::collections::BTreeMap;

use gpu_timed::report::Format;
use serde_json::{Value, json};

use crate::build::{AWKWARD_NAMES, File, file, model, named, row, written};

fn records(file: &Value) -> Vec<BTreeMap<String, String>> {
    parse(&written(&file.read(), Format::Csv))
}

pub fn parse(text: &str) -> Vec<BTreeMap<String, String>> {
    let mut reader = ::csv::Reader::from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn each_row_is_a_line_in_nanoseconds() {
    let records = records(&model());
    assert_eq!(records.len(), 4);
    for (column, cell) in [
        ("path", "forward [decode] > block > mlp"),
        ("name", "mlp"),
        ("depth", "3"),
        ("backend", "cuda"),
        ("calls", "1601"),
        ("timed", "100"),
        ("untimed_sampling", "1501"),
        ("total_ns", "320000000"),
        ("p50_ns", "200000"),
        ("estimated", "true"),
        ("flops", "128000000000000"),
    ] {
        assert_eq!(records[3][column], cell, "{column}");
    }
}

#[test]
fn a_time_that_was_not_measured_is_an_empty_cell() {
    let failed = row("step", &[]).with(json!({ "calls": 2, "untimed": { "error": 2 } }));
    let record = &records(&file([failed]))[0];
    let times = record.iter().filter(|(column, _)| column.ends_with("_ns"));
    assert_eq!(Vec::from_iter(times.map(|(_, cell)| &**cell)), [""; 15]);
    assert_eq!(record["untimed_error"], "2");
}

#[test]
fn new_columns_come_last_and_mark_estimates() {
    let text = written(&model().read(), Format::Csv);
    let titles = text.lines().next().unwrap().replace('"', "");
    assert_eq!(
        titles.split(',').skip(39).collect::<Vec<_>>(),
        [
            "untimed_unsupported",
            "untimed_unsubmitted",
            "untimed_other",
            "margin_ns",
            "self_estimated",
            "untimed_cancelled",
            "overlapped_ns",
            "untimed_unknown_stream",
            "kernel_ns"
        ]
    );
    let marks = Vec::from_iter(
        parse(&text)
            .into_iter()
            .map(|it| it["self_estimated"].clone()),
    );
    assert_eq!(marks, ["false", "true", "false", "true"]);

    let step = row("step", &[5]).with(json!({
        "calls": 7, "untimed": { "unsubmitted": 1, "lost": 2, "late": 3 },
        "time": { "estimated": true, "margin_ns": 4 },
    }));
    let record = &records(&file([step]))[0];
    let cells = ["untimed_unsubmitted", "untimed_other", "margin_ns"].map(|it| &*record[it]);
    assert_eq!(cells, ["1", "5", "4"]);
}

#[test]
fn names_stay_text_and_never_become_formulas() {
    for (name, shown) in AWKWARD_NAMES {
        let guard = if name.starts_with(['=', '@']) {
            "'"
        } else {
            ""
        };
        let records = records(&named(name));
        assert_eq!(records.len(), 1);
        for column in ["path", "name", "function", "file", "label"] {
            assert_eq!(records[0][column], format!("{guard}{shown}"));
        }
    }
}
