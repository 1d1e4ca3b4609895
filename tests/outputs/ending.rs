//! The report survives how programs really end.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use gpu_timed::{Config, Report, mock, scope};
use libc::{SIGINT, SIGTERM};

use crate::program::{Folder, eventually};

const OUT: &str = "GPU_TIMED_OUT=run.json";
const LOUD: &str = "GPU_TIMED_OUT=run.json GPU_TIMED_QUIET=0";

/// The steps that only these tests take.
pub fn step(step: &str) {
    let exit_when = |flag: Arc<AtomicBool>| {
        std::thread::spawn(move || {
            eventually(|| flag.load(SeqCst));
            // A handler of ours that went into action would have ended the process by now.
            std::thread::sleep(Duration::from_millis(300));
            std::process::exit(7);
        });
    };
    let (flag, stream) = (
        Arc::new(AtomicBool::new(false)),
        mock::Clock::new().stream(0),
    );
    match step {
        "open" => std::mem::forget(scope!("train")),
        "hang" => drop((
            scope!("stuck", stream = stream),
            stream.launch(Duration::MAX),
        )),
        "signal-hook" => {
            signal_hook::flag::register(SIGINT, flag.clone()).unwrap();
            exit_when(flag);
        }
        "ctrlc" => {
            exit_when(flag.clone());
            ctrlc::set_handler(move || flag.store(true, SeqCst)).unwrap();
        }
        "tokio" => {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            let interrupt =
                || tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt());
            let mut signals = runtime.block_on(async { interrupt() }).unwrap();
            exit_when(flag.clone());
            std::thread::spawn(move || {
                flag.store(runtime.block_on(signals.recv()).is_some(), SeqCst)
            });
        }
        "no-signals" => Config::new().signals(false).apply(),
        "raise" => {
            // SAFETY: it takes only a number.
            unsafe { libc::raise(SIGTERM) };
            std::fs::write("went on", "").unwrap();
        }
        // SAFETY: the child makes only calls that are safe after a fork.
        "kill-a-child" => unsafe {
            let (child, mut status) = (libc::fork(), 0);
            while child == 0 && libc::pause() < 0 {}
            libc::kill(child, SIGTERM);
            libc::waitpid(child, &raw mut status, 0);
            assert_eq!(libc::WTERMSIG(status), SIGTERM);
        },
        // SAFETY: the descriptor is open, and the bytes are valid for the call.
        "fill-stderr" => unsafe {
            let flags = libc::fcntl(2, libc::F_GETFL);
            libc::fcntl(2, libc::F_SETFL, flags | libc::O_NONBLOCK);
            while libc::write(2, b"x".as_ptr().cast(), 1) == 1 {}
            libc::fcntl(2, libc::F_SETFL, flags);
        },
        "exit" => std::process::exit(0),
        _ => panic!("no such step: {step}"),
    }
}

fn has_note(report: &Report, kind: &str) -> bool {
    report.notes.iter().any(|note| note.kind == kind)
}

#[test]
fn a_signal_brings_the_report_and_then_ends_the_process() {
    for signal in [SIGINT, SIGTERM] {
        let folder = Folder::new();
        let program = folder.start(LOUD, "open calls=3");
        program.send(signal);
        let (status, table) = program.wait();
        assert_eq!(
            (status.signal(), folder.names()),
            (Some(signal), vec!["run.json".into()])
        );
        let work = table.lines().find(|line| line.contains("└─ work")).unwrap();
        assert!(work.contains("100%"), "{table}");
        let report = folder.report("run.json").unwrap();
        assert!(report.ended == Some(true) && has_note(&report, "killed"));
    }
}

#[test]
fn a_hung_device_does_not_keep_a_signal_from_ending_the_process() {
    for steps in ["", "exit"] {
        let folder = Folder::new();
        let mut program = folder.start(
            "GPU_TIMED_OUT=run.json GPU_TIMED_TIMEOUT=1h",
            "calls=1 hang",
        );
        program.tell(steps);
        program.send(SIGTERM);
        assert_eq!(program.wait().0.signal(), Some(SIGTERM));
        assert!(has_note(&folder.report("run.json").unwrap(), "unfinished"));
    }
}

