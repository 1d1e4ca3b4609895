//! Several devices and contexts, and ones that are destroyed and made again.

use std::sync::Arc;
use std::thread;

use cudarc::driver::{CudaStream, sys};
use gpu_timed::{Event, scope};
use stand_in::{Control, Count, Install};

use super::{empty, raw, work};
use crate::expect::*;
use crate::gpu::{Gpu, current_context, ms};
use crate::scenario::{Scenario, anywhere, stand_in, two_gpus};

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = vec![
        two_gpus(work_on_device_1_makes_no_context_on_device_0)
            .env("GPU_TIMED_OUT", "a.trace.json"),
        anywhere(another_context_stays_current_throughout),
        anywhere(a_thread_without_a_context_stays_without),
        anywhere(letting_go_of_the_last_reference_leaves_the_current_context_alone),
        anywhere(the_context_is_released_after_a_report),
        stand_in(a_context_of_the_programs_own_brings_no_primary_one),
        stand_in(dropped_contexts_do_not_pile_up_without_a_report),
    ];
    let drivers = [
        ("reused_handles", Install::cuda()),
        ("fresh_handles", Install::cuda().fresh_handles()),
        ("cuda_11_4", Install::cuda_version(11_040)),
    ];
    for (case, driver) in drivers {
        let on_hardware_too = case == "reused_handles";
        let mut group = vec![
            anywhere(contexts_and_streams_are_dropped_and_made_again).also_under_valgrind(),
            anywhere(raw_streams_are_destroyed_and_made_again),
            anywhere(the_primary_context_is_reset_after_a_flush),
        ];
        // Before CUDA 12 a context has no id, so nothing tells a reset one from the old one.
        if case != "cuda_11_4" {
            group.push(stand_in(the_primary_context_is_reset_with_calls_unread));
        }
        let vary = |scenario: Scenario| {
            if on_hardware_too {
                scenario
            } else {
                scenario.only_on_the_stand_in()
            }
        };
        scenarios.extend(
            group
                .into_iter()
                .map(|scenario| vary(scenario).case(case).driver(driver.clone())),
        );
    }
    scenarios
}

fn primary_is_active(device: i32) -> bool {
    let (mut flags, mut active) = (0, 0);
    // SAFETY: both places are valid for writing.
    unsafe { sys::cuDevicePrimaryCtxGetState(device, &mut flags, &mut active) }
        .result()
        .unwrap();
    active != 0
}

fn work_on_device_1_makes_no_context_on_device_0() {
    let gpu = Gpu::new(1);
    work(&gpu, &gpu.stream(), ms(1));
    {
        let _call = scope!("assumed");
        gpu.work(&gpu.context.default_stream(), ms(200));
    }
    assert!(!primary_is_active(0));
    let report = thread::spawn(report).join().unwrap();
    assert!(!primary_is_active(0));
    assert!(
        report
            .rows
            .iter()
            .all(|row| (row.device, row.timed) == (Some(1), 1)),
        "{:?}",
        report.rows
    );
}

/// Retaining the primary context, if only to compare handles, would make it.
fn a_context_of_the_programs_own_brings_no_primary_one() {
    let gpu = Gpu::private(0);
    empty(&raw(&gpu.stream()));
    drop(scope!("bare"));
    counts(&report(), "empty", 1, &[]);
    assert_eq!(Control::cuda().count(Count::ContextsMade(0)), 1);
}

fn every_kind_of_stream(gpu: &Gpu) -> [Arc<CudaStream>; 3] {
    [
        gpu.stream(),
        gpu.context.default_stream(),
        gpu.context.per_thread_stream(),
    ]
}

fn leave_the_current_context_as_it_is(streams: &[Arc<CudaStream>; 3]) {
    let before = current_context();
    for stream in streams.iter().cycle().take(300) {
        let call = scope!("call", stream = stream);
        assert_eq!(current_context(), before);
        drop(call);
        assert_eq!(current_context(), before);
    }
    Event::record(&streams[1]).unwrap().wait().unwrap();
    counts(&report(), "call", 300, &[]);
    assert_eq!(current_context(), before);
}

