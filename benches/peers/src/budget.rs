//! Calls of 20 µs with and without a budget of 1%.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use gpu_timed::{Config, gpu_timed};

use crate::Result;
use crate::measure::{Spread, nanoseconds, table};

const CALLS: usize = 2_000;
const BATCHES: usize = 51;
const RUNS: usize = 5;

/// Spins to a deadline, so that its length does not follow the machine's speed.
#[inline(never)]
fn plain(stream: &Arc<CudaStream>) {
    black_box(stream);
    let end = Instant::now() + Duration::from_micros(20);
    while Instant::now() < end {}
}

#[inline(never)]
#[gpu_timed]
fn annotated(stream: &Arc<CudaStream>) {
    plain(stream);
}

/// Not interleaved: the budget is a share of the thread's time, and would spend the other case's too.
/// For the same reason each run has a new thread, which has saved nothing up.
fn batches(stream: &Arc<CudaStream>, function: fn(&Arc<CudaStream>)) -> Vec<f64> {
    gpu_timed::reset();
    let batch = |_| nanoseconds(|| (0..CALLS).for_each(|_| function(stream)));
    let run = || {
        stream.context().bind_to_thread().unwrap();
        (0..BATCHES).map(batch).collect()
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap())
}

/// The reported total, and the share of the calls that was timed.
fn reported() -> Result<(f64, f64)> {
    gpu_timed::flush();
    let report = gpu_timed::snapshot();
    let row = report.rows.first().ok_or("no row")?;
    let total = row.time.as_ref().ok_or("no time")?.total_ns;
    Ok((total as f64, row.timed as f64 / row.calls as f64))
}

pub fn run(device: &str, stream: &Arc<CudaStream>) -> Result {
    let untimed = Spread::of(batches(stream, plain)).median;
    let mut runs = vec![(
        "No budget".to_owned(),
        batches(stream, annotated),
        reported()?,
    )];
    let true_total = untimed * BATCHES as f64;
    Config::new().budget(0.01).apply();
    for run in 1..=RUNS {
        runs.push((
            format!("Budget of 1%, run {run}"),
            batches(stream, annotated),
            reported()?,
        ));
    }

    let columns = [
        "Case",
        "Slower by, %",
        "Calls timed, %",
        "Total against the bare function's, %",
    ];
    table(&format!("Calls of 20 µs: {device}"), &columns);
    for (name, times, (total, timed)) in runs {
        let slower = Spread::of(times.iter().map(|time| (time / untimed - 1.0) * 100.0));
        let (timed, error) = (timed * 100.0, (total / true_total - 1.0) * 100.0);
        println!("| {name} | {} | {timed:.1} | {error:+.1} |", slower.show(2));
    }
    Ok(())
}
