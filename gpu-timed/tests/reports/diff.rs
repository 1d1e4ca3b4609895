//! `Report::diff`.

use std::time::Duration;

use fastrand::Rng;
use gpu_timed::report::{Diff, Format, Verdict};
use gpu_timed::{ErrorKind, gpu_timed, mock, scope};
use serde_json::{Value, json};

use crate::build::{AWKWARD_NAMES, File, MS, US, assert_has, file, host_row, named, row};
use crate::command::{Folder, play, run, succeed};
use crate::markdown;

fn diff(old: &Value, new: &Value) -> Diff {
    old.read().diff(&new.read(), 0.05).unwrap()
}

fn verdict(old: &[u64], new: &[u64]) -> Verdict {
    diff(&file([row("step", old)]), &file([row("step", new)])).changes[0].verdict
}

fn written(diff: &Diff, format: Format) -> String {
    let mut bytes = Vec::new();
    diff.write(format, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn a_median_must_move_by_more_than_the_threshold() {
    let to = |us| verdict(&[100 * US; 20], &[us * US; 20]);
    assert_eq!([to(106), to(94)], [Verdict::Slower, Verdict::Faster]);
    assert_eq!([to(105), to(100), to(95)], [Verdict::Unchanged; 3]);
}

#[test]
fn under_a_microsecond_is_no_change() {
    assert_eq!(verdict(&[500; 20], &[1_499; 20]), Verdict::Unchanged);
    assert_eq!(verdict(&[500; 20], &[1_500; 20]), Verdict::Slower);
}

#[test]
fn five_calls_after_the_first_are_needed_on_both_sides() {
    let with_large = |calls: &[u64]| file([row("step", calls), row("large", &[999 * MS; 9])]);
    let verdict = |old, new| diff(&with_large(old), &with_large(new)).changes[0].verdict;
    assert_eq!(verdict(&[MS; 5], &[9 * MS; 99]), Verdict::TooFewCalls);
    assert_eq!(verdict(&[MS; 99], &[9 * MS; 5]), Verdict::TooFewCalls);
    assert_eq!(verdict(&[MS; 6], &[9 * MS; 6]), Verdict::SlowerButSmall);
}

#[test]
fn a_slow_first_call_or_a_few_stalls_are_no_regression() {
    let mut calls = [MS; 50];
    (calls[0], calls[7], calls[30]) = (900 * MS, 80 * MS, 70 * MS);
    assert_eq!(verdict(&[MS; 50], &calls), Verdict::Unchanged);
    assert_eq!(verdict(&calls, &[2 * MS; 50]), Verdict::Slower);
}

#[test]
fn noise_is_passed_over_and_a_real_change_is_seen_through_it() {
    let rng = &mut Rng::with_seed(1);
    let mut noisy = |us: u64, count| {
        Vec::from_iter((0..count).map(|_| rng.u64(us * US * 7 / 10..us * US * 13 / 10)))
    };
    for _ in 0..200 {
        assert_eq!(
            verdict(&noisy(100, 30), &noisy(100, 30)),
            Verdict::Unchanged
        );
    }
    for _ in 0..10 {
        assert_eq!(
            verdict(&noisy(100, 1000), &noisy(110, 1000)),
            Verdict::Slower
        );
    }
}

#[test]
fn rows_match_by_path_and_device_wherever_the_function_moves() {
    let (other, step) = (row("other", &[9 * MS; 9]), row("step", &[MS; 9]));
    let verdicts = |changes| {
        let new = file([other.clone(), step.clone().with(changes)]);
        let diff = diff(&file([other.clone(), step.clone()]), &new);
        Vec::from_iter(diff.changes.iter().map(|change| change.verdict))
    };
    let moved = json!({ "line": 99, "file": "b.rs", "sites": [5], "stream_source": "option" });
    assert_eq!(verdicts(moved), [Verdict::Unchanged; 2]);
    let slower = json!({ "function": "lib::step", "time": crate::build::time(&[2 * MS; 9]) });
    assert_eq!(verdicts(slower), [Verdict::Slower, Verdict::Unchanged]);
    assert_eq!(
        verdicts(json!({ "device": 1 })),
        [Verdict::New, Verdict::Vanished, Verdict::Unchanged]
    );
}

#[test]
fn a_runner_that_lost_or_changed_its_gpu_cannot_pass() {
    let (main, step) = (host_row("main", &[MS; 9]), row("step", &[MS; 9]));
    let second = step.clone().with(json!({ "device": 1 }));
    let old = file([main.clone(), step.clone(), second.clone()]);
    let other_model = json!({ "devices": [{ "backend": "cuda", "device": 0, "name": "Model B" }] });
    let failed = row("step", &[]).with(json!({ "calls": 9, "untimed": { "error": 9 } }));
    let renamed = |row: &Value| {
        row.clone()
            .with(json!({ "path": ["renamed"], "function": "renamed" }))
    };
    let cases = [
        (
            old.clone().with(other_model),
            "cuda:0 was Model A and is now Model B",
        ),
        (
            file([main.clone(), host_row("step", &[MS; 9])]),
            "on cuda, the new one on no device",
        ),
        (file([main.clone(), failed]), "the new one on no device"),
        (
            file([step.clone().with(json!({ "backend": "hip" }))]),
            "the new one on hip",
        ),
        (file([main.clone(), step.clone()]), "no time on cuda:1"),
        (
            file([renamed(&step), renamed(&second)]),
            "no timed row in common",
        ),
        (
            file([main, renamed(&step), renamed(&second)]),
            "no timed device row in common",
        ),
    ];
    for (new, cause) in cases {
        let error = old.read().diff(&new.read(), 0.05).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Mismatch);
        assert_has(&error.to_string(), cause);
    }
    assert!(file([]).read().diff(&file([]).read(), 0.05).is_err());
}

#[test]
fn a_threshold_must_be_a_share() {
    let report = file([row("step", &[MS])]).read();
    for threshold in [-0.1, f64::NAN, f64::INFINITY] {
        assert_eq!(
            report.diff(&report, threshold).unwrap_err().kind(),
            ErrorKind::Usage
        );
    }
}

#[test]
fn the_text_lists_all_but_the_unchanged_rows() {
    let rows = |rows: [(&str, u64, usize); 5]| {
        file(rows.map(|(path, us, calls)| row(path, &vec![us * US; calls])))
    };
    let old = rows([
        ("a", 100, 9),
        ("a > b", 50, 9),
        ("c", 9, 9),
        ("d", 1, 2),
        ("gone", 7, 9),
    ]);
    let new = rows([
        ("a", 120, 9),
        ("a > b", 25, 9),
        ("c", 9, 9),
        ("d", 9, 2),
        ("fresh", 7, 9),
    ]);
    let diff = diff(&old, &new);
    assert_eq!(
        written(&diff, Format::Text),
        "\
Slower by more than 5%: 1 slower, 1 faster, 1 new, 1 vanished, 1 with too few calls, 2 unchanged
Cause: a on cuda:0 (mean 100 µs → 120 µs, median 100 µs → 120 µs).
Times are for each call of the row's caller. With one run on each side, the spread between runs is unknown.

       verdict        on          old      new   change
a      slower         cuda:0   100 µs   120 µs   +20.0%
a > b  faster         cuda:0  50.0 µs  25.0 µs   -50.0%
fresh  new            cuda:0        -  7.00 µs
gone   vanished       cuda:0  7.00 µs        -
d      too few calls  cuda:0  1.00 µs  9.00 µs  +800.0%
"
    );
    let table = markdown::parse(&written(&diff, Format::Markdown)).table;
    assert_eq!(
        table[1],
        ["a", "slower", "cuda:0", "100 µs", "120 µs", "+20.0%"]
    );
    let data: Value = serde_json::from_str(&written(&diff, Format::Json)).unwrap();
    assert_eq!(data["changes"][4]["verdict"], "too_few_calls");
    let refusal = diff.write(Format::Csv, Vec::new()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
}

#[test]
fn names_stay_text() {
    for (name, shown) in AWKWARD_NAMES {
        let mut new = named(name);
        new["rows"][0]["time"] = crate::build::time(&[2 * MS; 9]);
        let diff = diff(&named(name), &new);
        assert_has(&written(&diff, Format::Text), &format!("\n{shown}  slower"));
        assert_eq!(
            markdown::parse(&written(&diff, Format::Markdown)).table[1][0],
            shown
        );
    }
}

/// The verdict of the only row at `path`, and the path of its cause.
#[track_caller]
fn outcome(diff: &Diff, path: &str) -> (Verdict, String) {
    let found = Vec::from_iter(diff.changes.iter().filter(|it| it.path.join(" > ") == path));
    assert_eq!(found.len(), 1, "{path} in {diff:#?}");
    let cause = found[0].cause.clone().unwrap_or_default();
    (found[0].verdict, cause.join(" > "))
}

/// A file of rows that each have a path, a number of calls and the microseconds of each call.
fn steady(rows: &[(&str, usize, u64)]) -> Value {
    file(
        rows.iter()
            .map(|&(path, calls, us)| row(path, &vec![us * US; calls])),
    )
}

#[test]
fn more_calls_and_a_heavier_tail_are_regressions_unless_medians_alone_are_judged() {
    #[gpu_timed]
    fn attention(stream: &mock::Stream, millis: u64) {
        stream.launch(Duration::from_millis(millis));
    }
    #[gpu_timed]
    fn mlp(stream: &mock::Stream) {
        stream.launch(Duration::from_millis(1));
    }
    play(|| {
        let (change, stream) = (
            std::env::var("CHANGE").unwrap(),
            mock::Clock::new().stream(0),
        );
        let _run = scope!("run", stream = stream);
        for step in 0..200 {
            attention(
                &stream,
                if change == "tail" && step % 5 < 2 {
                    10
                } else {
                    1
                },
            );
            if change == "twice" {
                attention(&stream, 1);
            }
            mlp(&stream);
        }
    });

    let folder = Folder::new();
    for change in ["base", "twice", "tail"] {
        succeed(
            folder
                .program("", &format!("{change}.json"))
                .env("CHANGE", change),
        );
    }
    for (change, cause) in [
        ("twice", "(200 → 400 calls for each call of its caller,"),
        ("tail", "(mean 1.00 ms → 4.57 ms,"),
    ] {
        let arguments = format!("diff base.json {change}.json");
        let outcome = run(&mut folder.gpu_timed(&arguments));
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert_has(
            &outcome.stdout,
            &format!("Cause: run > attention on mock:0 {cause}"),
        );
        succeed(&mut folder.gpu_timed(&format!("{arguments} --medians")));
    }
}

#[test]
fn two_rows_of_one_name_are_judged_apart() {
    play(|| {
        let stream = mock::Clock::new().stream(0);
        let millis = std::env::var("MILLIS").unwrap().parse().unwrap();
        for _ in 0..100 {
            let _timed = scope!("gemm", stream = stream);
            stream.launch(Duration::from_micros(10));
        }
        for _ in 0..20 {
            let _timed = scope!("gemm", stream = stream);
            stream.launch(Duration::from_millis(millis));
        }
    });

    let folder = Folder::new();
    let [old, new] = ["10", "20"].map(|millis| {
        succeed(
            folder
                .program("", &format!("{millis}.json"))
                .env("MILLIS", millis),
        );
        folder.report(&format!("{millis}.json"))
    });
    let diff = old.diff(&new, 0.05).unwrap();
    let costs = diff.changes.iter().map(|it| (it.verdict, it.new_cost_ns));
    assert_eq!(
        Vec::from_iter(costs),
        [
            (Verdict::Slower, Some(20 * MS)),
            (Verdict::Unchanged, Some(10 * US))
        ]
    );
    let place = format!("gemm ({}:{})", file!(), diff.changes[0].line);
    assert_has(&written(&diff, Format::Markdown), &place);
}

#[test]
fn more_iterations_or_larger_batches_are_no_regression() {
    let old = steady(&[("step", 10, 900), ("step > gemm", 80, 100)]);
    for new in [
        steady(&[("step", 500, 900), ("step > gemm", 4000, 100)]),
        steady(&[("step", 10, 900), ("step > gemm", 20, 400)]),
    ] {
        let diff = diff(&old, &new);
        assert!(
            diff.changes
                .iter()
                .all(|it| it.verdict == Verdict::Unchanged)
        );
    }
}

#[test]
fn calls_are_counted_against_the_caller_on_the_same_device_or_else_on_any_clock() {
    let on =
        |device: u32, path, calls| row(path, &vec![MS; calls]).with(json!({ "device": device }));
    let split = |[first, second]: [usize; 2]| {
        let on_both = |path, each: usize| [on(0, path, first * each), on(1, path, second * each)];
        file([on_both("job", 1), on_both("job > kernel", 3)].concat())
    };
    assert!(!diff(&split([50, 50]), &split([10, 90])).is_slower());

    let hosted = |steps, kernels| {
        file([
            host_row("step", &vec![MS; steps]),
            on(0, "step > kernel", kernels),
        ])
    };
    assert!(!diff(&hosted(10, 20), &hosted(30, 60)).is_slower());
    assert!(diff(&hosted(10, 20), &hosted(10, 30)).is_slower());
}

#[test]
fn the_deepest_row_that_holds_most_of_a_change_is_its_cause() {
    let model = |step, layer, layers: usize, softmax, extra: &[_]| {
        let rows = [
            ("step", 10, step),
            ("step > layer", 10 * layers, layer),
            ("step > layer > softmax", 20 * layers, softmax),
            ("step > layer > mlp", 10 * layers, 100),
        ];
        steady(&[&rows[..], extra].concat())
    };
    let old = model(1000, 200, 4, 40, &[]);
    for (new, cause) in [
        (model(1160, 240, 4, 60, &[]), "step > layer > softmax"),
        (model(1160, 240, 4, 42, &[]), "step > layer"),
        (model(1400, 200, 6, 40, &[]), "step > layer"),
        (model(1400, 210, 4, 45, &[]), "step"),
        (
            model(1300, 200, 4, 40, &[("step > copy", 10, 300)]),
            "step > copy",
        ),
    ] {
        assert_eq!(
            outcome(&diff(&old, &new), "step"),
            (Verdict::Slower, cause.into())
        );
        assert_eq!(
            outcome(&diff(&new, &old), "step"),
            (Verdict::Faster, cause.into())
        );
    }
}

#[test]
fn a_small_row_does_not_fail_by_itself_but_many_do_together() {
    let with = |slower: usize, us| {
        let op = |n| {
            row(
                &format!("op{n}"),
                &[if n < slower { us } else { 100 } * US; 9],
            )
        };
        file((0..300).map(op))
    };
    let verdict = |new| outcome(&diff(&with(0, 100), &new), "op0").0;
    assert_eq!(verdict(with(1, 150)), Verdict::SlowerButSmall);
    assert_eq!(verdict(with(1, 1000)), Verdict::Slower);
    assert_eq!(verdict(with(30, 150)), Verdict::Slower);

    let all = written(&diff(&with(0, 100), &with(300, 150)), Format::Markdown);
    assert_eq!(markdown::parse(&all).table.len(), 1 + 100);
    assert_has(&all, "200 more rows");
}

#[test]
fn a_slow_start_does_not_make_the_other_rows_small() {
    let with = |us| {
        let compiled = [vec![9000 * MS], vec![100 * US; 9]].concat();
        let once = row("load", &[9000 * MS]);
        file([
            once,
            row("compiled", &compiled),
            row("step", &[us * US; 10]),
        ])
    };
    assert_eq!(
        outcome(&diff(&with(100), &with(120)), "step").0,
        Verdict::Slower
    );
}