fn another_context_stays_current_throughout() {
    let streams = every_kind_of_stream(&Gpu::new(0));
    let _current = Gpu::private(0);
    leave_the_current_context_as_it_is(&streams);
}

fn a_thread_without_a_context_stays_without() {
    let streams = every_kind_of_stream(&Gpu::new(0));
    thread::scope(|threads| drop(threads.spawn(|| leave_the_current_context_as_it_is(&streams))));
}

/// Dropping a cudarc stream or context makes that context current.
fn letting_go_of_the_last_reference_leaves_the_current_context_alone() {
    let gpu = Gpu::new(0);
    for make in [Gpu::new, Gpu::private] {
        let stream = make(0).stream();
        let call = scope!("call", stream = stream);
        drop(stream);
        let other = Gpu::private(0);
        drop(call);
        assert_eq!(current_context(), Some(other.context.cu_ctx()));
        report();
        assert_eq!(current_context(), Some(other.context.cu_ctx()));
    }
    drop(gpu);
}

fn the_context_is_released_after_a_report() {
    let gpu = Gpu::new(0);
    let streams = every_kind_of_stream(&gpu);
    for stream in &streams {
        work(&gpu, stream, ms(5));
        empty(&raw(stream));
    }
    drop(scope!("assumed"));
    drop((gpu, streams));
    assert!(primary_is_active(0), "calls are in flight");
    counts(&report(), "work", 3, &[]);
    assert!(!primary_is_active(0));
}

/// A context holds hundreds of megabytes of a GPU's memory.
fn dropped_contexts_do_not_pile_up_without_a_report() {
    for _ in 0..200 {
        let gpu = Gpu::private(0);
        work(&gpu, &gpu.stream(), ms(0));
    }
    let alive = Control::cuda().count(Count::Contexts(0));
    assert!(alive <= 4, "{alive} contexts");
    counts(&report(), "work", 200, &[]);
}

fn contexts_and_streams_are_dropped_and_made_again() {
    for round in 0..12 {
        let gpu = if round % 2 == 0 {
            Gpu::new(0)
        } else {
            Gpu::private(0)
        };
        for stream in (0..3).flat_map(|_| every_kind_of_stream(&gpu)) {
            work(&gpu, &stream, ms(0));
        }
        drop(gpu);
        if round % 3 == 0 {
            gpu_timed::flush();
        }
    }
    counts(&report(), "work", 12 * 9, &[]);
}

/// The same handle is a stream of one context and then of another, with the first still in flight.
fn raw_streams_are_destroyed_and_made_again() {
    let gpus = [Gpu::new(0), Gpu::private(0)];
    for gpu in gpus.iter().cycle().take(20) {
        let stream = gpu.stream();
        let _call = scope!("call", stream = raw(&stream));
        gpu.work(&stream, ms(2));
    }
    let report = report();
    counts(&report, "call", 20, &[]);
    assert!(time(&report, "call").min_ns >= 2_000_000);
}

fn reset_between_calls(before_reset: fn()) {
    for _ in 0..3 {
        let gpu = Gpu::new(0);
        for stream in every_kind_of_stream(&gpu) {
            work(&gpu, &stream, ms(0));
            empty(&raw(&stream));
        }
        gpu.context.synchronize().unwrap();
        drop(gpu);
        before_reset();
        // SAFETY: the program holds nothing of the context any more.
        unsafe { sys::cuDevicePrimaryCtxReset_v2(0) }
            .result()
            .unwrap();
    }
    let gpu = Gpu::new(0);
    drop(scope!("afterwards", stream = gpu.stream()));
}

fn the_primary_context_is_reset_after_a_flush() {
    reset_between_calls(gpu_timed::flush);
    let report = report();
    counts(&report, "work", 9, &[]);
    counts(&report, "afterwards", 1, &[]);
}

fn the_primary_context_is_reset_with_calls_unread() {
    reset_between_calls(|| ());
    let report = report();
    assert_eq!(
        (row(&report, "work").calls, row(&report, "empty").calls),
        (9, 9)
    );
    counts(&report, "afterwards", 1, &[]);
}
