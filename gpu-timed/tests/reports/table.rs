//! The table for a terminal.

use fastrand::Rng;
use gpu_timed::report::{Format, Report};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::build::{
    AWKWARD_NAMES, File, MS, US, assert_has, file, host_row, model, named, row, written,
};
use crate::random;

fn table(file: &Value) -> String {
    written(&file.read(), Format::Text)
}

/// The line that has `name`, with single spaces between its cells.
#[track_caller]
pub fn line(table: &str, name: &str) -> String {
    let found = table.lines().skip(1).find(|line| line.contains(name));
    let found = found.unwrap_or_else(|| panic!("no {name:?} in:\n{table}"));
    Vec::from_iter(found.split_whitespace()).join(" ")
}

#[test]
fn a_model_reads_as_a_tree() {
    assert_eq!(
        table(&model()),
        "\
gpu-timed  app  cuda:0 Model A  wall 4.10 s  timer cost 41.0 ms (1.0%)

                  calls    total  share      self      p50      p99    first  host p50  by host  rate
forward [decode]     81   1.00 s   100%    100 ms  10.0 ms  10.0 ms   200 ms                     100 items/s
└─ block          1,601   900 ms    90%  ~60.0 ms   500 µs   500 µs   100 ms
   ├─ attention   1,601   520 ms    52%    520 ms   300 µs   300 µs  40.0 ms    310 µs      97%
   └─ mlp         1,601  ~320 ms   ~32%   ~320 ms   200 µs   200 µs   200 µs                 4%  400 TFLOP/s

~ estimated from samples
by host: the share of calls whose time the host may have set
! attention is launch time.
"
    );
}

#[test]
fn no_line_is_wider_than_110_columns_or_holds_a_control_code() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let one = random::report(rng).read();
        let merged = Report::merge([one.clone(), random::report(rng).read()]).unwrap();
        for table in [one, merged].map(|report| written(&report, Format::Text)) {
            for line in table.split('\n') {
                assert!(line.width() <= 110, "seed {seed}:\n{line}\nin\n{table}");
                assert!(!line.contains(char::is_control), "seed {seed}: {line:?}");
            }
        }
    }
}

#[test]
fn names_stay_text_and_columns_stay_aligned() {
    for (name, shown) in AWKWARD_NAMES {
        let table = table(&named(name));
        let titles = table.lines().find(|line| line.ends_with("first")).unwrap();
        let row = table.lines().find(|line| line.starts_with(shown)).unwrap();
        assert_eq!(row.width(), titles.width(), "{table}");
        assert_has(&table, &format!("\n! {shown}\n"));
    }
}

#[test]
fn a_long_name_keeps_both_ends() {
    let name = format!("Decoder{}::forward [decode]", "Layer".repeat(40));
    let line = line(&table(&file([row(&name, &[MS; 3])])), "Decoder");
    assert_has(&line, "…");
    assert_has(&line, "::forward [decode] 3 3.00 ms");
}

#[test]
fn durations_have_three_digits() {
    for (ns, text) in [
        (999, "999 ns"),
        (1_000, "1.00 µs"),
        (9_996, "10.0 µs"),
        (999_499, "999 µs"),
        (999_500, "1.00 ms"),
        (999_000 * MS, "999 s"),
        (1_200_000 * MS, "20.0 min"),
        (7 * 86_400_000 * MS, "168 h"),
    ] {
        let line = line(&table(&file([row("step", &[ns])])), "step");
        assert_eq!(line, format!("step 1 {text} 100% {text} {text}"));
    }
}

#[test]
fn a_row_with_no_time_shows_the_reason_and_no_number() {
    let untimed = json!({ "calls": 12, "untimed": { "capture": 10, "unsupported": 2 } });
    let table = table(&file([row("step", &[]).with(untimed)]));
    assert_eq!(line(&table, "step"), "step 12 0 -");
    assert_has(
        &table,
        "not timed: 10 capture (graph replays are not in this row), 2 unsupported",
    );
}

#[test]
fn small_rows_are_folded_and_their_failures_still_show() {
    let mut rows = vec![row("step", &[1000 * MS])];
    rows.extend((1..=100).map(|n| row(&format!("step > op{n}"), &[n * US])));
    rows.push(row("step > broken", &[]).with(json!({ "calls": 3, "untimed": { "error": 3 } })));
    let table = table(&file(rows));
    assert!(
        table.contains("op62 ") && !table.contains("op61 "),
        "{table}"
    );
    assert_eq!(line(&table, "smaller"), "└─ … 62 smaller rows 1.89 ms 0.2%");
    assert_has(&table, "not timed: 3 error");
}

