//! Kernels that fault or never end, and a driver that fails.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_INVALID_VALUE};
use cudarc::driver::{CudaStream, DriverError};
use gpu_timed::report::Reason::{Error, Invalid, Pending};
use gpu_timed::{Event, Guard, gpu_timed, scope};
use stand_in::{Control, Count, Setting};

use super::{empty, work};
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        anywhere(a_fault_reaches_the_program_and_names_the_calls_in_flight).also_under_valgrind(),
        anywhere(cudarcs_stored_error_is_left_for_the_program),
        anywhere(cudarcs_stored_error_survives_a_stream_that_gpu_timed_held_last),
        anywhere(errno_is_left_for_the_program),
        anywhere(errno_survives_calls_beside_snapshots),
        stand_in(a_faulted_context_is_let_go_so_that_the_program_can_make_another),
        anywhere(a_kernel_that_never_ends_is_named_at_the_timeout)
            .env("GPU_TIMED_TIMEOUT", "300ms"),
        stand_in(a_kernel_that_never_ends_does_not_hold_up_the_exit)
            .env("GPU_TIMED_TIMEOUT", "100ms")
            .then(|end| {
                assert!(
                    end.tables() == 1 && end.stderr.contains("stuck"),
                    "{}",
                    end.stderr
                )
            }),
        stand_in(calls_are_errors_while_the_driver_is_out_of_events),
        stand_in(impossible_times_stay_out_of_the_statistics),
        stand_in(a_call_that_ends_while_its_reader_is_held_up_is_timed),
    ]
}

const FAULT: DriverError = DriverError(CUDA_ERROR_ILLEGAL_ADDRESS);

fn a_fault_reaches_the_program_and_names_the_calls_in_flight() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    (0..3).for_each(|_| work(&gpu, &stream, ms(1)));
    stream.synchronize().unwrap();
    snapshot();

    let hold = gpu.hold(&stream);
    let call = scope!("scatter", stream = stream);
    gpu.fault(&stream);
    drop(call);
    drop(scope!("gather", stream = stream));
    drop(hold);
    assert_eq!(stream.synchronize(), Err(FAULT));
    (0..2).for_each(|_| empty(&stream));

    let report = report();
    assert_eq!(stream.synchronize(), Err(FAULT));
    counts(&report, "work", 3, &[]);
    counts(&report, "scatter", 0, &[(Error, 1)]);
    counts(&report, "empty", 0, &[(Error, 2)]);
    noted(
        &report,
        "driver_error",
        &["CUDA_ERROR_ILLEGAL_ADDRESS", "scatter", "gather"],
    );
}

const STORED: Result<(), DriverError> = Err(DriverError(CUDA_ERROR_INVALID_VALUE));

fn cudarcs_stored_error_is_left_for_the_program() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    gpu.context.record_err(STORED);
    (0..100).for_each(|_| empty(&stream));
    Event::record(&stream).unwrap().wait().unwrap();
    counts(&report(), "empty", 100, &[]);
    assert_eq!(gpu.context.check_err(), STORED);
}

/// cudarc's own `Drop` takes the stored error and puts it back.
fn cudarcs_stored_error_survives_a_stream_that_gpu_timed_held_last() {
    let gpu = Gpu::new(0);
    empty(&gpu.stream());
    gpu.context.record_err(STORED);
    counts(&report(), "empty", 1, &[]);
    assert_eq!(gpu.context.check_err(), STORED);
}

fn errno_is_left_for_the_program() {
    let fail = || std::fs::File::open("/dev/null/nothing").unwrap_err().kind();
    let last = || std::io::Error::last_os_error().kind();
    let stream = Gpu::new(0).stream();
    let calls: [&dyn Fn() -> Guard; 3] = [
        &|| scope!("on_the_host", host),
        &|| scope!("assumed"),
        &|| scope!("named", stream = stream),
    ];
    for call in calls.iter().cycle().take(300) {
        let error = fail();
        let call = call();
        assert_eq!(last(), error);
        drop(call);
        assert_eq!(last(), error);
    }

    #[gpu_timed]
    async fn task(stream: &Arc<CudaStream>) {
        std::hint::black_box(stream);
    }
    let error = fail();
    let polled = pin!(task(&stream)).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!((polled, last()), (Poll::Ready(()), error));
}

#[gpu_timed(label = row)]
fn close_nothing(stream: &Arc<CudaStream>, row: u32) -> i32 {
    std::hint::black_box(stream);
    // SAFETY: no file has this number.
    unsafe { libc::close(-1) }
}

