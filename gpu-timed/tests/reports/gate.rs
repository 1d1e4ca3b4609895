//! `gpu-timed diff` with several runs on each side, and its options.

use std::f64::consts::TAU;

use fastrand::Rng;
use serde_json::json;

use crate::build::{File, MS, US, assert_has, file, row};
use crate::command::{Folder, Outcome, run};

/// Saves a file for each run, and returns their names.
fn save(folder: &Folder, side: &str, runs: impl IntoIterator<Item: ToString>) -> String {
    let save = |(index, contents)| {
        let name = format!("{side}{index}.json");
        folder.put(&name, contents);
        name
    };
    Vec::from_iter(runs.into_iter().enumerate().map(save)).join(" ")
}

/// Compares runs of one row, whose `calls` calls each took these microseconds.
fn compare(calls: usize, old: &[u64], new: &[u64]) -> Outcome {
    let folder = Folder::new();
    let one = |&us: &u64| file([row("step", &vec![us * US; calls])]);
    let old = save(&folder, "old", old.iter().map(one));
    let new = save(&folder, "new", new.iter().map(one));
    run(&mut folder.gpu_timed(&format!("diff --old {old} --new {new}")))
}

#[track_caller]
fn assert_outcome(outcome: &Outcome, code: i32, text: &str) {
    assert_eq!(outcome.code, Some(code), "{outcome:?}");
    let words = outcome
        .stdout
        .split_whitespace()
        .chain(outcome.stderr.split_whitespace());
    assert_has(&Vec::from_iter(words).join(" "), text);
}

#[test]
fn a_change_is_judged_against_the_spread_between_runs() {
    let steady = compare(9, &[99, 100, 101], &[109, 110, 111]);
    assert_outcome(&steady, 1, "3 old and 3 new runs, which vary by 1.0%");
    let noisy = compare(9, &[80, 100, 125], &[88, 110, 137]);
    assert_outcome(
        &noisy,
        0,
        "Unclear whether slower by more than 5%: 1 unclear",
    );
    assert_outcome(
        &compare(9, &[100], &[110]),
        1,
        "spread between runs is unknown",
    );
}

#[test]
fn one_new_run_is_judged_against_the_spread_of_the_old() {
    assert_outcome(&compare(9, &[99, 100, 101, 100], &[110]), 1, "1 slower");
    assert_outcome(&compare(9, &[90, 100, 110, 100], &[110]), 0, "1 unclear");
}

#[test]
fn several_runs_can_judge_a_function_that_is_called_once() {
    assert_outcome(
        &compare(1, &[99, 100, 101], &[119, 120, 121]),
        1,
        "1 slower",
    );
}

#[test]
fn a_first_call_is_not_compared_with_later_ones() {
    let folder = Folder::new();
    let old = save(
        &folder,
        "old",
        vec![file([row("step", &[90 * MS, MS, MS])]); 3],
    );
    let new = save(&folder, "new", vec![file([row("step", &[90 * MS])]); 3]);
    let outcome = run(&mut folder.gpu_timed(&format!("diff --old {old} --new {new}")));
    assert_outcome(&outcome, 2, "1 with too few calls");
}

#[test]
fn the_user_chooses_the_rows_and_the_share_that_matters() {
    let folder = Folder::new();
    let with = |load, norm| {
        let rows = [("gemm", 10_000), ("Load", load), ("norm", norm)];
        file(rows.map(|(path, us)| row(path, &[us * US; 9])))
    };
    folder.put("old.json", with(1000, 10));
    folder.put("new.json", with(2000, 20));
    for (options, code, text) in [
        ("", 1, "1 slower, 1 slower but small, 1 unchanged"),
        ("--min-share 20%", 0, "2 slower but small"),
        ("--min-share 0%", 1, "2 slower, 1 unchanged"),
        ("--exclude load", 0, "1 slower but small, 1 unchanged"),
        (
            "--filter NORM --filter gemm",
            0,
            "1 slower but small, 1 unchanged",
        ),
        ("--filter absent", 2, "the filters leave none"),
        ("--min-share 1", 2, "such as 5%"),
    ] {
        let arguments = format!("diff old.json new.json {options}");
        assert_outcome(&run(&mut folder.gpu_timed(&arguments)), code, text);
    }
}

