//! Child processes, and a folder to run them in.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::{env, fs, process, thread};

use gpu_timed::Report;
use tempfile::TempDir;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let output = command.output();
    let output = output.unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Outcome {
    let outcome = run(command);
    assert_eq!(
        outcome.code,
        Some(0),
        "{command:?}:\n{}{}",
        outcome.stdout,
        outcome.stderr
    );
    outcome
}

/// A process that ends with the test, also when that fails.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, contents: impl ToString) {
        fs::write(self.path(name), contents.to_string()).unwrap();
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        let text = fs::read_to_string(self.path(name));
        text.unwrap_or_else(|cause| panic!("{name} among {:?}: {cause}", self.names()))
    }

    #[track_caller]
    pub fn report(&self, name: &str) -> Report {
        Report::read(self.text(name).as_bytes()).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.collect();
        names.sort();
        names
    }

    /// Runs the calling test again under `launcher`, with no setting but `GPU_TIMED_OUT`.
    pub fn program(&self, launcher: &str, out: &str) -> Command {
        let mut command = Command::new("env");
        command.current_dir(&self.0).env_clear().env(CHILD, "1");
        command.env("PATH", env::var_os("PATH").unwrap());
        command
            .env("GPU_TIMED_OUT", out)
            .args(launcher.split_whitespace());
        command.arg(env::current_exe().unwrap());
        command.arg(thread::current().name().unwrap());
        command.args(["--exact", "--include-ignored", "--nocapture"]);
        command
    }

    /// The command line, with `arguments` split at spaces.
    pub fn gpu_timed(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-timed"));
        command
            .current_dir(&self.0)
            .env_remove("COLUMNS")
            .args(arguments.split_whitespace());
        command
    }
}

const CHILD: &str = "REPORTS_TEST_CHILD";

/// In the process that [`Folder::program`] starts, runs `program` and exits.
pub fn play(program: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        program();
        process::exit(0);
    }
}
