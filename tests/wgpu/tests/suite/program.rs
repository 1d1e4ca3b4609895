//! Runs a test's body in a new process, and reads the report that it writes at exit.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gpu_timed::Report;

const IN_CHILD: &str = "WGPU_TEST_CHILD";

pub struct Ended {
    folder: tempfile::TempDir,
}

pub fn is_child() -> bool {
    std::env::var_os(IN_CHILD).is_some()
}

#[track_caller]
pub fn run(main: fn()) -> Ended {
    run_with(&[], main)
}

/// The program must succeed, and neither wgpu nor Vulkan's validation layer may log an error.
#[track_caller]
pub fn run_with(variables: &[(&str, &str)], main: fn()) -> Ended {
    if is_child() {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Error);
        main();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let thread = std::thread::current();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread.name().unwrap(), "--nocapture"])
        .env(IN_CHILD, "1")
        // Mesa keeps the device's memory in a file there.
        .env("XDG_RUNTIME_DIR", folder.path())
        .env("GPU_TIMED_OUT", "run.json")
        .env("GPU_TIMED_TIMEOUT", "2m")
        // With backtraces on, a debug build of wgpu takes one for every command.
        .env("RUST_LIB_BACKTRACE", "0")
        .envs(variables.iter().copied())
        .current_dir(&folder)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    eprintln!("{stderr}");
    assert!(output.status.success(), "{}", output.status);
    assert!(!stderr.contains("logged error"));
    assert_eq!(
        stderr.matches("panicked at").count(),
        stderr.matches(ON_PURPOSE).count()
    );
    Ended { folder }
}

/// The message of a panic that is part of a test.
pub const ON_PURPOSE: &str = "on purpose";

impl Ended {
    pub fn file(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    pub fn report(&self) -> Report {
        Report::read(&self.file("run.json")[..]).unwrap()
    }
}

static SUBMITS: AtomicU32 = AtomicU32::new(0);

/// How many submits there are while `work` runs, by wgpu's log of its calls.
pub fn submits(work: impl FnOnce()) -> u32 {
    log::set_max_level(log::LevelFilter::Trace);
    work();
    log::set_max_level(log::LevelFilter::Error);
    SUBMITS.swap(0, Relaxed)
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().as_str() == Some("Queue::submit") {
            SUBMITS.fetch_add(1, Relaxed);
        } else if record.level() == log::Level::Error {
            // Vulkan's loader also logs an error for each driver that has no device here.
            let text = record.args().to_string();
            let is_loss = text.contains("label lost");
            if record.target().starts_with("wgpu_core") && !is_loss || text.contains("VALIDATION") {
                eprintln!("logged error: {text}");
            }
        }
    }

    fn flush(&self) {}
}
