//! Labels folded into one row, and the parts of a report that `show` picks.

use std::time::Duration;

use gpu_timed::report::Format;
use gpu_timed::{mock, scope};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::build::{File, MS, US, assert_has, file, labelled, row, written};
use crate::command::{Folder, play, succeed};
use crate::table::line;
use crate::{csv, language_model, markdown, random};

fn show(folder: &Folder, options: &[&str]) -> String {
    succeed(folder.gpu_timed("show run.json").args(options)).stdout
}

fn saved(rows: impl IntoIterator<Item = Value>) -> Folder {
    let folder = Folder::new();
    folder.put("run.json", file(rows));
    folder
}

/// These columns of each line of the Markdown table, which leaves no column out.
fn columns(folder: &Folder, options: &[&str], titles: &[&str]) -> Vec<String> {
    let table = markdown::parse(&show(folder, &[options, &["--format=md"]].concat())).table;
    let position = |title| table[0].iter().position(|it| it == title).unwrap();
    let cells = |line: &Vec<String>| {
        Vec::from_iter(titles.iter().map(|title| &*line[position(title)])).join(" | ")
    };
    table[1..].iter().map(cells).collect()
}

#[test]
fn a_model_of_48_layers_fits_in_20_lines_and_the_file_keeps_everything() {
    let (folder, table) = language_model::run();
    // The notes depend on how fast this machine is.
    let lines = table
        .trim_start()
        .lines()
        .take_while(|it| !it.starts_with('!'));
    assert!(lines.count() <= 20, "{table}");
    assert_has(&table, "slowest [21] +67%");
    assert_eq!(
        columns(&folder, &[], &["function", "calls", "total", "share"]),
        [
            "forward [decode] | 10 | 150 ms | 56%",
            "├─ block [48 labels] slowest [21] +67% | 480 | 146 ms | 55%",
            "│  ├─ mlp | 480 | 96.0 ms | 36%",
            "│  └─ attention | 480 | 50.0 ms | 19%",
            "└─ head | 10 | 4.00 ms | 1.5%",
            "forward [prefill] | 1 | 117 ms | 44%",
            "├─ block [48 labels] | 48 | 117 ms | 44%",
            "│  ├─ mlp | 48 | 76.8 ms | 29%",
            "│  └─ attention | 48 | 40.0 ms | 15%",
            "└─ head | 1 | 400 µs | 0.1%",
        ]
    );
    assert_eq!(table.matches("1.00 TFLOP/s").count(), 2, "{table}");
    let rows = 2 * (2 + 3 * 48);
    assert_eq!(folder.report("run.json").rows.len(), rows);
    assert_eq!(csv::parse(&show(&folder, &["--format=csv"])).len(), rows);

    let all = columns(&folder, &["--all"], &["function"]);
    let layers = all.iter().filter_map(|name| name.split_once("block ["));
    let layers = layers.map(|(_, label)| label.trim_end_matches(']').parse::<u32>().unwrap());
    assert_eq!(Vec::from_iter(layers), Vec::from_iter((0..48).chain(0..48)));
}

#[test]
fn show_says_where_decode_time_goes() {
    let (folder, _) = language_model::run();
    let shown = |options: &[&str]| columns(&folder, options, &["function", "total", "share"]);
    assert_eq!(
        shown(&[
            "--under",
            "decode",
            "--flat",
            "--merge-labels",
            "--sort=self"
        ])[..3],
        [
            "mlp | 96.0 ms | 64%",
            "attention | 50.0 ms | 33%",
            "head | 4.00 ms | 2.7%"
        ]
    );
    assert_eq!(
        shown(&["--under", " Forward [DECODE] ", "--depth=2"]),
        [
            "forward [decode] | 150 ms | 100%",
            "├─ block [48 labels] slowest [21] +67% | 146 ms | 97%",
            "└─ head | 4.00 ms | 2.7%"
        ]
    );
    for path in ["decode > 1", "decode>block [1]"] {
        assert_eq!(
            shown(&["--under", path, "--depth=1"]),
            ["block [1] | 3.00 ms | 100%"]
        );
    }
    assert_eq!(shown(&["--under=atten"]), ["attention | 90.0 ms | 100%"]);
    assert_eq!(
        shown(&["--merge-labels", "--depth=1"]),
        ["forward | 267 ms | 100%"]
    );
    assert_has(
        &show(&folder, &["--under=conv"]),
        "No call path matches `conv`.",
    );
}

