//! The `gpu-timed` binary.

use std::fs;
use std::process::Stdio;

use gpu_timed::report::{Format, Report};
use serde_json::json;

use crate::build::{File, MS, US, assert_has, file, find, model, row, written};
use crate::command::{Folder, run, succeed};
use crate::table::line;

fn with_model() -> Folder {
    let folder = Folder::new();
    folder.put("model.json", model());
    folder
}

/// Exit status 2, one line, and nothing on standard output.
#[track_caller]
fn refusal(folder: &Folder, arguments: &str) -> String {
    let outcome = run(&mut folder.gpu_timed(arguments));
    let shape = (
        outcome.code,
        &*outcome.stdout,
        outcome.stderr.lines().count(),
    );
    assert_eq!(shape, (Some(2), "", 1), "{arguments}: {outcome:?}");
    outcome.stderr
}

#[track_caller]
fn names_shown(folder: &Folder, options: &str) -> Vec<String> {
    let csv = succeed(&mut folder.gpu_timed(&format!("show --format csv {options}"))).stdout;
    let records = crate::csv::parse(&csv);
    records
        .iter()
        .map(|record| record["path"].clone())
        .collect()
}

#[test]
fn show_prints_the_table_of_a_file_or_of_standard_input() {
    let folder = with_model();
    let table = written(&model().read(), Format::Text);
    let shown = succeed(&mut folder.gpu_timed("show model.json"));
    assert_eq!((&shown.stdout, &*shown.stderr), (&table, ""));
    let input = fs::File::open(folder.path("model.json")).unwrap();
    assert_eq!(
        succeed(folder.gpu_timed("show -").stdin(input)).stdout,
        table
    );
}

#[test]
fn show_converts_by_ending_or_by_name() {
    let folder = with_model();
    for (ending, format) in [
        ("json", Format::Json),
        ("CSV", Format::Csv),
        ("md", Format::Markdown),
        ("txt", Format::Text),
        ("html", Format::Html),
        ("prom", Format::Prometheus),
    ] {
        let expected = written(&model().read(), format);
        succeed(&mut folder.gpu_timed(&format!("show model.json -o new/folder/out.{ending}")));
        assert_eq!(folder.text(&format!("new/folder/out.{ending}")), expected);
        let mut named = folder.gpu_timed(&format!("show model.json --format {ending}"));
        assert_eq!(succeed(&mut named).stdout, expected);
    }
}

#[test]
fn show_sorts_filters_and_flattens() {
    let folder = Folder::new();
    let rows = [
        row("train", &[9 * MS]),
        row("train > matmul", &[3 * MS; 2]),
        row("eval", &[MS; 4]),
        row("eval > matmul", &[MS / 2; 8]),
    ];
    folder.put("a.json", file(rows));
    let shown = |options| names_shown(&folder, &format!("a.json {options}"));
    assert_eq!(
        shown(""),
        ["train", "train > matmul", "eval", "eval > matmul"]
    );
    assert_eq!(
        shown("--sort calls"),
        ["eval", "eval > matmul", "train", "train > matmul"]
    );
    assert_eq!(shown("--filter EVAL"), ["eval", "eval > matmul"]);
    assert_eq!(
        shown("--filter app::eval --filter app::train"),
        ["train", "eval"]
    );
    assert_eq!(shown("--flat"), ["matmul", "train", "eval"]);
    assert_eq!(shown("--flat --sort p50"), ["train", "eval", "matmul"]);

    let table = succeed(&mut folder.gpu_timed("show a.json --flat --filter matmul")).stdout;
    assert!(
        line(&table, "matmul").starts_with("matmul 10 10.0 ms 77%"),
        "{table}"
    );
}

#[test]
fn a_filter_that_matches_nothing_says_so() {
    let table = succeed(&mut with_model().gpu_timed("show model.json --filter conv")).stdout;
    assert_has(&table, "No row matches.");
}

