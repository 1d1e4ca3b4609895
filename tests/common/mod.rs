//! Helpers for tests that read the process's own registry.

#![allow(dead_code, reason = "each test binary uses its own few")]

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpu_timed::report::{Reason, Report, Row, Time};

/// Gives the caller an empty registry, to itself until the guard drops.
pub fn exclusive() -> MutexGuard<'static, ()> {
    static REGISTRY: Mutex<()> = Mutex::new(());
    let guard = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
    gpu_timed::Config::new().quiet(true).apply();
    gpu_timed::set_enabled(true);
    gpu_timed::reset();
    guard
}

/// The rows whose path, joined with `/`, is `path`.
pub fn rows<'a>(report: &'a Report, path: &str) -> Vec<&'a Row> {
    let matches = |row: &&Row| row.path.join("/") == path;
    report.rows.iter().filter(matches).collect()
}

/// The only row at `path`.
#[track_caller]
pub fn row<'a>(report: &'a Report, path: &str) -> &'a Row {
    let found = rows(report, path);
    assert_eq!(found.len(), 1, "rows at {path} among {:?}", paths(report));
    found[0]
}

/// The time of the only row at `path`.
#[track_caller]
pub fn time<'a>(report: &'a Report, path: &str) -> &'a Time {
    let row = row(report, path);
    row.time
        .as_ref()
        .unwrap_or_else(|| panic!("no time in {:?}", row))
}

/// Every row's path, sorted.
pub fn paths(report: &Report) -> Vec<String> {
    let mut paths: Vec<_> = report.rows.iter().map(|row| row.path.join("/")).collect();
    paths.sort();
    paths
}

pub fn untimed(row: &Row, reason: Reason) -> u64 {
    row.untimed.get(&reason).copied().unwrap_or(0)
}

/// The texts of the notes of one kind, a line each.
#[track_caller]
pub fn note(report: &Report, kind: &str) -> String {
    let notes = report.notes.iter().filter(|note| note.kind == kind);
    let texts: Vec<_> = notes.map(|note| note.text.as_str()).collect();
    assert!(!texts.is_empty(), "no {kind} note in {:?}", report.notes);
    texts.join("\n")
}

pub fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}