#[test]
fn a_second_signal_ends_the_process_at_once() {
    let folder = Folder::new();
    let program = folder.start(OUT, "calls=1 hang");
    program.send(SIGINT);
    let status = || std::fs::read_to_string(format!("/proc/{}/status", program.pid())).unwrap();
    let mask = |line: &str| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok();
    eventually(|| status().lines().find_map(mask).unwrap() & 1 << (SIGTERM - 1) == 0);
    program.send(SIGTERM);
    assert_eq!(program.wait().0.signal(), Some(SIGTERM));
}

#[test]
fn a_handler_of_the_programs_own_works_as_it_would_without_us() {
    for handler in ["signal-hook", "ctrlc", "tokio"] {
        for steps in [format!("{handler} calls=1"), format!("calls=1 {handler}")] {
            let folder = Folder::new();
            let program = folder.start(OUT, &steps);
            program.send(SIGINT);
            assert_eq!(program.wait().0.code(), Some(7), "{steps}");
            assert!(!has_note(&folder.report("run.json").unwrap(), "killed"));
        }
    }
}

#[test]
fn a_forked_child_and_a_program_that_raises_a_signal_die_of_it() {
    let folder = Folder::new();
    let mut program = folder.start(OUT, "calls=1 kill-a-child calls=1");
    program.tell("raise");
    assert_eq!(program.wait().0.signal(), Some(SIGTERM));
    assert_eq!(
        (folder.names(), folder.calls("run.json")),
        (vec!["run.json".into()], Some(2))
    );
}

#[test]
fn signals_can_be_left_alone() {
    for (variables, steps) in [
        ("GPU_TIMED_SIGNALS=0 GPU_TIMED_OUT=run.json", "calls=1"),
        (OUT, "calls=1 no-signals"),
    ] {
        let folder = Folder::new();
        let program = folder.start(variables, steps);
        program.send(SIGTERM);
        assert_eq!(
            (program.wait().0.signal(), folder.calls("run.json")),
            (Some(SIGTERM), None)
        );
    }
}

#[test]
#[ignore = "needs the right to make a namespace"]
fn a_containers_first_process_gets_no_handler() {
    if std::process::id() == 1 {
        drop(scope!("work"));
        step("raise");
        std::process::exit(7);
    }
    let (folder, test) = (tempfile::tempdir().unwrap(), std::thread::current());
    let mut unshare = std::process::Command::new("unshare");
    unshare
        .args(["--pid", "--fork"])
        .arg(std::env::current_exe().unwrap());
    unshare
        .args([test.name().unwrap(), "--exact", "--ignored"])
        .current_dir(&folder);
    assert_eq!(unshare.output().unwrap().status.code(), Some(7));
}

#[test]
fn a_file_says_whether_its_run_had_ended() {
    let folder = Folder::new();
    let mut program = folder.start(OUT, "calls=1 report");
    assert_eq!(folder.report("run.json").unwrap().ended, Some(false));
    program.take("interval");
    eventually(|| has_note(&folder.report("run.json").unwrap(), "in_progress"));
    program.finish();
    let report = folder.report("run.json").unwrap();
    assert!(report.ended == Some(true) && !has_note(&report, "in_progress"));
}

#[test]
#[ignore = "takes a minute"]
fn with_no_interval_the_report_and_not_the_timeline_is_rewritten_each_minute() {
    let folder = Folder::new();
    let _program = folder.start("GPU_TIMED_OUT=run.trace.json,run.json", "calls=1");
    eventually(|| folder.calls("run.json") == Some(1));
    assert!(!folder.path("run.trace.json").exists());
}

#[test]
fn a_full_pipe_on_standard_error_does_not_hold_up_the_exit() {
    let folder = Folder::new();
    let mut program = folder.start(LOUD, "calls=1 fill-stderr");
    program.tell("exit");
    assert!(program.wait().0.success());
    assert_eq!(folder.calls("run.json"), Some(1));
}