#[test]
fn show_all_unfolds_small_rows_and_devices() {
    let folder = Folder::new();
    folder.put(
        "a.json",
        file((1..=300).map(|n| row(&format!("op{n}"), &[n * US]))),
    );
    let shown = |arguments| succeed(&mut folder.gpu_timed(arguments)).stdout;
    assert_eq!(shown("show a.json").matches("\nop").count(), 40);
    assert_eq!(shown("show a.json --all").matches("\nop").count(), 300);

    let on = |device| row("reduce", &[MS]).with(json!({ "device": device }));
    folder.put("b.json", file([on(0), on(1), on(2)]));
    assert_has(
        &shown("show b.json"),
        "on 3 devices, which took about as long",
    );
    assert_has(&line(&shown("show b.json --all"), "cuda:2"), "1.00 ms");
}

#[test]
fn merge_writes_the_file_and_names_the_slowest_rank() {
    let folder = Folder::new();
    for (rank, ms) in [2, 3, 2].into_iter().enumerate() {
        let report = file([row("step", &[ms * MS; 4])]).with(json!({ "rank": rank }));
        folder.put(&format!("{rank}.json"), report);
    }
    let outcome = succeed(&mut folder.gpu_timed("merge 2.json 0.json 1.json -o job.json"));
    assert_has(&outcome.stdout, "The slowest is rank 1");
    assert_eq!(outcome.stderr, "", "progress is for terminals");
    let ranks = ["0.json", "1.json", "2.json"].map(|name| folder.report(name));
    assert_eq!(folder.report("job.json"), Report::merge(ranks).unwrap());
    assert_eq!(find(&folder.report("job.json"), "step").calls, 12);
}

#[test]
fn diff_exits_with_0_1_or_2() {
    let folder = Folder::new();
    folder.put("old.json", file([row("step", &[100 * US; 9])]));
    folder.put("new.json", file([row("step", &[110 * US; 9])]));
    folder.put("other.json", file([row("other", &[100 * US; 9])]));
    let code = |arguments| run(&mut folder.gpu_timed(arguments)).code.unwrap();
    assert_eq!(code("diff old.json old.json"), 0);
    assert_eq!(code("diff new.json old.json"), 0);
    assert_eq!(code("diff old.json new.json --fail-above 12.5%"), 0);
    assert_eq!(code("diff old.json new.json"), 1);
    assert_eq!(code("diff old.json new.json -o comment.md"), 1);
    assert_has(
        &folder.text("comment.md"),
        "| slower | cuda:0 | 100 µs | 110 µs | +10.0% |",
    );
    assert_eq!(
        refusal(&folder, "diff old.json other.json"),
        "gpu-timed: cannot compare old.json with other.json: they have no timed row in common\n"
    );
    for percentage in ["5", "0.05", "-5%", "nan%", "five"] {
        let arguments = format!("diff old.json new.json --fail-above={percentage}");
        let outcome = run(&mut folder.gpu_timed(&arguments));
        assert_eq!(outcome.code, Some(2));
        assert_has(&outcome.stderr, "such as 5%");
    }
}

#[test]
fn bad_input_gets_one_line_and_touches_no_output() {
    let folder = with_model();
    folder.put("cut.json", &model().to_string()[..500]);
    folder.put("run.trace.json", json!({ "traceEvents": [] }));
    folder.put("newer.json", model().with(json!({ "version": 2 })));
    folder.put(
        "odd.json",
        file([row("a", &[]).with(json!({ "stream_source": "a\nb\x1b" }))]),
    );
    folder.put("out.md", "precious");
    fs::create_dir(folder.path("folder.json")).unwrap();
    let huge = fs::File::create(folder.path("huge.json")).unwrap();
    huge.set_len(257 << 20).unwrap();
    let before = folder.names();
    for (name, cause) in [
        ("cut.json", "cut off"),
        ("run.trace.json", "timeline"),
        ("newer.json", "version 2"),
        ("odd.json", r"a\nb\u{1b}"),
        ("missing.json", "os error 2"),
        ("folder.json", "os error"),
        ("huge.json", "limit of 256 MiB"),
    ] {
        for command in ["show", "merge model.json", "diff model.json"] {
            for out in ["out.md", "new/out.md"] {
                let message = refusal(&folder, &format!("{command} {name} -o {out}"));
                assert_has(&message, &format!("gpu-timed: cannot read {name}: "));
                assert_has(&message, cause);
            }
        }
    }
    assert_eq!(
        (folder.names(), &*folder.text("out.md")),
        (before, "precious")
    );
}

