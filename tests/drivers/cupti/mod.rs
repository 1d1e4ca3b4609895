//! The kernel view, a module per topic.

mod attribution;
mod faults;
mod graphs;
mod headers;
mod recordings;

use std::time::Duration;

use gpu_timed::Report;
use gpu_timed::report::Kernel;
use stand_in::Install;

use crate::expect::rows;
use crate::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let topics = [
        attribution::scenarios(),
        faults::scenarios(),
        graphs::scenarios(),
        headers::scenarios(),
        recordings::scenarios(),
    ];
    topics.into_iter().flatten().collect()
}

fn with_kernels(scenario: Scenario) -> Scenario {
    scenario
        .driver(Install::cuda().with_cupti())
        .env("GPU_TIMED_KERNELS", "1")
}

/// What the calls at `path` launched themselves.
fn own<'a>(report: &'a Report, path: &str) -> Vec<&'a Kernel> {
    rows(report, path)
        .into_iter()
        .flat_map(|row| &row.kernels)
        .collect()
}

/// The calls at `path` launched so many kernels themselves, and with their callees `all` of work.
/// The stand-in is exact, and a real kernel runs a little longer than it spins.
#[track_caller]
fn launched(report: &Report, path: &str, kernels: u64, all: Duration) {
    let runs: u64 = own(report, path).iter().map(|kernel| kernel.calls).sum();
    assert_eq!(
        runs,
        kernels,
        "{path} in {:?}",
        crate::common::paths(report)
    );
    let ns: u64 = rows(report, path)
        .iter()
        .map(|row| row.kernel_ns.unwrap())
        .sum();
    let is_stand_in = std::fs::exists("libcuda.so.1").unwrap();
    let slack = if is_stand_in { 0.0 } else { 0.05 };
    assert!(
        (ns as f64 / all.as_nanos() as f64 - 1.0).abs() <= slack || ns == all.as_nanos() as u64,
        "{path}: {ns} ns for {all:?}"
    );
}