#[test]
fn files_that_are_not_runs_of_two_programs_are_refused() {
    let folder = Folder::new();
    let usual = file([row("step", &[MS; 9])]);
    let model = json!({ "devices": [{ "backend": "cuda", "device": 0, "name": "Model B" }] });
    folder.put("a.json", &usual);
    folder.put("b.json", &usual);
    folder.put("other.json", usual.clone().with(model));
    save(
        &folder,
        "rank",
        [0, 1].map(|rank| usual.clone().with(json!({ "rank": rank }))),
    );
    for (arguments, cause) in [
        ("a.json", "give two reports"),
        (
            "a.json b.json a.json b.json",
            "--old old/*.json --new new/*.json",
        ),
        ("--old a.json b.json", "--new"),
        (
            "--old a.json ./a.json --new b.json",
            "./a.json is given twice",
        ),
        (
            "--old rank0.json rank1.json --new b.json",
            "gpu-timed merge",
        ),
        ("--old a.json --new b.json other.json", "is now Model B"),
        ("--old a.json other.json --new b.json", "was Model B"),
        ("--old a.json --new b.json -o b.json", "also an input"),
    ] {
        assert_outcome(
            &run(&mut folder.gpu_timed(&format!("diff {arguments}"))),
            2,
            cause,
        );
    }
}

/// A run of 300 rows: a step, its 13 blocks, and 22 kernels in each. One kernel is a twentieth of
/// the step and is slowed by `factor`. Each kernel's time has `noise` of its own as its standard
/// deviation between runs.
fn noisy_run(rng: &mut Rng, noise: f64, factor: f64) -> String {
    // Written as text, because building this many JSON values is slow without optimisation.
    let row = |path: &str, total: f64, own: f64| {
        let (ns, total, own) = (total as u64, total as u64 * 20, own as u64 * 20);
        format!(
            r#"{{"path":[{path}],"function":"f","backend":"cuda","device":0,"stream_source":"option",
            "calls":20,"timed":20,"time":{{"total_ns":{total},"self_ns":{own},"first_ns":{ns},
            "mean_ns":{ns},"min_ns":{ns},"p50_ns":{ns},"max_ns":{ns},"histogram":[[{ns},19]]}}}}"#
        )
    };
    let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    let (mut rows, mut step) = (Vec::new(), 0.0);
    for block in 0..13 {
        let (path, first, mut sum) = (format!(r#""step","block{block}""#), rows.len(), 0.0);
        for kernel in 0..22 {
            let usual = match (block, kernel) {
                (0, 0) => 1.5e6 * factor,
                _ => 1e5,
            };
            let ns = usual * (noise * normal()).exp();
            rows.push(row(&format!(r#"{path},"kernel{kernel}""#), ns, ns));
            sum += ns;
        }
        rows.insert(first, row(&path, sum, 0.0));
        step += sum;
    }
    rows.insert(0, row(r#""step""#, step, 0.0));
    assert_eq!(rows.len(), 300);
    format!(
        r#"{{"format":"gpu-timed","version":1,"rows":[{}]}}"#,
        rows.join(",")
    )
}

/// Of `trials` comparisons with five runs on each side, how many fail. Where there is a slowdown,
/// only a failure that names the right row counts.
fn failures(trials: usize, noise: f64, factor: f64) -> usize {
    let (folder, mut rng) = (Folder::new(), Rng::with_seed(300));
    let fails = |_: &usize| {
        let old = save(
            &folder,
            "old",
            (0..5).map(|_| noisy_run(&mut rng, noise, 1.0)),
        );
        let new = save(
            &folder,
            "new",
            (0..5).map(|_| noisy_run(&mut rng, noise, factor)),
        );
        let arguments = format!("diff --old {old} --new {new}");
        let outcome = run(&mut folder.gpu_timed(&arguments));
        assert!(matches!(outcome.code, Some(0 | 1)), "{outcome:?}");
        let is_named = outcome.stdout.contains("Cause: step > block0 > kernel0 on");
        outcome.code == Some(1) && (factor == 1.0 || is_named)
    };
    (0..trials).filter(fails).count()
}

#[test]
fn at_most_one_comparison_in_twenty_is_a_false_alarm() {
    assert!(failures(20, 0.02, 1.0) <= 1);
}

#[test]
fn a_tenth_more_in_a_large_row_is_caught_in_nineteen_of_twenty() {
    assert!(failures(20, 0.02, 1.1) >= 19);
}

/// At 10% noise the threshold no longer hides false alarms, and only the statistics do.
#[test]
#[ignore = "takes minutes"]
fn the_rates_hold_over_a_hundred_comparisons() {
    let rates = [(0.02, 1.0), (0.1, 1.0), (0.02, 1.1)].map(|(noise, by)| failures(100, noise, by));
    println!("false alarms at 2% and at 10% noise, and slowdowns caught: {rates:?}");
    assert!(rates[0] <= 5 && rates[1] <= 5 && rates[2] >= 95);
}