#[test]
fn a_handful_of_labels_stay_apart_and_so_do_namesakes() {
    let labels = |count, site: u32| {
        (0..count).map(move |n| labelled("f", n, &[MS]).with(json!({ "sites": [site] })))
    };
    let names = |folder| columns(&folder, &[], &["function"]);
    assert_eq!(names(saved(labels(5, 0))).len(), 5);
    assert_eq!(
        names(saved(labels(6, 0).chain(labels(7, 1)))),
        ["f [7 labels]", "f [6 labels]"]
    );
}

#[test]
fn numbered_series_of_labels_keep_a_row_each() {
    let series = |phase: &'static str, ns| {
        (0..12).map(move |n| labelled("block", format!("{phase} {n}"), &[ns]))
    };
    let folder = saved(series("prefill", 2 * MS).chain(series("decode", MS)));
    assert_eq!(
        columns(&folder, &[], &["function", "total"]),
        ["block [prefill *] | 24.0 ms", "block [decode *] | 12.0 ms"]
    );
    assert_eq!(
        columns(&folder, &["--all"], &["function"])[2],
        "block [decode 2]"
    );
}

#[test]
fn labels_that_are_no_numbered_series_keep_their_rows() {
    let names = ["reduce", "scan", "bin", "coarse", "tile", "blur2", "fine"];
    let passes = (1..)
        .zip(names)
        .map(|(at, name)| labelled("pass", name, &[at * MS; 3]));
    let layers = (0..6).map(|at| labelled("pass", format!("layer {at}"), &[MS / 10; 3]));
    let shown = columns(&saved(passes.chain(layers)), &[], &["function"]);
    assert_eq!(
        (shown.len(), &*shown[0], &*shown[7]),
        (8, "pass [fine]", "pass [layer *]")
    );
}

#[test]
fn slowest_is_not_said_of_two_or_for_a_first_call() {
    let on = |device: u32, calls: &[u64]| row("step", calls).with(json!({ "device": device }));
    let table = show(
        &saved([on(0, &[90 * MS, MS, MS]), on(1, &[2 * MS; 3])]),
        &[],
    );
    assert_has(
        &table,
        "after the first call, cuda:1 is the slower of 2 devices",
    );
    let once = (0..8).map(|at| labelled("layer", at, &[if at == 0 { 90 * MS } else { MS }]));
    assert!(!show(&saved(once), &[]).contains("slowest"));
}

#[test]
fn first_calls_decide_neither_the_slowest_label_nor_a_folded_rate() {
    let layer = |n: u64| {
        let calls = [(100 - n) * MS, if n == 5 { 2 * MS } else { MS }];
        let flops = calls[1] as f64 * 100.0;
        let work = json!({ "flops": 1.0 + flops, "first_work": [null, 1.0, null] });
        labelled("block", n, &calls).with(work)
    };
    assert_eq!(
        columns(&saved((0..8).map(layer)), &[], &["function", "rate"]),
        ["block [8 labels] slowest [5] +100% | 100 GFLOP/s"]
    );
}

#[test]
fn a_note_names_the_kernel_whose_first_call_held_compilation() {
    play(|| {
        let stream = mock::Clock::new().stream(0);
        let launch = |micros| stream.launch(Duration::from_micros(micros));
        for call in 0..100 {
            let _step = scope!("step", stream = &stream);
            let kernel = scope!("kernel", flops = 1.3e6);
            launch(if call == 0 { 200_000 } else { 13 });
            drop(kernel);
            let _steady = scope!("steady");
            launch(if call == 0 { 5_000 } else { 500 });
        }
        for (name, micros) in [
            ("once", &[9_000][..]),
            ("twice", &[9_000, 7_000]),
            ("tiny", &[90, 1]),
        ] {
            for &micros in micros {
                let _call = scope!("other", label = name, stream = &stream);
                launch(micros);
            }
        }
    });
    let folder = Folder::new();
    succeed(&mut folder.program("", "run.json"));
    assert_has(&columns(&folder, &[], &["rate"])[1], "100 GFLOP/s");
    let notes = folder.report("run.json").notes;
    let note = notes.iter().find(|note| note.kind == "first_call").unwrap();
    let start = "step > kernel (200 ms, then 13.0 µs a call): the first call is most of the total";
    assert!(note.text.starts_with(start), "{note:?}");
}

