//! An argument of a known crate that gives no stream. `examples/frameworks` has the cases that
//! need other features or versions.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timed::{Report, gpu_timed, mock, use_stream};
use opencl3::command_queue::CommandQueue;

use crate::common::{exclusive, note};

#[gpu_timed]
fn count(first: usize, streams: &[Arc<CudaStream>]) -> usize {
    first + streams.len()
}

fn has_note(report: &Report) -> bool {
    report.notes.iter().any(|note| note.kind == "fallback")
}

#[test]
fn the_note_names_the_function_the_type_and_the_fix_also_after_a_reset() {
    let _registry = exclusive();
    for _ in 0..2 {
        (0..100).for_each(|first| assert_eq!(count(first, &[]), first));
        let note = note(&gpu_timed::report(), "fallback");
        for part in [
            "count: ",
            "CudaStream>]`",
            "host clock",
            "cudarc 0.19",
            "`stream =`",
        ] {
            assert!(note.contains(part), "{note}");
        }
        gpu_timed::reset();
        assert!(!has_note(&gpu_timed::report()));
    }
}

#[test]
fn there_is_no_note_until_a_call_lands_on_the_host_clock() {
    let _registry = exclusive();
    let current = use_stream(&mock::Clock::new().stream(0));
    (0..100).for_each(|first| assert_eq!(count(first, &[]), first));
    assert!(!has_note(&gpu_timed::report()));

    drop(current);
    count(0, &[]);
    assert!(has_note(&gpu_timed::report()));
}

#[test]
fn a_generic_parameter_is_known_by_the_type_that_it_is_given() {
    #[gpu_timed]
    fn pass<T>(value: T) -> T {
        value
    }

    let _registry = exclusive();
    pass(1);
    assert!(!has_note(&gpu_timed::report()));
    pass(None::<&CommandQueue>);
    assert!(note(&gpu_timed::report(), "fallback").contains("CommandQueue"));
}

#[test]
fn a_function_that_asks_for_the_host_clock_or_has_no_queue_now_gets_no_note() {
    #[gpu_timed(host)]
    fn on_purpose(streams: &[Arc<CudaStream>]) -> usize {
        streams.len()
    }

    #[gpu_timed]
    fn optional(queue: Option<&CommandQueue>) -> bool {
        queue.is_some()
    }

    let _registry = exclusive();
    assert_eq!((on_purpose(&[]), optional(None)), (0, false));
    assert!(!has_note(&gpu_timed::report()));
}
