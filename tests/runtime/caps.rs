//! The caps that last for the life of a process.

use gpu_timed::report::Reason;
use gpu_timed::{Op, Stream, report, scope};

use crate::common::*;
use crate::program::succeed;
use crate::{stream, work};

const QUIET: &[(&str, &str)] = &[("GPU_TIMED_QUIET", "1")];

#[test]
fn calls_past_the_last_row_are_counted_together_with_their_callees() {
    succeed(QUIET, || {
        let stream = stream();
        let call = |outer: u32, inner: u32| {
            let _outer = scope!("outer", label = outer);
            let _inner = scope!("inner", label = inner);
            work(&stream, 0);
        };
        (0..200).for_each(|outer| (0..200).for_each(|inner| call(outer, inner)));
        call(0, 0);
        let report = report();
        assert_eq!(report.rows.len(), 16_384 + 1);
        assert_eq!(
            report.rows.iter().map(|row| row.calls).sum::<u64>(),
            3 * 40_001
        );
        let other = row(&report, "(other)");
        assert_eq!(other.untimed, [(Reason::Backlog, other.calls)].into());
        assert_eq!(row(&report, "outer [0]/inner [0]/work").timed, 2);
        assert!(note(&report, "row_cap").contains("16,384"));
    });
}

#[test]
fn run_time_names_past_the_cap_are_counted() {
    succeed(QUIET, || {
        for name in 0..5000 {
            Op::new(name.to_string(), [Stream::host()])
                .run(|| ())
                .unwrap();
        }
        let report = report();
        assert_eq!(
            (report.rows.len(), row(&report, "(other)").calls),
            (4096 + 1, 5000 - 4096)
        );
        assert!(note(&report, "row_cap").contains("4,096"));
    });
}

#[test]
fn threads_share_one_set_of_labels() {
    let _registry = exclusive();
    let calls = |from: u32| {
        move || (from..from + 200).for_each(|label| drop(scope!("call", label = label)))
    };
    [0, 100, 200]
        .into_iter()
        .for_each(|from| std::thread::spawn(calls(from)).join().unwrap());
    let report = report();
    assert_eq!(
        (report.rows.len(), row(&report, "call [150]").calls),
        (256 + 1, 2)
    );
    assert_eq!(row(&report, "call [(other)]").calls, 44 + 144);
    assert!(note(&report, "label_cap").contains("256"));
}

#[test]
fn a_long_label_is_cut_at_a_character_and_marked() {
    let _registry = exclusive();
    for label in ["x".repeat(128), "x".repeat(129), "层".repeat(100_000)] {
        drop(scope!("call", label = label));
    }
    let labels: Vec<_> = report()
        .rows
        .into_iter()
        .map(|row| row.label.unwrap())
        .collect();
    assert_eq!(
        labels,
        [
            "x".repeat(128),
            "x".repeat(128) + "…",
            "层".repeat(42) + "…"
        ]
    );
}

#[test]
fn a_reset_frees_the_labels_and_the_rows() {
    let _registry = exclusive();
    let _outer = scope!("outer", label = "kept");
    for round in 0..70 {
        gpu_timed::reset();
        (0..256).for_each(|label| drop(scope!("call", label = round * 256 + label)));
    }
    let report = report();
    assert_eq!(report.rows.len(), 256);
    assert_eq!(
        row(&report, &format!("outer [kept]/call [{}]", 70 * 256 - 1)).timed,
        1
    );
    assert!(report.notes.iter().all(|note| !note.kind.ends_with("_cap")));
}
