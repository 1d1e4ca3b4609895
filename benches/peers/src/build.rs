//! The CPU time of a clean release build of an empty program with one dependency.

use std::path::Path;
use std::process::Command;
use std::{fs, mem};

use crate::Result;
use crate::measure::{Spread, table};

const ROUNDS: usize = 3;

/// User and system seconds of all the processes that have been waited for.
fn children_cpu_seconds() -> f64 {
    // SAFETY: `rusage` is plain numbers, and valid for writing.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}

fn cargo(folder: &Path, arguments: &[&str]) -> Result {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder).arg("--quiet").args(arguments);
    cargo
        .env("CARGO_TARGET_DIR", "target")
        .env("RUSTC_WRAPPER", "");
    let failed = || format!("cargo {} failed", arguments.join(" "));
    Ok(cargo.status()?.success().then_some(()).ok_or_else(failed)?)
}

fn clean_build(dependency: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    cargo(folder, &["init", "--name=empty", "--vcs=none"])?;
    let manifest = folder.join("Cargo.toml");
    fs::write(&manifest, fs::read_to_string(&manifest)? + dependency)?;
    cargo(folder, &["fetch"])?;

    let before = children_cpu_seconds();
    cargo(folder, &["build", "--release", "--offline"])?;
    Ok(children_cpu_seconds() - before)
}

pub fn run() -> Result {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../gpu-timed");
    let ours = format!("gpu-timed = {{ path = {path:?} }}");
    // Without this feature hotpath compiles to nothing.
    let hotpath = r#"hotpath = { version = "=0.30.3", features = ["hotpath"] }"#;
    let round = |_| Ok([clean_build(hotpath)?, clean_build(&ours)?]);
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;

    table(
        "Clean release build",
        &["Dependency", "Ratio", "CPU seconds"],
    );
    for (index, name) in ["hotpath", "**gpu-timed**, default features"]
        .iter()
        .enumerate()
    {
        let ratio = Spread::of(rounds.iter().map(|times| times[index] / times[0]));
        let seconds = Spread::of(rounds.iter().map(|times| times[index]));
        println!("| {name} | {} | {:.0} |", ratio.show(2), seconds.median);
    }
    Ok(())
}