#[test]
fn layers_that_are_split_over_devices_are_all_shown() {
    let on = |layer, device| labelled("block", layer, &[MS]).with(json!({ "device": device }));
    let split = saved((0..8).map(|layer| on(layer, layer / 4)));
    assert_eq!(
        columns(&split, &[], &["on", "total"]),
        ["cuda:0 | 4.00 ms", "cuda:1 | 4.00 ms"]
    );
    let on_both = saved((0..8).flat_map(|layer| [on(layer, 0), on(layer, 1)]));
    assert_has(&show(&on_both, &[]), "on 2 devices");
}

#[test]
fn a_function_inside_itself_is_counted_once_in_the_flat_view() {
    let folder = saved([
        labelled("solve", 0, &[10 * MS]).with(json!({ "time": { "self_ns": 4 * MS } })),
        labelled("solve", 1, &[6 * MS]).with(json!({ "path": ["solve [0]", "solve [1]"] })),
    ]);
    let table = show(&folder, &["--flat", "--merge-labels"]);
    assert_has(&line(&table, "solve"), "solve 1 10.0 ms 100% 10.0 ms");
    assert_has(&table, "includes 1 recursive call");
}

#[test]
fn a_self_time_stays_marked_when_its_estimated_callee_is_left_out() {
    let estimate = json!({ "time": { "estimated": true } });
    let folder = saved([row("a", &[MS]), row("a > b", &[US]).with(estimate)]);
    for option in ["--depth=1", "--filter=app::a", "--flat"] {
        assert_eq!(columns(&folder, &[option], &["self"])[0], "~1.00 ms");
    }
}

#[test]
fn long_labels_that_differ_in_the_middle_are_told_apart() {
    let name = |layer| format!("model.layers.{layer}.self_attn.q_proj.weight");
    let work = json!({ "flops": 1e9, "host": crate::build::time(&[US; 9]), "host_bound": 0.0 });
    let layers = [1, 2, 12];
    let rows = layers.map(|n| labelled("Attention::forward", name(n), &[MS; 9]).with(work.clone()));
    let folder = saved(rows);
    let at = |width| succeed(folder.gpu_timed("show run.json").env("COLUMNS", width)).stdout;
    for layer in layers {
        assert_has(&at("200"), &name(layer));
        for width in ["60", "80", "110", "", "wide"] {
            assert_has(&at(width), &format!(".{layer}."));
        }
    }
    assert_has(&at("80"), "No room for: first, host p50");
}

#[test]
fn different_names_never_look_the_same() {
    // The names differ in too many places for any short form to show them all.
    let filler = "_".repeat(30);
    let name =
        |n: u32| Vec::from_iter((0..6).map(|bit| format!("{filler}{}", n >> bit & 1))).concat();
    let table = written(
        &file((0..32).map(|n| row(&name(n), &[MS]))).read(),
        Format::Text,
    );
    let unwrapped = table.replace("\n   ", "");
    let mut names = Vec::from_iter(unwrapped.lines().skip(2).map(|it| it.split(' ').next()));
    names.sort();
    names.dedup();
    assert_eq!(names.len(), 32, "{table}");
}

#[test]
fn every_view_of_any_report_keeps_to_the_width() {
    let views = [
        "",
        "--all",
        "--flat --merge-labels",
        "--under step --depth 2",
        "--merge-labels",
    ];
    for (seed, width) in (0..40).zip([60, 80, 97, 200].into_iter().cycle()) {
        let folder = Folder::new();
        folder.put(
            "run.json",
            random::report(&mut fastrand::Rng::with_seed(seed)),
        );
        let mut command = folder.gpu_timed(&format!("show run.json {}", views[seed as usize % 5]));
        let table = succeed(command.env("COLUMNS", width.to_string())).stdout;
        assert!(
            table.lines().all(|it| it.width() <= width),
            "seed {seed}:\n{table}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs util-linux's script"]
fn the_table_takes_the_width_of_the_terminal() {
    let folder = saved([row(&"x".repeat(300), &[MS])]);
    for width in [72, 180] {
        let mut script = std::process::Command::new("script");
        let command = format!(r#"stty rows 24 cols {width}; "$BINARY" show run.json"#);
        script.args(["-qec", &command, "typescript"]);
        script.current_dir(folder.path("")).env_remove("COLUMNS");
        script.env("BINARY", env!("CARGO_BIN_EXE_gpu-timed"));
        let table = succeed(script.env("NO_COLOR", "1")).stdout;
        assert_eq!(table.lines().map(str::width).max(), Some(width), "{table}");
    }
}
