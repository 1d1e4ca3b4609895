//! The driver's own rules, with no gpu-timed involved. They show that the stand-in is as strict as
//! the other scenarios assume and, on hardware, that a real driver agrees with it.

use std::thread;

use cudarc::driver::sys::{self, CUevent_flags::CU_EVENT_DEFAULT, CUresult::*};
use cudarc::driver::{CudaEvent, DriverError, result};
use stand_in::{Control, Count, FORBIDDEN, FORBIDDEN_STATUS, Install};

use crate::gpu::{Gpu, begin_capture, end_capture, ms};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let forbidden = |scenario: Scenario, why: &'static str| {
        let check = move |stderr: &str| stderr.starts_with(FORBIDDEN) && stderr.contains(why);
        scenario
            .exits(FORBIDDEN_STATUS)
            .then(move |end| assert!(check(&end.stderr), "{}", end.stderr))
    };
    vec![
        anywhere(events_bracket_a_kernel_that_runs_after_its_launch_returns),
        anywhere(an_event_on_the_legacy_stream_is_a_barrier_across_blocking_streams),
        anywhere(a_fault_sticks_to_its_context),
        anywhere(a_query_in_relaxed_mode_spares_another_threads_capture),
        stand_in(a_query_in_global_mode_breaks_another_threads_capture),
        stand_in(the_last_release_destroys_the_primary_context_and_handles_come_back),
        stand_in(an_old_driver_lacks_the_newer_entry_points).driver(Install::cuda_version(11_040)),
        stand_in(exit_handlers_older_than_the_driver_find_it_shut_down),
        forbidden(stand_in(an_event_after_a_reset), "not a live event"),
        forbidden(
            stand_in(an_event_on_another_contexts_stream),
            "different contexts",
        ),
        forbidden(
            stand_in(an_external_record_outside_a_capture),
            "outside a capture",
        ),
        forbidden(stand_in(a_call_after_fork), "child of a fork"),
    ]
}

fn event(gpu: &Gpu) -> CudaEvent {
    gpu.context.new_event(Some(CU_EVENT_DEFAULT)).unwrap()
}

fn events_bracket_a_kernel_that_runs_after_its_launch_returns() {
    let gpu = Gpu::new(0);
    let (stream, start, end) = (gpu.stream(), event(&gpu), event(&gpu));
    let hold = gpu.hold(&stream);
    start.record(&stream).unwrap();
    let kernel = gpu.stamped_work(&stream, ms(20));
    end.record(&stream).unwrap();
    assert_eq!(end.try_is_complete(), Ok(false));
    drop(hold);
    let elapsed = start.elapsed_ms(&end).unwrap();
    assert!((20.0..20.2).contains(&elapsed), "{elapsed} ms");
    assert_eq!(kernel.ns() / 100_000, 200);
}

fn an_event_on_the_legacy_stream_is_a_barrier_across_blocking_streams() {
    let gpu = Gpu::new(0);
    let (free, own, barrier) = (gpu.stream(), gpu.context.per_thread_stream(), event(&gpu));
    let hold = gpu.hold(&own);
    let before = gpu.stamped_work(&own, ms(5));
    barrier.record(&gpu.context.default_stream()).unwrap();
    let after = thread::scope(|scope| {
        scope
            .spawn(|| gpu.stamped_work(&own, ms(5)))
            .join()
            .unwrap()
    });
    gpu.work(&free, ms(1));
    free.synchronize().unwrap();
    drop(hold);
    gpu.context.synchronize().unwrap();
    assert!(after.start() >= before.end());
}

fn a_fault_sticks_to_its_context() {
    let gpu = Gpu::new(0);
    let (stream, other) = (gpu.stream(), gpu.stream());
    gpu.fault(&stream);
    assert_eq!(
        stream.synchronize(),
        Err(DriverError(CUDA_ERROR_ILLEGAL_ADDRESS))
    );
    assert_eq!(
        gpu.try_work(&other, ms(1)),
        Err(DriverError(CUDA_ERROR_ILLEGAL_ADDRESS))
    );
}

fn capture_survives_a_query_in(mut mode: sys::CUstreamCaptureMode) -> bool {
    let gpu = Gpu::new(0);
    let (stream, event) = (gpu.stream(), event(&gpu));
    event.record(&gpu.stream()).unwrap();
    begin_capture(&stream);
    gpu.work(&stream, ms(1));
    thread::scope(|scope| {
        scope.spawn(|| {
            gpu.context.bind_to_thread().unwrap();
            // SAFETY: `mode` is valid for reading and writing.
            unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }
                .result()
                .unwrap();
            event.is_complete()
        });
    });
    end_capture(&stream).is_ok()
}

fn a_query_in_relaxed_mode_spares_another_threads_capture() {
    assert!(capture_survives_a_query_in(
        sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
    ));
}

fn a_query_in_global_mode_breaks_another_threads_capture() {
    assert!(!capture_survives_a_query_in(
        sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL
    ));
}

fn the_last_release_destroys_the_primary_context_and_handles_come_back() {
    let handles = || {
        let gpu = Gpu::new(0);
        (gpu.context.cu_ctx(), gpu.stream().cu_stream())
    };
    assert_eq!(handles(), handles());
    assert_eq!(Control::cuda().count(Count::Contexts(0)), 0);
    assert_eq!(Control::cuda().count(Count::ContextsMade(0)), 2);
}

fn an_old_driver_lacks_the_newer_entry_points() {
    // SAFETY: the symbols are not called.
    let has = |name: &str| unsafe { sys::culib().get::<fn()>(name.as_bytes()) }.is_ok();
    assert_eq!(
        ["cuEventElapsedTime", "cuEventElapsedTime_v2", "cuCtxGetId"].map(has),
        [true, false, false]
    );
}

fn exit_handlers_older_than_the_driver_find_it_shut_down() {
    extern "C" fn handler() {
        assert_eq!(
            result::ctx::get_current(),
            Err(DriverError(CUDA_ERROR_DEINITIALIZED))
        );
    }
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(handler) };
    result::init().unwrap();
}

fn an_event_after_a_reset() {
    let gpu = Gpu::new(0);
    let event = event(&gpu);
    // SAFETY: the stand-in catches the misuse that follows.
    unsafe { sys::cuDevicePrimaryCtxReset_v2(0) };
    event.is_complete();
}

fn an_event_on_another_contexts_stream() {
    let (event, stream) = (event(&Gpu::new(0)), Gpu::new(1).stream());
    // SAFETY: both handles are live.
    unsafe { sys::cuEventRecord(event.cu_event(), stream.cu_stream()) };
}

fn an_external_record_outside_a_capture() {
    let gpu = Gpu::new(0);
    // SAFETY: both handles are live.
    unsafe { sys::cuEventRecordWithFlags(event(&gpu).cu_event(), gpu.stream().cu_stream(), 1) };
}

fn a_call_after_fork() {
    result::init().unwrap();
    let mut status = 0;
    // SAFETY: this process has one thread.
    unsafe {
        if libc::fork() == 0 {
            libc::_exit(result::ctx::get_current().is_err().into());
        }
        libc::wait(&mut status);
    }
    std::process::exit(libc::WEXITSTATUS(status));
}
