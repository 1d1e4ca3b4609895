//! The CPU time of a clean release build of an empty program with one dependency.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::Result;
use crate::measure::table;

/// User and system seconds of all the processes that have been waited for.
fn children_cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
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
    let (theirs, ours) = (clean_build(hotpath)?, clean_build(&ours)?);

    table(
        "Clean release build",
        &["Dependency", "Ratio", "CPU seconds"],
    );
    for (name, seconds) in [
        ("hotpath", theirs),
        ("**gpu-timed**, default features", ours),
    ] {
        println!("| {name} | {:.2} | {seconds:.0} |", seconds / theirs);
    }
    Ok(())
}
