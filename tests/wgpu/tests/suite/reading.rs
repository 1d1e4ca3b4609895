//! How times come back without a call from the program.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_timed::report::Reason;
use gpu_timed::scope;
use serde_json::Value;

use super::common::row;
use super::gpu::{Gpu, blur, expect, step};
use super::program::{run, run_with, submits};

#[test]
fn the_programs_own_submits_deliver_the_times() {
    run(|| {
        let gpu = Gpu::attached();
        let submits = submits(|| {
            for _ in 0..10 {
                gpu.frame(|encoder| {
                    (0..300).for_each(|_| drop(scope!("empty", encoder = encoder)))
                });
            }
        });
        expect(
            &gpu_timed::snapshot(),
            "empty",
            2700,
            &[(Reason::Pending, 300)],
        );
        assert_eq!(submits, 10);
    });
}

/// A submit or a poll would run the callback, which is ready from the start.
#[test]
fn a_timed_call_and_a_snapshot_neither_submit_nor_poll() {
    run(|| {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| blur(encoder, &gpu));
        let was_called = Arc::new(AtomicBool::new(false));
        let flag = was_called.clone();
        gpu.queue
            .on_submitted_work_done(move || flag.store(true, Relaxed));

        let mut encoder = gpu.encoder();
        for _ in 0..400 {
            blur(&mut encoder, &gpu);
            step(&mut gpu.compute_pass(&mut encoder, None), &gpu);
        }
        gpu_timed::snapshot();
        assert!(!was_called.load(Relaxed));
        gpu.wait();
        assert!(was_called.load(Relaxed));
    });
}

#[test]
fn a_program_that_times_only_passes_never_runs_out_of_queries() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        for _ in 0..20 {
            gpu.frame(|encoder| {
                let mut pass = gpu.compute_pass(encoder, None);
                (0..500).for_each(|_| drop(scope!("empty", encoder = pass)));
            });
        }
        assert!(row(&gpu_timed::snapshot(), "empty").timed >= 7000);
    });
    expect(&ended.report(), "empty", 10_000, &[]);
}

/// The polls may come from a thread of their own, and no snapshot has to ask first.
#[test]
fn an_idle_service_that_polls_gets_all_its_times() {
    run(|| {
        let gpu = Gpu::attached();
        (0..20).for_each(|_| gpu.frame(|encoder| blur(encoder, &gpu)));
        let poll = || {
            for _ in 0..2 {
                std::thread::sleep(std::time::Duration::from_millis(600));
                gpu.wait();
            }
        };
        std::thread::scope(|threads| drop(threads.spawn(poll)));
        expect(&gpu_timed::snapshot(), "blur", 20, &[]);
        assert_eq!(submits(poll), 0);
    });
}

#[test]
fn times_are_not_lost_with_the_encoder_that_was_to_fetch_them() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        for index in 0..12 {
            gpu.frame(|encoder| (0..300).for_each(|_| drop(scope!("ran", encoder = encoder))));
            let mut carrier = gpu.encoder();
            blur(&mut carrier, &gpu);
            if index > 0 {
                std::mem::forget(carrier);
            }
        }
    });
    expect(&ended.report(), "ran", 3600, &[]);
    expect(&ended.report(), "blur", 0, &[(Reason::Unsubmitted, 12)]);
}

#[test]
fn the_exit_report_reads_the_last_calls_after_the_device_is_dropped() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        let mut encoder = gpu.encoder();
        (0..5).for_each(|_| blur(&mut encoder, &gpu));
        gpu.submit(encoder);
        drop(gpu);
    });
    expect(&ended.report(), "blur", 5, &[]);
}

/// Without the wait that dropping the queue would have been, a busy driver can crash at exit.
#[test]
fn the_work_of_a_dropped_queue_finishes_before_exit_even_with_timing_off() {
    let ended = run_with(&[("GPU_TIMED", "off")], || {
        let gpu = Gpu::attached();
        gpu.frame(|encoder| blur(encoder, &gpu));
        let mut encoder = gpu.encoder();
        blur(&mut encoder, &gpu);
        encoder.on_submitted_work_done(|| std::fs::write("done", "yes").unwrap());
        gpu.submit(encoder);
    });
    assert_eq!(ended.file("done"), b"yes");
}

#[test]
fn a_report_ends_while_another_thread_keeps_the_queue_busy() {
    run(|| {
        let (gpu, is_done) = (Gpu::attached(), AtomicBool::new(false));
        let mut never_submitted = gpu.encoder();
        blur(&mut never_submitted, &gpu);
        gpu.frame(|encoder| blur(encoder, &gpu));
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !is_done.load(Relaxed) {
                    gpu.frame(|encoder| gpu.work(&mut scope!("busy", encoder = encoder), 8));
                }
            });
            let report = gpu_timed::report();
            is_done.store(true, Relaxed);
            expect(&report, "blur", 1, &[(Reason::Pending, 1)]);
            assert!(report.notes.iter().all(|note| note.kind != "unfinished"));
        });
    });
}

/// A report polls the device, and a call on the queue submits. Both run the program's callbacks.
#[test]
fn the_programs_callbacks_may_make_timed_calls() {
    run(|| {
        let gpu = Arc::new(Gpu::attached());
        let stream = gpu.attach();
        let call_back = || {
            let (again, stream) = (gpu.clone(), stream.clone());
            gpu.queue.on_submitted_work_done(move || {
                let _timed = scope!("callback", stream = stream);
                let mut encoder = again.encoder();
                (0..40).for_each(|_| drop(scope!("inner", encoder = encoder)));
                again.submit(encoder);
                gpu_timed::snapshot();
            });
        };
        call_back();
        drop(scope!("on queue", stream = stream));
        gpu.frame(|encoder| blur(encoder, &gpu));
        call_back();
        let report = gpu_timed::report();
        expect(&report, "on queue", 1, &[]);
        expect(&report, "blur", 1, &[]);
    });
}

#[test]
fn the_timeline_has_the_calls_in_the_order_in_which_they_ran() {
    let ended = run_with(&[("GPU_TIMED_OUT", "run.trace.json")], || {
        let gpu = Gpu::attached();
        let [first, second] = ["first", "second"].map(|name| {
            let mut encoder = gpu.encoder();
            blur(
                &mut scope!("recorded", encoder = encoder, label = name),
                &gpu,
            );
            encoder.finish()
        });
        gpu.queue.submit([second, first]);
    });
    let trace: Value = serde_json::from_slice(&ended.file("run.trace.json")).unwrap();
    // A call's slice on the host comes first, then that on the device.
    let slices = |name: &str| -> Vec<_> {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let named = events.filter(|event| event["ph"] == "X" && event["name"] == name);
        let times = named.map(|event| ["ts", "dur"].map(|key| event[key].as_f64().unwrap()));
        times.map(|[start, length]| start..start + length).collect()
    };
    let (first, second) = (slices("recorded [first]"), slices("recorded [second]"));
    assert_eq!((first.len(), second.len(), slices("blur").len()), (2, 2, 4));
    assert!(second[0].start <= second[1].start, "{second:?}");
    assert!(
        second[1].end <= first[1].start + 1.0,
        "{second:?} {first:?}"
    );
}
