//! Memory, the first call and large reports. Each figure needs a process that has timed nothing yet.

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::Barrier;
use std::{fs, thread};

use clap::ValueEnum;
use gpu_timed::{Config, gpu_timed};
use nix::libc;

use crate::measure::{Spread, nanoseconds, table};
use crate::{Result, this_program};

const RUNS: usize = 5;
const ROWS_PER_BRANCH: usize = 100;

#[derive(Clone, Copy, ValueEnum)]
pub enum Probe {
    ManyCalls,
    ManyThreads,
    ManyThreadsAndRows,
    FewEndingThreads,
    ManyEndingThreads,
    FirstCall,
    SmallReport,
    LargeReport,
    FewFailures,
    ManyFailures,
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
fn branch(index: usize, rows: usize, calls: usize) {
    for index in 1..rows {
        (0..calls).for_each(|call| leaf(index, call * call * 10));
    }
}

/// Makes `rows` rows, nearly all with `calls` calls.
pub fn fill(rows: usize, calls: usize) {
    for (index, first) in (0..rows).step_by(ROWS_PER_BRANCH).enumerate() {
        branch(index, ROWS_PER_BRANCH.min(rows - first), calls);
    }
}

/// No thread ends before all have visited every row.
fn fill_on_threads(threads: usize, rows: usize, calls: usize) {
    let all_alive = Barrier::new(threads);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                fill(rows, calls);
                all_alive.wait();
            });
        }
    });
}

/// Each thread makes its first timed call after its Rust thread-locals have been destroyed, as it
/// would in a C library's clean-up.
fn call_as_threads_end(threads: usize) {
    extern "C" fn destructor(_: *mut c_void) {
        call();
    }
    let mut key = 0;
    // SAFETY: `key` is valid for writing, and the destructor ignores its argument.
    let status = unsafe { libc::pthread_key_create(&mut key, Some(destructor)) };
    assert_eq!(status, 0);
    for _ in 0..threads {
        // SAFETY: the key exists. Any value but null makes the destructor run.
        let set = move || unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        assert_eq!(thread::spawn(set).join().unwrap(), 0);
    }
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
    fill(rows, 20);
    Ok(nanoseconds(|| assert_eq!(gpu_timed::report().rows.len(), rows)) / 1e6)
}

/// Milliseconds in which streams of one device fail one by one, each with a call in flight.
fn fail(count: usize) -> f64 {
    let clock = gpu_timed::mock::Clock::new();
    let streams = Vec::from_iter((0..count).map(|_| clock.stream(0)));
    let call = |stream: &gpu_timed::mock::Stream| {
        let _call = gpu_timed::scope!("call", stream = stream);
        stream.launch(std::time::Duration::from_secs(1));
    };
    streams.iter().for_each(call);
    let fail_all = || {
        for stream in &streams {
            stream.fail();
            call(stream);
        }
        black_box(gpu_timed::snapshot());
    };
    nanoseconds(fail_all) / 1e6
}

impl Probe {
    fn name(self) -> &'static str {
        match self {
            Self::ManyCalls => "Memory for 10 million calls, MiB",
            Self::ManyThreads => "Memory for 1,000 rows on each of 64 threads, MiB",
            Self::ManyThreadsAndRows => "Memory for 8,192 rows on each of 128 threads, MiB",
            Self::FewEndingThreads => {
                "Memory for 2,000 threads that first call in a pthread key's destructor, MiB"
            }
            Self::ManyEndingThreads => "The same for 20,000 threads, MiB",
            Self::FirstCall => "First timed call of the process, host clock, ms",
            Self::SmallReport => "Report of 1,000 rows, table and JSON file, ms",
            Self::LargeReport => "Report of 10,000 rows, table and JSON file, ms",
            Self::FewFailures => "1,500 mock streams fail, ms",
            Self::ManyFailures => "15,000 mock streams fail, ms",
        }
    }

    pub fn print(self) -> Result {
        let figure = match self {
            Self::ManyCalls => growth(|| (0..10_000_000).for_each(|_| call()))?,
            Self::ManyThreads => growth(|| fill_on_threads(64, 1_000, 20))?,
            Self::ManyThreadsAndRows => growth(|| fill_on_threads(128, 8_192, 4))?,
            Self::FewEndingThreads => growth(|| call_as_threads_end(2_000))?,
            Self::ManyEndingThreads => growth(|| call_as_threads_end(20_000))?,
            Self::FirstCall => nanoseconds(call) / 1e6,
            Self::SmallReport => report(1_000)?,
            Self::LargeReport => report(10_000)?,
            Self::FewFailures => fail(1_500),
            Self::ManyFailures => fail(15_000),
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
