//! Timed calls in and around a program's graph captures.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cudarc::driver::sys::{self, CUstreamCaptureMode::*};
use gpu_timed::report::Reason::Capture;
use gpu_timed::scope;

use super::work;
use crate::expect::*;
use crate::gpu::{Gpu, begin_capture, capture, end_capture, ms, node_count};
use crate::scenario::{Scenario, anywhere};

pub fn scenarios() -> Vec<Scenario> {
    let with_timeline = |scenario: Scenario| {
        scenario
            .case("with_a_timeline")
            .env("GPU_TIMED_OUT", "a.trace.json")
    };
    vec![
        anywhere(calls_inside_a_capture_add_no_node),
        with_timeline(anywhere(calls_inside_a_capture_add_no_node)),
        anywhere(a_stream_that_only_captures_leaves_the_floor_to_another),
        anywhere(a_call_may_begin_or_end_a_capture),
        anywhere(the_default_stream_is_left_alone_while_a_blocking_stream_captures),
        anywhere(a_report_inside_a_capture_leaves_it_valid),
        anywhere(a_thousand_captures_survive_another_threads_calls_and_reports)
            .env("GPU_TIMED_QUIET", "1"),
        with_timeline(anywhere(
            a_thousand_captures_survive_another_threads_calls_and_reports,
        ))
        .env("GPU_TIMED_QUIET", "1"),
        anywhere(the_threads_capture_mode_is_unchanged),
    ]
}

fn calls_inside_a_capture_add_no_node() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let graph = capture(&stream, || (0..3).for_each(|_| work(&gpu, &stream, ms(1))));
    assert_eq!(node_count(&graph), 3);
    graph.launch().unwrap();
    work(&gpu, &stream, ms(1));

    let report = report();
    counts(&report, "work", 1, &[(Capture, 3)]);
    noted(&report, "capture", &["replay", "GraphTimers"]);
}

fn a_stream_that_only_captures_leaves_the_floor_to_another() {
    let gpu = Gpu::new(0);
    let (capturing, running) = (gpu.stream(), gpu.stream());
    capture(&capturing, || work(&gpu, &capturing, ms(1)));
    work(&gpu, &running, ms(1));
    assert!(report().devices[0].floor_ns.is_some());
}

fn a_call_may_begin_or_end_a_capture() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let call = scope!("begins", stream = stream);
    begin_capture(&stream);
    drop(call);
    gpu.work(&stream, ms(1));
    let call = scope!("ends", stream = stream);
    assert_eq!(node_count(&end_capture(&stream).unwrap()), 1);
    drop(call);
    let call = scope!("both", stream = stream);
    assert_eq!(
        node_count(&capture(&stream, || work(&gpu, &stream, ms(1)))),
        1
    );
    drop(call);

    let report = report();
    for path in ["begins", "ends", "both/work"] {
        counts(&report, path, 0, &[(Capture, 1)]);
    }
    counts(&report, "both", 1, &[]);
}

fn the_default_stream_is_left_alone_while_a_blocking_stream_captures() {
    let gpu = Gpu::new(0);
    let stream = gpu.context.per_thread_stream();
    let graph = capture(&stream, || {
        drop(scope!("named", stream = gpu.context.default_stream()));
        let _call = scope!("assumed");
        gpu.work(&stream, ms(1));
    });
    assert_eq!(node_count(&graph), 1);
    let report = report();
    counts(&report, "named", 0, &[(Capture, 1)]);
    counts(
        &report,
        "assumed",
        0,
        &[(gpu_timed::report::Reason::UnknownStream, 1)],
    );
}

fn a_report_inside_a_capture_leaves_it_valid() {
    let gpu = Gpu::new(0);
    let (stream, other) = (gpu.stream(), gpu.stream());
    work(&gpu, &stream, ms(20));
    let graph = capture(&stream, || {
        gpu.work(&stream, ms(1));
        (0..100).for_each(|_| work(&gpu, &other, Duration::ZERO));
        counts(&report(), "work", 101, &[]);
    });
    assert_eq!(node_count(&graph), 1);
}

fn a_thousand_captures_survive_another_threads_calls_and_reports() {
    let gpu = Gpu::new(0);
    let (stream, other) = (gpu.stream(), gpu.stream());
    let (calls, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let valid = thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(SeqCst) {
                work(&gpu, &other, Duration::ZERO);
                match calls.fetch_add(1, SeqCst) % 200 {
                    100 => drop(snapshot()),
                    199 => drop(report()),
                    _ => thread::sleep(Duration::from_micros(20)),
                }
            }
        });
        let captures = (0..1000).filter(|_| {
            begin_capture(&stream);
            let launched = gpu.try_work(&stream, ms(1));
            // Keeps the capture open for a whole call of the other thread.
            let seen = calls.load(SeqCst);
            while calls.load(SeqCst) < seen + 2 {
                thread::sleep(Duration::from_micros(20));
            }
            end_capture(&stream).is_ok_and(|graph| launched.is_ok() && node_count(&graph) == 1)
        });
        let valid = captures.count();
        done.store(true, SeqCst);
        valid
    });
    assert_eq!(valid, 1000);
    counts(&report(), "work", calls.into_inner(), &[]);
}

fn the_threads_capture_mode_is_unchanged() {
    let exchange = |mut mode| {
        // SAFETY: `mode` is valid for reading and writing.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }
            .result()
            .unwrap();
        mode
    };
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    for mode in [
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
        CU_STREAM_CAPTURE_MODE_RELAXED,
        CU_STREAM_CAPTURE_MODE_GLOBAL,
    ] {
        exchange(mode);
        for _ in 0..100 {
            let _call = scope!("call", stream = stream);
            assert_eq!(exchange(mode), mode);
        }
        report();
        assert_eq!(exchange(mode), mode);
    }
}
