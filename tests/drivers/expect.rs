//! What every scenario expects of a report.

use std::time::{Duration, Instant};

use gpu_timed::Report;
use gpu_timed::report::Reason;

pub use crate::common::{note, row, rows, time};

/// Every call is timed or counted with a reason, and a time that was not measured is absent.
#[track_caller]
pub fn sound(report: Report) -> Report {
    for row in &report.rows {
        assert_eq!(
            row.calls,
            row.timed + row.untimed.values().sum::<u64>(),
            "{row:?}"
        );
        assert_eq!(row.time.is_some(), row.timed > 0, "{row:?}");
    }
    report
}

#[track_caller]
pub fn report() -> Report {
    sound(gpu_timed::report())
}

#[track_caller]
pub fn snapshot() -> Report {
    sound(gpu_timed::snapshot())
}

/// The only row at `path` has exactly these calls.
#[track_caller]
pub fn counts(report: &Report, path: &str, timed: u64, untimed: &[(Reason, u64)]) {
    let row = row(report, path);
    let expected = (timed, untimed.iter().copied().collect());
    assert_eq!(
        (row.timed, row.untimed.clone()),
        expected,
        "{path}: {:?}",
        report.notes
    );
}

#[track_caller]
pub fn noted(report: &Report, kind: &str, words: &[&str]) {
    let text = note(report, kind);
    assert!(
        words.iter().all(|word| text.contains(word)),
        "{words:?} in {text}"
    );
}

pub fn has_note(report: &Report, kind: &str) -> bool {
    report.notes.iter().any(|note| note.kind == kind)
}

#[track_caller]
pub fn within_one_percent(measured_ns: u64, true_ns: u64) {
    assert!(
        measured_ns.abs_diff(true_ns) * 100 <= true_ns,
        "{measured_ns} ns against a true {true_ns} ns"
    );
}

/// Waits for something that another thread or the device will bring about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}