#[test]
fn several_devices_show_the_slowest_and_the_gap() {
    let on = |device, ms| row("reduce", &[ms * MS]).with(json!({ "device": device }));
    let table = table(&file([on(0, 8), on(1, 10), on(2, 9)]));
    assert!(
        line(&table, "reduce").starts_with("reduce cuda:1 1 10.0 ms"),
        "{table}"
    );
    assert_has(
        &table,
        "slowest of 3 devices; the fastest, cuda:0, took 2.00 ms (20%) less",
    );
}

#[test]
fn transfers_are_totalled_apart_from_compute() {
    let table = table(&file([
        row("step", &[10 * MS]).with(json!({ "time": { "self_ns": MS } })),
        row("step > copy", &[4 * MS]).with(json!({ "transfer": true })),
        row("step > copy > pack", &[MS]),
        row("step > multiply", &[5 * MS]).with(json!({ "time": { "estimated": true } })),
    ]));
    assert_has(&table, "copy ⇄");
    assert_has(&table, "cuda:0  compute ~6.00 ms, transfer 4.00 ms");
}

#[test]
fn guesses_async_rows_and_host_time_are_marked_and_explained() {
    let mixed = table(&file([
        host_row("main", &[50 * MS]),
        row("main > guessed", &[MS]).with(json!({ "stream_source": "assumed" })),
        row("main > task", &[3 * MS]).with(json!({ "async": true })),
    ]));
    assert!(
        line(&mixed, "main").starts_with("main host 1 50.0 ms 100%"),
        "{mixed}"
    );
    assert_has(&line(&mixed, "guessed"), "guessed ? cuda:0 1 1.00 ms 25%");
    assert_has(&line(&mixed, "task"), "task * cuda:0 1 3.00 ms 75%");
    for legend in ["? the stream is a guess", "* async", "not device time"] {
        assert_has(&mixed, legend);
    }
    assert_has(
        &table(&file([host_row("main", &[MS])])),
        "none is device time",
    );
}

#[test]
fn each_kind_of_work_has_a_rate_unless_the_row_is_at_the_floor() {
    let step = row("step", &[MS]).with(json!({ "flops": 2e9, "bytes": 3e6, "items": 1200.0 }));
    let rates = table(&file([step.clone()]));
    for rate in ["2.00 TFLOP/s", "3.00 GB/s", "1.20M items/s"] {
        assert_has(&rates, rate);
    }
    assert!(!table(&file([step.with(json!({ "at_floor": true }))])).contains("/s"));
}

#[test]
fn an_empty_report_says_so() {
    assert_has(&table(&file([])), "No timed call was made.");
}

#[test]
fn a_rate_leaves_out_the_first_call() {
    let calls = [vec![200 * MS], vec![13 * US; 99]].concat();
    let kernel = row("kernel", &calls).with(json!({ "flops": 100.0 * 1.3e6 }));
    let older_file = table(&file([kernel.clone()]));
    assert_has(&older_file, "100 GFLOP/s");
    assert_has(
        &older_file,
        "Rates take the first call's work to be the mean",
    );

    let first_did_most = json!({ "flops": 1e9 + 99.0 * 1.3e6, "first_work": [null, 1e9, null] });
    let table = table(&file([kernel.with(first_did_most)]));
    assert!(table.ends_with("100 GFLOP/s\n"), "{table}");
}

#[test]
fn an_estimate_has_its_margin_and_marks_only_the_self_times_that_rest_on_it() {
    let running = json!({ "running": {} });
    let estimate = json!({ "time": { "estimated": true, "margin_ns": 120 * US } });
    let table = table(&file([
        row("outer", &[8 * MS]).with(json!({ "time": { "self_estimated": true } })),
        row("outer > other_stream", &[4 * MS]).with(running),
        row("outer > other_stream > sampled", &[2 * MS]).with(estimate),
    ]));
    assert_has(&line(&table, "outer"), "8.00 ms 100% ~8.00 ms");
    assert_has(&line(&table, "other_stream"), "4.00 ms 50% 4.00 ms");
    assert_has(&line(&table, "sampled"), "~2.00 ms ±120 µs ~25% ~2.00 ms");
    assert_has(&table, "within the margin");
}

#[test]
fn unknown_backends_and_reasons_stay_text() {
    let long = "层, ".repeat(25);
    for (name, shown) in AWKWARD_NAMES.into_iter().chain([(&*long, "层, 层")]) {
        let odd = json!({ "backend": name, "transfer": true, "calls": 2, "untimed": { name: 1 } });
        let table = table(&file([row("copy", &[MS]).with(odd), row("step", &[MS])]));
        assert_has(&table, &format!("not timed: 1 {shown}"));
        assert!(
            !table.replace('\n', "").contains(char::is_control),
            "{table:?}"
        );
        let width = |name| {
            table
                .lines()
                .find(|it| it.starts_with(name))
                .unwrap()
                .width()
        };
        assert_eq!(width("copy"), width("step"), "{table}");
    }
}