#[test]
fn merge_refuses_what_would_be_counted_twice() {
    let folder = Folder::new();
    for name in ["a.json", "b.json"] {
        folder.put(name, model().with(json!({ "rank": 3 })));
    }
    assert_eq!(
        refusal(&folder, "merge a.json b.json -o job.json"),
        "gpu-timed: cannot merge b.json: rank 3 is also in a.json\n"
    );
    assert_eq!(folder.names(), ["a.json", "b.json"]);
    succeed(&mut folder.gpu_timed("show a.json --flat -o flat.json"));
    assert_has(&refusal(&folder, "merge flat.json"), "flattened");
}

#[test]
fn a_bad_output_is_named() {
    let folder = with_model();
    for (arguments, cause) in [
        (
            "show model.json -o out.xlsx",
            "out.xlsx: the name must end in .json, .csv",
        ),
        (
            "show model.json -o a.trace.json",
            "a.trace.json: a report has no timeline",
        ),
        (
            "show model.json --flat -o ./model.json",
            "./model.json: it is also an input",
        ),
        (
            "show model.json -o model.json/a.md",
            "cannot write model.json/a.md: ",
        ),
        (
            "diff model.json model.json -o a.csv",
            "text, Markdown or JSON",
        ),
    ] {
        assert_has(&refusal(&folder, arguments), cause);
    }
    assert_eq!(folder.names(), ["model.json"]);
}

#[test]
fn a_reader_that_stops_early_changes_no_exit_status() {
    let folder = Folder::new();
    let rows = |ms| file((0..200).map(|n| row(&format!("op{n}"), &[ms * MS; 9])));
    folder.put("old.json", rows(1));
    folder.put("new.json", rows(2));
    let formats = ["text", "json", "csv", "md", "html", "prom"];
    let shows = formats.map(|format| (format!("show old.json --all --format {format}"), 0));
    for (arguments, code) in shows
        .into_iter()
        .chain([("diff old.json new.json".into(), 1)])
    {
        let (_, closed) = std::io::pipe().unwrap();
        let outcome = run(folder.gpu_timed(&arguments).stdout(Stdio::from(closed)));
        assert_eq!(
            (outcome.code, &*outcome.stderr),
            (Some(code), ""),
            "{arguments}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_mode_and_its_link() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = with_model();
    let mode = |name| {
        fs::metadata(folder.path(name))
            .unwrap()
            .permissions()
            .mode()
    };
    folder.put("real.md", "old");
    fs::set_permissions(folder.path("real.md"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.md", folder.path("link.md")).unwrap();
    succeed(&mut folder.gpu_timed("show model.json -o link.md"));
    assert_has(&folder.text("real.md"), "attention");
    assert_eq!(mode("real.md") & 0o777, 0o640);

    succeed(&mut folder.gpu_timed("show model.json -o new.prom"));
    assert_eq!(mode("new.prom"), mode("model.json"));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs util-linux's script"]
fn a_terminal_gets_colour_and_progress() {
    let folder = with_model();
    let on_terminal = |environment: &[(&str, &str)]| {
        let mut script = std::process::Command::new("script");
        script.args(["-qec", r#""$BINARY" merge model.json"#, "typescript"]);
        script
            .current_dir(folder.path(""))
            .env_remove("NO_COLOR")
            .env("TERM", "xterm");
        script.env("BINARY", env!("CARGO_BIN_EXE_gpu-timed"));
        succeed(script.envs(environment.iter().copied())).stdout
    };
    assert_has(&on_terminal(&[]), "\x1b[1mgpu-timed");
    assert_has(&on_terminal(&[]), " 1/1");
    assert!(!on_terminal(&[("NO_COLOR", "1")]).contains("\x1b[1m"));
}
