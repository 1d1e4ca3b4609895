//! However the program ends, the report appears once, with the work that was still in flight.

use std::sync::Arc;
use std::{process, thread};

use gpu_timed::report::Backend;
use gpu_timed::scope;
use stand_in::{Control, Setting};

use super::work;
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let endings = [
        anywhere(calling_report),
        anywhere(returning_from_main).also_under_valgrind(),
        anywhere(panicking).exits(101),
        anywhere(calling_exit).exits(3),
        anywhere(calling_exit_on_another_thread).exits(4),
        anywhere(after_a_first_call_that_came_before_cuda),
        stand_in(after_cudart_is_first_used_late),
        stand_in(after_cudart_is_first_used_late_and_only_workers_were_timed),
        stand_in(after_cudart_is_first_used_late_by_a_worker_that_exits).exits(4),
        anywhere(before_a_late_exit_handler_resets_the_device),
        anywhere(with_calls_in_a_late_exit_handler)
            .then(|end| counts(&end.report(), "clean up", 1, &[])),
        anywhere(after_dropping_the_context).also_under_valgrind(),
        anywhere(after_dropping_a_context_of_its_own),
        anywhere(after_dropping_the_context_of_a_raw_stream),
    ];
    let reports_once = |scenario: Scenario| {
        scenario.env("GPU_TIMED_OUT", "report.json").then(|end| {
            assert_eq!(end.tables(), 1, "{}", end.stderr);
            let report = sound(end.report());
            counts(&report, "work", 5, &[]);
            assert_eq!(row(&report, "work").backend, Backend::Cuda);
            within_one_percent(time(&report, "work").total_ns, 100_000_000);
        })
    };
    let mut scenarios = Vec::from(endings.map(reports_once));
    scenarios.push(
        anywhere(calls_after_a_report_get_a_second_one)
            .then(|end| assert_eq!(end.tables(), 2, "{}", end.stderr)),
    );
    scenarios
}

/// Leaves five calls of 20 ms in flight.
fn busy(gpu: Gpu) -> impl Sized + Send {
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    (0..5).for_each(|_| work(&gpu, &stream, ms(20)));
    drop(hold);
    (gpu, stream)
}

fn calling_report() {
    let _gpu = busy(Gpu::new(0));
    report();
}

fn returning_from_main() {
    std::mem::forget(busy(Gpu::new(0)));
}

fn panicking() {
    let _gpu = busy(Gpu::new(0));
    panic!("the program's own failure");
}

fn calling_exit() {
    let _gpu = busy(Gpu::new(0));
    process::exit(3);
}

/// That thread has no current context.
fn calling_exit_on_another_thread() {
    let _gpu = busy(Gpu::new(0));
    thread::spawn(|| process::exit(4)).join().unwrap();
}

/// The driver's exit handler is then newer than the first of gpu-timed, and so runs before it.
fn after_a_first_call_that_came_before_cuda() {
    drop(scope!("parse arguments"));
    returning_from_main();
}

/// cudart's exit handler is then newer than every one of gpu-timed's, with no timed call after it.
fn after_cudart_is_first_used_late() {
    returning_from_main();
    Control::cuda().set(Setting::StartCudart);
}

fn after_cudart_is_first_used_late_and_only_workers_were_timed() {
    let (send, receive) = std::sync::mpsc::channel();
    thread::spawn(move || {
        returning_from_main();
        send.send(()).unwrap();
        loop {
            thread::park();
        }
    });
    receive.recv().unwrap();
    Control::cuda().set(Setting::StartCudart);
}

fn after_cudart_is_first_used_late_by_a_worker_that_exits() {
    let worker = || {
        after_cudart_is_first_used_late();
        process::exit(4)
    };
    thread::spawn(worker).join().unwrap();
}

fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

/// This takes the events away as cudart's handler does, and needs no cudart.
fn before_a_late_exit_handler_resets_the_device() {
    extern "C" fn reset() {
        // SAFETY: the program makes no further use of the context.
        unsafe { cudarc::driver::sys::cuDevicePrimaryCtxReset_v2(0) };
    }
    returning_from_main();
    at_exit(reset);
}

/// The events are read before such a handler, but the report still comes after it.
fn with_calls_in_a_late_exit_handler() {
    extern "C" fn clean_up() {
        thread::spawn(|| drop(scope!("clean up", host)))
            .join()
            .unwrap();
    }
    returning_from_main();
    at_exit(clean_up);
}

fn after_dropping_the_context() {
    drop(busy(Gpu::new(0)));
}

fn after_dropping_a_context_of_its_own() {
    drop(busy(Gpu::private(0)));
}

/// With no `Arc` to hold, gpu-timed must retain the primary context itself.
fn after_dropping_the_context_of_a_raw_stream() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    for _ in 0..5 {
        let _call = scope!("work", stream = super::raw(&stream));
        gpu.work(&stream, ms(20));
    }
    drop(hold);
    assert_eq!(Arc::strong_count(&stream), 1);
}

fn calls_after_a_report_get_a_second_one() {
    calling_report();
    returning_from_main();
}
