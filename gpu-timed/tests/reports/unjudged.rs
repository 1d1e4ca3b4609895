//! The gate passes only what it has judged.

use std::time::Duration;

use gpu_timed::report::{Diff, Format, Verdict};
use gpu_timed::{Config, ErrorKind, Report, mock, scope};
use serde_json::{Value, json};

use crate::build::{File, MS, US, assert_has, file, labelled, row};
use crate::command::{Folder, play, run, succeed};
use crate::markdown;

fn diff(old: &Value, new: &Value) -> Result<Diff, String> {
    let refusal = |error: gpu_timed::Error| {
        assert_eq!(error.kind(), ErrorKind::Mismatch);
        error.to_string()
    };
    old.read().diff(&new.read(), 0.05).map_err(refusal)
}

fn written(diff: &Diff, format: Format) -> String {
    let mut bytes = Vec::new();
    diff.write(format, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn a_program_that_hangs_or_slows_down_behind_a_backlog_does_not_pass() {
    fn steps(calls: u32, micros: fn(u32) -> u64) -> Report {
        gpu_timed::reset();
        let [other, stream] = [0; 2].map(|_| mock::Clock::new().stream(0));
        (0..10).for_each(|_| {
            drop((
                scope!("load", stream = &other),
                other.launch(Duration::from_micros(10)),
            ))
        });
        for call in 0..calls {
            let _step = scope!("step", stream = &stream);
            stream.launch(Duration::from_micros(micros(call)));
        }
        gpu_timed::report()
    }
    play(|| {
        Config::new()
            .quiet(true)
            .timeout(Duration::from_secs(1))
            .apply();
        let late = steps(20_000, |call| if call > 9000 { 10_000 } else { 1000 });
        assert!(
            steps(20_000, |_| 1000)
                .diff(&late, 0.05)
                .unwrap()
                .is_slower()
        );
        let good = steps(100, |_| 1000);
        Config::new().timeout(Duration::from_millis(20)).apply();
        for hung in [
            steps(100, |call| if call == 50 { u64::MAX } else { 1000 }),
            steps(100, |_| u64::MAX),
        ] {
            assert_has(
                &good.diff(&hung, 0.05).unwrap_err().to_string(),
                "the new run did not finish",
            );
        }
    });
    succeed(&mut Folder::new().program("", ""));
}

#[test]
fn a_run_that_was_killed_or_has_much_without_a_time_is_refused() {
    let good = file([row("step", &[MS; 99]), row("other", &[MS; 99])]);
    for kind in ["killed", "in_progress"] {
        let killed = good
            .clone()
            .with(json!({ "notes": [{ "kind": kind, "text": "Why." }] }));
        assert_has(&diff(&killed, &good).unwrap_err(), "the old run was killed");
    }
    let failing = |timed: usize| {
        let step = row("step", &vec![MS; timed])
            .with(json!({ "calls": 99, "untimed": { "error": 99 - timed } }));
        file([step, row("other", &[MS; 99])])
    };
    for timed in [0, 9] {
        assert_has(
            &diff(&good, &failing(timed)).unwrap_err(),
            "cannot be judged, above all in `step`",
        );
    }
    assert!(!diff(&good, &failing(90)).unwrap().is_slower());
    let more = file([
        row("step", &[MS; 99]),
        row("other", &[MS; 99]),
        row("added", &[9 * MS; 99]),
    ]);
    assert_has(&diff(&good, &more).unwrap_err(), "above all in `added`");
}

#[test]
fn new_rows_are_compared_with_those_whose_place_they_took() {
    let run = |label, ms: u64| {
        file([
            row("load", &[US; 9]),
            labelled("step", label, &[ms * MS; 9]),
        ])
    };
    assert!(!diff(&run("a", 1), &run("b", 1)).unwrap().is_slower());
    let slower = diff(&run("a", 1), &run("b", 10)).unwrap();
    assert_eq!(slower.changes[0].replaces, [["step [a]"]]);
    assert_has(
        &written(&slower, Format::Text),
        "step [b] in place of step [a]  slower",
    );

    let split = |us: u64| {
        [
            row("step", &[9 * MS; 9]),
            row("step > q", &[us * US; 9]),
            row("step > k", &[us * US; 18]),
        ]
    };
    let fused = file([row("step", &[9 * MS; 9]), row("step > qk", &[900 * US; 9])]);
    let changes = [300, 400].map(|us| diff(&fused, &file(split(us))).unwrap().changes.remove(0));
    assert_eq!(
        [changes[0].verdict, changes[1].verdict],
        [Verdict::New, Verdict::Slower]
    );
    assert_eq!(changes[1].new_cost_ns, Some(1200 * US));
}

#[test]
fn a_row_that_gives_its_work_is_judged_per_unit_of_it() {
    let run = |items: f64, us: u64| {
        file([row("batch", &[us * US; 50])
            .with(json!({ "items": 50.0 * items, "first_work": [null, null, items] }))])
    };
    let lower_rate = diff(&run(32.0, 1000), &run(16.0, 900)).unwrap();
    assert_eq!(lower_rate.changes[0].verdict, Verdict::Slower);
    assert_has(&written(&lower_rate, Format::Text), "+80.0% per item");
    let higher_rate = diff(&run(32.0, 1000), &run(64.0, 1500)).unwrap();
    assert_eq!(higher_rate.changes[0].verdict, Verdict::Faster);
}

#[test]
fn strict_fails_on_an_unclear_row_and_noise_is_named_as_no_cause() {
    let folder = Folder::new();
    for (name, step, noisy) in [
        ("a", 100, 40),
        ("b", 101, 70),
        ("c", 99, 25),
        ("d", 130, 45),
        ("e", 131, 99),
        ("f", 129, 60),
    ] {
        folder.put(
            name,
            file([
                row("step", &[step * MS; 9]),
                row("step > noisy", &[noisy * MS; 9]),
            ]),
        );
    }
    let compare =
        |options| run(&mut folder.gpu_timed(&format!("diff --old a b c --new d e f {options}")));
    assert_has(&compare("").stdout, "Cause: step on cuda:0");
    let codes = ["--filter noisy", "--filter noisy --strict"].map(|options| compare(options).code);
    assert_eq!(codes, [Some(0), Some(1)]);
}

#[test]
fn a_clocks_name_stays_text_in_markdown() {
    const NAME: &str = "a|b <img src=x> @team";
    let run = |ms: u64| {
        file([row("step", &[ms * MS; 9]).with(json!({ "backend": NAME, "device": null }))])
    };
    let text = written(&diff(&run(1), &run(2)).unwrap(), Format::Markdown);
    assert_eq!(
        markdown::parse(&text).table[1][..3],
        ["step", "slower", NAME]
    );
    assert_eq!(
        text.matches("@team `").count(),
        text.matches("@team").count()
    );
}
