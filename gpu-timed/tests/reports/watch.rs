//! `gpu-timed watch`.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use gpu_timed::{mock, scope};
use serde_json::{Value, json};

use crate::build::{File, MS, assert_has, file, row};
use crate::command::{Folder, Running, play, run, succeed};

struct Watcher {
    _process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watcher {
    fn start(folder: &Folder, arguments: &str) -> Self {
        let mut command = folder.gpu_timed(arguments);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self {
            lines: BufReader::new(child.stdout.take().unwrap()).lines(),
            _process: Running(child),
        }
    }

    /// The next line that has `part`, with single spaces.
    #[track_caller]
    fn line(&mut self, part: &str) -> String {
        let mut lines = self.lines.by_ref().map(Result::unwrap);
        let line = lines.find(|line| line.contains(part)).expect(part);
        Vec::from_iter(line.split_whitespace()).join(" ")
    }
}

/// As the program does it, in one step.
fn replace(folder: &Folder, contents: impl ToString) {
    folder.put("draft", contents);
    fs::rename(folder.path("draft"), folder.path("run.json")).unwrap();
}

fn snapshot(wall_ms: u64, calls: &[u64]) -> Value {
    file([row("request", calls), row("request > step", calls)])
        .with(json!({ "wall_ns": wall_ms * MS, "instance": 1 }))
}

#[test]
fn it_follows_a_file_through_its_start_an_interval_a_stop_and_a_restart() {
    let folder = Folder::new();
    let mut watcher = Watcher::start(&folder, "watch run.json");
    watcher.line("run.json: it does not exist");

    let mut calls = vec![MS; 600];
    replace(&folder, snapshot(1000, &calls));
    watcher.line("run.json: the whole run so far");
    assert_has(&watcher.line("request"), "request 600 600 ms");

    calls.extend([100 * MS; 3]);
    replace(&folder, snapshot(1010, &calls));
    watcher.line("run.json: the latest interval");
    assert_has(&watcher.line("request"), "request 3 300 ms");
    watcher.line("STALE");

    replace(&folder, "{");
    watcher.line("cut off");
    replace(
        &folder,
        snapshot(5, &[MS; 2]).with(json!({ "instance": 2 })),
    );
    watcher.line("the whole run of a new process");
    assert_has(&watcher.line("request"), "request 2 2.00 ms");
}

#[test]
fn it_shows_the_intervals_of_a_running_program() {
    play(|| {
        let stream = mock::Clock::new().stream(0);
        // Ends by itself, in case the test is killed.
        for _ in 0..30_000 {
            let request = scope!("request", stream = &stream);
            stream.launch(Duration::from_millis(7));
            drop(request);
            gpu_timed::flush();
            thread::sleep(Duration::from_millis(10));
        }
    });
    let folder = Folder::new();
    let mut program = folder.program("", "run.json");
    program.env("GPU_TIMED_INTERVAL", "200ms");
    let _program = Running(program.stdout(Stdio::null()).spawn().unwrap());
    let mut watcher = Watcher::start(&folder, "watch run.json");
    for _ in 0..2 {
        watcher.line("the latest interval");
        assert_has(&watcher.line("7.00 ms"), "request");
    }
}

#[test]
fn with_a_count_it_ends_and_its_status_says_whether_the_file_is_stale() {
    let folder = Folder::new();
    replace(&folder, snapshot(1000, &[MS; 5]));
    let file = fs::File::options()
        .write(true)
        .open(folder.path("run.json"))
        .unwrap();
    let hour = Duration::from_secs(3600);
    file.set_modified(SystemTime::now() + hour).unwrap();
    let shown = succeed(&mut folder.gpu_timed("watch run.json -n 1 --depth 1")).stdout;
    assert!(
        shown.contains("request") && !shown.contains("step"),
        "{shown}"
    );
    assert!(
        !shown.contains('\x1b') && !shown.contains("STALE"),
        "{shown}"
    );

    file.set_modified(SystemTime::now() - hour * 24).unwrap();
    let outcome = run(&mut folder.gpu_timed("watch run.json -n 5"));
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stdout, " ago\nSTALE: the program has ended");
}

#[test]
fn what_is_no_report_is_refused() {
    let folder = Folder::new();
    folder.put("gpu.prom", "# HELP");
    for (name, cause) in [
        ("gpu.prom", "the `.json` output"),
        ("-", "standard input"),
        (".", "cannot read"),
    ] {
        let outcome = run(&mut folder.gpu_timed(&format!("watch {name}")));
        assert_eq!(outcome.code, Some(2));
        assert_has(&outcome.stderr, cause);
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs util-linux's script"]
fn a_terminal_is_redrawn_and_never_scrolls() {
    let folder = Folder::new();
    replace(
        &folder,
        file((0..30).map(|n| row(&format!("op{n}"), &[MS]))),
    );
    let mut script = std::process::Command::new("script");
    let command = r#"stty rows 12 cols 80; "$BINARY" watch run.json -n 1"#;
    script.args(["-qec", command, "typescript"]);
    script.current_dir(folder.path("")).env("TERM", "xterm");
    let screen = succeed(script.env("BINARY", env!("CARGO_BIN_EXE_gpu-timed"))).stdout;
    assert!(screen.starts_with("\x1b[H"), "{screen:?}");
    assert_eq!(screen.matches('\n').count(), 11, "{screen}");
    assert_has(&screen, "more lines");
}
