//! Calls that do not end as they should.

use std::panic::catch_unwind;

use gpu_timed::report::{Backend, Reason};
use gpu_timed::{Stream, mock, report, scope, snapshot, use_stream};

use crate::common::*;
use crate::{stream, work};

#[test]
fn a_guard_dropped_early_makes_those_above_it_invalid() {
    let (_registry, stream) = (exclusive(), stream());
    let outer = scope!("outer");
    let (middle, inner) = (scope!("middle", stream = stream), scope!("inner"));
    drop(outer);
    let after = scope!("after");
    drop((inner, middle));
    drop(after);

    let report = report();
    assert_eq!(
        (row(&report, "outer").timed, row(&report, "after").timed),
        (1, 1)
    );
    assert_eq!(row(&report, "after").backend, Backend::Host);
    for path in ["outer/middle", "outer/middle/inner"] {
        assert_eq!(row(&report, path).untimed, [(Reason::Invalid, 1)].into());
    }
    assert!(note(&report, "invalid").contains("middle"));
}

#[test]
fn a_leaked_guard_stays_pending() {
    let _registry = exclusive();
    std::thread::spawn(|| std::mem::forget(scope!("leaked")))
        .join()
        .unwrap();
    let report = report();
    assert_eq!(
        row(&report, "leaked").untimed,
        [(Reason::Pending, 1)].into()
    );
    assert_eq!(row(&report, "leaked").time, None);
}

#[test]
fn a_call_that_unwinds_is_an_error_and_one_made_by_the_clean_up_is_timed() {
    struct CleanUp(mock::Stream);
    impl Drop for CleanUp {
        fn drop(&mut self) {
            let _call = scope!("clean_up");
            work(&self.0, 4);
        }
    }

    let (_registry, stream) = (exclusive(), stream());
    for _ in 0..2 {
        let panics = || {
            let _clean_up = CleanUp(stream.clone());
            let _calls = scope!("host");
            let _call = scope!("device", stream = stream);
            std::panic::resume_unwind(Box::new(()))
        };
        catch_unwind(panics).unwrap_err();
    }
    let report = report();
    for path in ["host", "host/device"] {
        assert_eq!(row(&report, path).untimed, [(Reason::Error, 2)].into());
    }
    assert_eq!(
        (
            row(&report, "clean_up").timed,
            time(&report, "clean_up/work").total_ns
        ),
        (2, 8000)
    );
    assert!(note(&report, "panicked").contains("device"));
}

#[test]
fn stream_guards_may_drop_in_any_order() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let (first, second) = (use_stream(&clock.stream(1)), use_stream(&clock.stream(2)));
    drop(first);
    drop(scope!("second"));
    let host = use_stream(&Stream::host());
    drop(scope!("host"));
    drop((second, host));
    drop(scope!("none"));
    let report = snapshot();
    assert_eq!(
        ["second", "host", "none"].map(|path| row(&report, path).device),
        [Some(2), None, None]
    );
}

#[test]
fn a_reset_forgets_open_calls_and_keeps_the_path_of_their_callees() {
    let (_registry, stream) = (exclusive(), stream());
    {
        let _epoch = scope!("epoch", stream = stream);
        work(&stream, 900);
        gpu_timed::reset();
        work(&stream, 5);
    }
    let report = report();
    assert_eq!(paths(&report), ["epoch/work"]);
    assert_eq!(
        (
            row(&report, "epoch/work").calls,
            time(&report, "epoch/work").total_ns
        ),
        (1, 5000)
    );
}

#[test]
fn pausing_inside_a_call_keeps_that_call() {
    let (_registry, stream) = (exclusive(), stream());
    {
        let _step = scope!("step", stream = stream);
        gpu_timed::set_enabled(false);
        work(&stream, 5);
    }
    let report = report();
    assert_eq!(
        (paths(&report), time(&report, "step").total_ns),
        (vec!["step".into()], 5000)
    );
}

#[test]
fn a_failed_stream_keeps_what_was_read_and_spares_the_others() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let (failing, healthy) = (clock.stream(0), clock.stream(1));
    work(&failing, 5);
    gpu_timed::flush();
    work(&failing, 5);
    work(&healthy, 7);
    failing.fail();
    work(&failing, 5);
    let report = report();
    let rows = report
        .rows
        .iter()
        .map(|row| (row.timed, untimed(row, Reason::Error)));
    assert_eq!(rows.collect::<Vec<_>>(), [(1, 2), (1, 0)]);
    assert!(note(&report, "driver_error").contains("the mock stream failed"));
}
