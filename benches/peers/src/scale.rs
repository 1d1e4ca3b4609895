//! Memory, the first call and large reports. Each figure needs a process that has timed nothing yet.

use std::hint::black_box;
use std::sync::Barrier;
use std::{fs, thread};

use clap::ValueEnum;
use gpu_timed::{Config, gpu_timed};

use crate::measure::{Spread, nanoseconds, table};
use crate::{Result, this_program};

const RUNS: usize = 5;
const THREADS: usize = 64;
const ROWS_PER_BRANCH: usize = 100;

#[derive(Clone, Copy, ValueEnum)]
pub enum Probe {
    ManyCalls,
    ManyThreads,
    FirstCall,
    SmallReport,
    LargeReport,
}

#[gpu_timed]
fn call() {
    black_box(());
}

/// Lengths vary, as they do in real rows, so that each histogram has many buckets in use.
#[gpu_timed(label = index)]
fn leaf(index: usize, length: usize) {
    (0..length).for_each(|step| _ = black_box(step));
}

#[gpu_timed(label = index)]
fn branch(index: usize) {
    for index in 1..ROWS_PER_BRANCH {
        (0..20).for_each(|call| leaf(index, call * call * 10));
    }
}

fn fill(rows: usize) {
    (0..rows / ROWS_PER_BRANCH).for_each(branch);
}

fn mebibytes(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.ok_or(field)?.trim_end_matches("kB").trim();
    Ok(kibibytes.parse::<f64>()? / 1024.0)
}

/// How far `work` and a snapshot raise the peak resident size.
fn growth(work: impl FnOnce()) -> Result<f64> {
    let before = mebibytes("VmRSS:")?;
    work();
    black_box(gpu_timed::snapshot());
    Ok(mebibytes("VmHWM:")? - before)
}

/// Milliseconds for the table and the JSON file.
fn report(rows: usize) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    Config::new().out(folder.path().join("report.json")).apply();
    fill(rows);
    Ok(nanoseconds(|| assert_eq!(gpu_timed::report().rows.len(), rows)) / 1e6)
}

impl Probe {
    fn name(self) -> &'static str {
        match self {
            Self::ManyCalls => "Memory for 10 million calls, MiB",
            Self::ManyThreads => "Memory for 1,000 rows on each of 64 threads, MiB",
            Self::FirstCall => "First timed call of the process, host clock, ms",
            Self::SmallReport => "Report of 1,000 rows, table and JSON file, ms",
            Self::LargeReport => "Report of 10,000 rows, table and JSON file, ms",
        }
    }

    pub fn print(self) -> Result {
        let figure = match self {
            Self::ManyCalls => growth(|| (0..10_000_000).for_each(|_| call()))?,
            Self::ManyThreads => growth(|| {
                let all_alive = Barrier::new(THREADS);
                thread::scope(|scope| {
                    for _ in 0..THREADS {
                        scope.spawn(|| {
                            fill(1_000);
                            all_alive.wait();
                        });
                    }
                });
            })?,
            Self::FirstCall => nanoseconds(call) / 1e6,
            Self::SmallReport => report(1_000)?,
            Self::LargeReport => report(10_000)?,
        };
        println!("{figure}");
        Ok(())
    }

    fn spawn(self) -> Result<f64> {
        let output = this_program("--probe", self)?.output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
    }
}

pub fn run() -> Result {
    table("Memory, start and report", &["Case", "Figure"]);
    for probe in Probe::value_variants() {
        let runs: Result<Vec<_>> = (0..RUNS).map(|_| probe.spawn()).collect();
        println!("| {} | {} |", probe.name(), Spread::of(runs?).show(1));
    }
    Ok(())
}
