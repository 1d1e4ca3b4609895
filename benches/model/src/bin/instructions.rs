//! Counts the instructions of a call under callgrind, and fails if they have risen by a tenth.
//!
//! Only those in this program's own file count, so not the driver's or the C library's. The
//! difference between a long and a short run leaves out the first calls.
//!
//! With the argument `memory`, it measures the memory of ten million launches instead.

use std::process::Command;
use std::{env, fs};

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each shape's argument, and its row in the table of `docs/performance.md`.
const SHAPES: [(&str, &str); 4] = [
    ("device", "Timed on a CUDA stream"),
    ("host", "Timed on the host"),
    ("sampled", "Left out by sampling, on a stream"),
    ("kernels", "Added to a launch by `GPU_TIMED_KERNELS=1`"),
];
const STEPS: [usize; 2] = [500, 1500];
const ALLOWED_RISE: f64 = 1.1;

/// The first call measures the clock, for as long as that takes. callgrind forgets that at the reset.
fn start_counting() {
    drop(gpu_timed::scope!("start", host));
    gpu_timed::reset();
}

/// Launches as many kernels as `steps` have calls, each in a call of its own.
fn launch(has_kernels: bool, steps: usize) -> Result {
    gpu_timed::Config::new()
        .kernels(has_kernels)
        .quiet(true)
        .apply();
    start_counting();
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    // The stand-in takes a kernel of any name for one that runs as long as its first argument says.
    let names = [100, 500, 2000].map(|length| "k".repeat(length));
    let module = context.load_module(
        names
            .iter()
            .map(|it| format!(".entry {it}("))
            .collect::<String>()
            .into(),
    )?;
    let kernels = names
        .iter()
        .map(|name| module.load_function(name))
        .collect::<std::result::Result<Vec<_>, _>>()?;
    for at in 0..steps * model::CALLS_PER_STEP {
        let _call = gpu_timed::scope!("layer", host, label = at % model::LAYERS);
        // SAFETY: these are the kernel's two arguments.
        unsafe {
            stream
                .launch_builder(&kernels[at % 5 % 3])
                .arg(&0u64)
                .arg(&0u64)
                .launch(LaunchConfig::for_num_elems(1))
        }?;
    }
    let report = gpu_timed::report();
    let runs: u64 = report
        .rows
        .iter()
        .flat_map(|row| &row.kernels)
        .map(|it| it.calls)
        .sum();
    match !has_kernels || runs == (steps * model::CALLS_PER_STEP) as u64 {
        true => Ok(()),
        false => Err("some kernels were not counted".into()),
    }
}

/// Prints the peak resident size after one million launches, and after ten.
fn memory() -> Result {
    for millions in [1, 9] {
        gpu_timed::reset();
        launch(true, millions * 1_000_000 / model::CALLS_PER_STEP)?;
        let status = fs::read_to_string("/proc/self/status")?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap_or_default();
        println!(
            "After {millions} million more launches, the process's peak is {}.",
            peak.trim()
        );
    }
    Ok(())
}

fn play(shape: &str, steps: usize) -> Result {
    match shape {
        "kernels" | "launches" => return launch(shape == "kernels", steps),
        "memory" => return memory(),
        _ => {}
    }
    let stream = (shape != "host").then(|| CudaContext::new(0)?.new_stream());
    let stream = stream.transpose()?;
    let step = if shape == "sampled" {
        model::sampled::step
    } else {
        model::timed::step
    };
    start_counting();
    (0..steps).for_each(|_| step(stream.as_ref()));
    let report = gpu_timed::report();
    let is_whole = shape == "sampled" || report.rows.iter().all(|row| row.timed == row.calls);
    let calls: u64 = report.rows.iter().map(|row| row.calls).sum();
    match is_whole && calls == (steps * model::CALLS_PER_STEP) as u64 {
        true => Ok(()),
        false => Err("some calls were not timed".into()),
    }
}

fn count(shape: &str, steps: usize) -> Result<u64> {
    let (folder, program) = (tempfile::tempdir()?, env::current_exe()?);
    let profile = folder.path().join("profile");
    let mut valgrind = Command::new("valgrind");
    valgrind
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)));
    // With a driver loaded, each step would ask it for a context.
    if shape != "host" {
        valgrind.envs(
            stand_in::Install::cuda()
                .with_cupti()
                .write(folder.path())?,
        );
    }
    let status = valgrind
        .env("GPU_TIMED_QUIET", "1")
        .args(["--quiet", "--tool=callgrind", "--compress-strings=no"])
        .arg("--zero-before=gpu_timed::*::reset")
        // Otherwise CUPTI's thread would run only when the launches have ended.
        .arg("--fair-sched=yes")
        // Records are read on CUPTI's thread, outside any step.
        .args(
            (!["kernels", "launches"].contains(&shape))
                .then_some("--toggle-collect=model::*::step"),
        )
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(&program)
        .args([shape, &steps.to_string()])
        .status()?;
    if !status.success() {
        return Err(format!("valgrind: {status}").into());
    }
    Ok(own_instructions(
        &fs::read_to_string(profile)?,
        &program.to_string_lossy(),
    ))
}

fn each(shape: &str) -> Result<f64> {
    let more = count(shape, STEPS[1])? - count(shape, STEPS[0])?;
    Ok(more as f64 / ((STEPS[1] - STEPS[0]) * model::CALLS_PER_STEP) as f64)
}

/// A line of costs that follows `calls=` is that of the callee, which has lines of its own.
fn own_instructions(profile: &str, program: &str) -> u64 {
    let (mut lines, mut is_own, mut sum) = (profile.lines(), false, 0);
    while let Some(line) = lines.next() {
        if let Some(file) = line.strip_prefix("ob=") {
            is_own = file == program;
        } else if line.starts_with("calls=") {
            lines.next();
        } else if is_own && line.starts_with(|first: char| "+-*0123456789".contains(first)) {
            sum += line
                .split(' ')
                .nth(1)
                .and_then(|cost| cost.parse().ok())
                .unwrap_or(0);
        }
    }
    sum
}

fn documented(row: &str) -> Option<f64> {
    let page = include_str!("../../../../docs/performance.md");
    let line = page
        .lines()
        .find(|line| line.starts_with(&format!("| {row} |")))?;
    line.split('|').nth(2)?.trim().replace(',', "").parse().ok()
}

fn main() -> Result {
    if let [_, shape, steps] = &Vec::from_iter(env::args())[..] {
        return play(shape, steps.parse()?);
    }
    if cfg!(debug_assertions) {
        return Err("build with --release".into());
    }
    if env::args().nth(1).is_some_and(|it| it == "memory") {
        let folder = tempfile::tempdir()?;
        let driver = stand_in::Install::cuda()
            .with_cupti()
            .write(folder.path())?;
        let status = Command::new(env::current_exe()?)
            .args(["memory", "0"])
            .envs(driver)
            .status()?;
        return status
            .success()
            .then_some(())
            .ok_or(status.to_string().into());
    }
    println!("| Call | Instructions |\n|---|---|");
    let mut risen = Vec::new();
    for (shape, row) in SHAPES {
        let each = each(shape)?
            - if shape == "kernels" {
                each("launches")?
            } else {
                0.0
            };
        println!("| {row} | {each:.0} |");
        if documented(row).is_none_or(|before| each > before * ALLOWED_RISE) {
            risen.push(row);
        }
    }
    match risen.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "over a tenth above docs/performance.md: {}",
            risen.join("; ")
        )
        .into()),
    }
}
