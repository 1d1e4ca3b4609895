//! What each option does, and what its expression may do.

use std::cell::Cell;
use std::fmt::{self, Display, Formatter};

use gpu_timed::{Color, gpu_timed, mock};

use crate::common::{exclusive, micros, note, paths, row, time};

#[test]
fn work_is_any_primitive_number() {
    #[gpu_timed(bytes = len, flops = 2 * 4096 * 4096 * 4096, items = share)]
    #[allow(clippy::trivially_copy_pass_by_ref)]
    fn gemm(stream: &mock::Stream, len: &usize, share: &mut f32) {
        stream.launch(micros(5));
    }

    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    gemm(&stream, &100, &mut 0.25);
    gemm(&stream, &28, &mut 0.5);
    let report = gpu_timed::report();
    let gemm = row(&report, "gemm");
    let work = (gemm.bytes, gemm.flops, gemm.items);
    assert_eq!(work, (Some(128.0), Some(2_f64.powi(38)), Some(0.75)));
}

#[test]
fn a_label_splits_the_row_and_its_callees() {
    #[gpu_timed(label = format_args!("{phase} {}", tokens.len()))]
    fn forward(phase: &str, tokens: &[u32]) {
        attention();
    }
    #[gpu_timed(color = Color::RED)]
    fn attention() {}

    let _registry = exclusive();
    forward("prefill", &[1, 2]);
    forward("decode", &[3]);
    let expected = [
        "forward [decode 1]",
        "forward [decode 1]/attention",
        "forward [prefill 2]",
        "forward [prefill 2]/attention",
    ];
    assert_eq!(paths(&gpu_timed::report()), expected);
}

#[test]
fn the_body_may_move_and_drop_what_the_options_used() {
    #[gpu_timed(stream = stream, label = text, bytes = text.len())]
    fn consume(stream: mock::Stream, text: String) -> Vec<u8> {
        stream.launch(micros(9));
        drop(stream);
        text.into_bytes()
    }

    let _registry = exclusive();
    assert_eq!(consume(mock::Clock::new().stream(0), "ab".into()), b"ab");
    assert_eq!(time(&gpu_timed::report(), "consume [ab]").total_ns, 9_000);
}

#[test]
fn options_run_once_per_call_and_not_while_timing_is_off() {
    #[gpu_timed(items = runs.replace(runs.get() + 1))]
    fn counted(runs: &Cell<u32>) {}

    let _registry = exclusive();
    let runs = Cell::new(0);
    counted(&runs);
    assert_eq!(runs.get(), 1);
    gpu_timed::set_enabled(false);
    counted(&runs);
    assert_eq!(runs.get(), 1);
}

#[test]
fn options_run_before_the_start_event_with_no_lock_held() {
    fn slow_size(stream: &mock::Stream) -> usize {
        stream.launch(micros(500));
        gpu_timed::snapshot().rows.len()
    }
    #[gpu_timed(bytes = slow_size(stream))]
    fn copy(stream: &mock::Stream) {
        stream.launch(micros(3));
    }

    let _registry = exclusive();
    copy(&mock::Clock::new().stream(0));
    assert_eq!(time(&gpu_timed::report(), "copy").total_ns, 3_000);
}

#[test]
fn a_question_mark_inside_a_closure_is_no_exit() {
    #[gpu_timed(items = text.and_then(|text| Some(text.parse::<u8>().ok()? + 1)).unwrap_or(0))]
    fn parse(text: Option<&str>) {}

    let _registry = exclusive();
    parse(Some("4"));
    assert_eq!(row(&gpu_timed::report(), "parse").items, Some(5.0));
}

struct Shown(fn(&mut Formatter<'_>) -> fmt::Result);

#[gpu_timed]
impl Display for Shown {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.0(formatter)
    }
}

#[gpu_timed(label = label)]
fn labelled(label: &Shown) -> u8 {
    7
}

#[test]
fn a_label_that_makes_a_timed_call_adds_no_row() {
    let _registry = exclusive();
    assert_eq!(labelled(&Shown(|text| text.write_str("shown"))), 7);
    assert_eq!(paths(&gpu_timed::report()), ["labelled [shown]"]);
}

#[test]
fn a_label_that_panics_or_fails_does_not_stop_the_call() {
    let _registry = exclusive();
    assert_eq!(labelled(&Shown(|_| panic!("bad label"))), 7);
    assert_eq!(labelled(&Shown(|_| Err(fmt::Error))), 7);
    assert_eq!(labelled(&Shown(|text| text.write_str("fine"))), 7);
    let report = gpu_timed::report();
    assert_eq!(report.rows.iter().map(|row| row.calls).sum::<u64>(), 3);
    assert_eq!(row(&report, "labelled [fine]").timed, 1);
    assert!(note(&report, "option_panicked").contains("labelled"));
}
