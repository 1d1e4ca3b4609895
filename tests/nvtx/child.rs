//! A tool attaches once, when a process starts, so each test runs its scenario in a second process.

use std::process::{Command, Output};
use std::{env, process, thread};

const MARKER: &str = "NVTX_TEST_CHILD";

/// In the child, runs `scenario` and exits. In the parent, returns.
pub fn play(scenario: impl FnOnce()) {
    if env::var_os(MARKER).is_some() {
        scenario();
        process::exit(0);
    }
}

/// `launcher`, followed by the command line that runs the calling test alone. The environment is
/// empty, so the user's settings change nothing and no profile can hold a secret.
pub fn command(launcher: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.env_clear().env(MARKER, "1").args(launcher);
    command.env("PATH", env::var_os("PATH").unwrap());
    command.arg(env::current_exe().unwrap());
    command.arg(thread::current().name().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture"]);
    command
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    output
}
