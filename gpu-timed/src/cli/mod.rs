//! The `gpu-timed` command. It lives in the library so that what it needs can stay private.

mod check;
mod diff;
mod files;
mod merge;
mod show;
mod watch;

use std::process::ExitCode;

use clap::Parser;

use crate::export;

const REFUSED: u8 = 2;

/// Shows, merges and compares the reports that a program saves with GPU_TIMED_OUT=report.json.
#[derive(Parser)]
#[command(name = "gpu-timed", version)]
enum Command {
    /// Print a saved report, or convert it
    Show(show::Show),
    /// Join the reports of a job's ranks and name the slowest, or join their timelines
    Merge(merge::Merge),
    /// Show the latest interval of a running program, as top does
    Watch(watch::Watch),
    /// Find regressions between the runs of an old and a new program
    ///
    /// Exits with 0 for no regression, 1 for slower, and 2 if the reports are not comparable.
    Diff(diff::Diff),
    /// Test whether this machine's devices are timed right
    ///
    /// Exits with 0 if all is right, 1 if a device is wrong or cannot be timed, and 2 if there is
    /// no device.
    Check(check::Check),
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Show(arguments) => show::run(&arguments),
        Command::Merge(arguments) => merge::run(&arguments),
        Command::Watch(arguments) => watch::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        export::warn(&error.to_string());
        ExitCode::from(REFUSED)
    })
}