/// A lock that is contended sets `errno` too. New rows and new streams take the most locks.
fn errno_survives_calls_beside_snapshots() {
    let (gpu, done) = (Gpu::new(0), AtomicBool::new(false));
    let mut wrong = Vec::new();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(Relaxed) {
                gpu_timed::snapshot();
            }
        });
        for row in 0..20 {
            let stream = gpu.stream();
            for _ in 0..250 {
                let status = close_nothing(&stream, row);
                let error = std::io::Error::last_os_error().raw_os_error();
                wrong.extend(Some((status, error)).filter(|&left| left != (-1, Some(libc::EBADF))));
            }
        }
        done.store(true, Relaxed);
    });
    assert_eq!(wrong, []);
    counts(&report(), "close_nothing [19]", 250, &[]);
}

/// No report comes between, and the last reference must go for the driver to reset the context.
fn a_faulted_context_is_let_go_so_that_the_program_can_make_another() {
    {
        let gpu = Gpu::new(0);
        let stream = gpu.stream();
        let _call = scope!("scatter", stream = stream);
        gpu.fault(&stream);
        assert_eq!(stream.synchronize(), Err(FAULT));
    }
    assert_eq!(Control::cuda().count(Count::Contexts(0)), 0);
    let gpu = Gpu::new(0);
    work(&gpu, &gpu.stream(), ms(1));
    let report = report();
    counts(&report, "scatter", 0, &[(Error, 1)]);
    counts(&report, "work", 1, &[]);
}

fn a_kernel_that_never_ends_is_named_at_the_timeout() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    work(&gpu, &stream, ms(1));
    let call = scope!("stuck", stream = stream);
    let hold = gpu.hold(&stream);
    drop(call);
    drop(scope!("behind", stream = stream));

    let started = Instant::now();
    let meanwhile = report();
    assert!((ms(300)..Duration::from_secs(9)).contains(&started.elapsed()));
    counts(&meanwhile, "work", 1, &[]);
    counts(&meanwhile, "stuck", 0, &[(Pending, 1)]);
    counts(&meanwhile, "behind", 0, &[(Pending, 1)]);
    let text = note(&meanwhile, "unfinished");
    assert!(text.contains("stuck") && !text.contains("behind"), "{text}");

    drop(hold);
    stream.synchronize().unwrap();
    let afterwards = report();
    counts(&afterwards, "stuck", 1, &[]);
    assert!(!has_note(&afterwards, "unfinished"));
}

fn a_kernel_that_never_ends_does_not_hold_up_the_exit() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let _call = scope!("stuck", stream = stream);
    std::mem::forget(gpu.hold(&stream));
}

fn calls_are_errors_while_the_driver_is_out_of_events() {
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    // An odd limit leaves one call with a start event and no end event.
    for limit in [0, 101] {
        driver.set(Setting::EventLimit(limit));
        (0..100).for_each(|_| work(&gpu, &stream, ms(1)));
    }
    drop(hold);
    let starved = report();
    let (timed, errors) = (
        row(&starved, "work").timed,
        row(&starved, "work").untimed[&Error],
    );
    assert!(
        (30..=50).contains(&timed) && timed + errors == 200,
        "{timed} timed, {errors} errors"
    );
    within_one_percent(time(&starved, "work").min_ns, 1_000_000);
    within_one_percent(time(&starved, "work").max_ns, 1_000_000);
    noted(&starved, "driver_error", &["CUDA_ERROR_OUT_OF_MEMORY"]);

    driver.set(Setting::EventLimit(usize::MAX));
    (0..100).for_each(|_| work(&gpu, &stream, Duration::ZERO));
    counts(&report(), "work", timed + 100, &[(Error, errors)]);
}

fn impossible_times_stay_out_of_the_statistics() {
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let stream = gpu.stream();
    let lies = [
        -0.5,
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        1e12,
        f32::MAX,
    ]
    .map(Some);
    for elapsed in lies.into_iter().chain([None; 3]) {
        driver.set(Setting::ElapsedMs(elapsed));
        let hold = gpu.hold(&stream);
        work(&gpu, &stream, ms(2));
        drop(hold);
        gpu_timed::flush();
    }
    let report = report();
    counts(&report, "work", 3, &[(Invalid, 6)]);
    within_one_percent(time(&report, "work").total_ns, 6_000_000);
    within_one_percent(time(&report, "work").max_ns, 2_000_000);
    assert!(has_note(&report, "invalid"));
    assert!(
        report.devices[0]
            .floor_ns
            .is_none_or(|floor| (1..1_000_000).contains(&floor)),
        "{:?}",
        report.devices
    );
}

fn a_call_that_ends_while_its_reader_is_held_up_is_timed() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    empty(&stream);
    stream.synchronize().unwrap();
    work(&gpu, &stream, ms(300));
    Control::cuda().set(Setting::StallQuery(ms(400)));
    counts(&report(), "work", 1, &[]);
}
