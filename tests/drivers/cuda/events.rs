//! `Event` on CUDA.

use std::thread;

use cudarc::driver::{result, sys};
use gpu_timed::{Error, ErrorKind, Event, EventFlags, Stream, Timer};
use stand_in::{Control, Count, Setting};

use crate::expect::*;
use crate::gpu::{Gpu, capture, current_context, ms, node_count};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        anywhere(two_events_time_the_work_between_them).also_under_valgrind(),
        anywhere(two_events_time_the_work_between_them)
            .case("switched_off")
            .env("GPU_TIMED", "off"),
        anywhere(an_event_recorded_again_forgets_its_earlier_place),
        anywhere(a_stream_waits_for_an_event_and_the_host_does_not),
        anywhere(an_event_outlives_its_stream_and_context_on_any_thread).also_under_valgrind(),
        anywhere(a_fault_is_an_error_and_not_a_not_yet),
        anywhere(events_that_cannot_be_compared_say_why),
        anywhere(events_and_timers_leave_a_capture_valid),
        stand_in(an_event_is_released_on_drop),
        stand_in(an_event_of_a_context_that_was_reset_is_refused),
        stand_in(a_failing_driver_gives_an_error_and_never_a_time),
    ]
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, Error>, kinds: &[ErrorKind], cause: &str) {
    let error = result.unwrap_err();
    assert!(
        kinds.contains(&error.kind()) && error.to_string().contains(cause),
        "{error:?}"
    );
}

fn two_events_time_the_work_between_them() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    let start = Event::record(&stream).unwrap().named("start");
    let kernel = gpu.stamped_work(&stream, ms(10));
    let end = Event::record_with(&stream, EventFlags::new().blocking_wait()).unwrap();
    assert!(!end.is_complete().unwrap());
    drop(hold);

    let elapsed = start.elapsed_to(&end).unwrap();
    within_one_percent(elapsed.as_nanos() as u64, kernel.ns());
    assert!(end.is_complete().unwrap());
    assert_eq!((start.name(), end.name()), (Some("start"), None));
    // SAFETY: both events are live and complete.
    let by_hand = unsafe { result::event::elapsed(start.raw().cast(), end.raw().cast()) }.unwrap();
    within_one_percent((by_hand * 1e6) as u64, kernel.ns());
}

fn an_event_recorded_again_forgets_its_earlier_place() {
    let (gpu, other) = (Gpu::new(0), Gpu::private(0));
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    let mut start = Event::record(&other.stream()).unwrap();
    for _ in 0..2 {
        gpu.work(&stream, ms(20));
        start.record_again(&stream).unwrap();
    }
    let kernel = gpu.stamped_work(&stream, ms(10));
    let end = Event::record(&stream).unwrap();
    drop(hold);
    within_one_percent(
        start.elapsed_to(&end).unwrap().as_nanos() as u64,
        kernel.ns(),
    );
}

fn a_stream_waits_for_an_event_and_the_host_does_not() {
    let gpu = Gpu::new(0);
    let (producer, consumer) = (gpu.stream(), gpu.stream());
    let hold = gpu.hold(&producer);
    let first = gpu.stamped_work(&producer, ms(10));
    let done = Event::record_with(&producer, EventFlags::new().no_timing()).unwrap();
    done.make_wait(&consumer).unwrap();
    drop(done);
    let second = gpu.stamped_work(&consumer, ms(1));
    drop(hold);
    consumer.synchronize().unwrap();
    assert!(second.start() >= first.end());
}

fn an_event_outlives_its_stream_and_context_on_any_thread() {
    let event = Event::record(&Gpu::private(0).stream()).unwrap();
    let elsewhere = thread::spawn(move || {
        event.wait().unwrap();
        assert!(event.is_complete().unwrap());
        drop(event);
        assert_eq!(current_context(), None);
    });
    elsewhere.join().unwrap();
}

fn a_fault_is_an_error_and_not_a_not_yet() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    gpu.fault(&stream);
    let event = Event::record(&stream).unwrap();
    drop(hold);
    refused(
        event.wait(),
        &[ErrorKind::Driver],
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    );
    refused(
        event.is_complete(),
        &[ErrorKind::Driver],
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    );
}

fn events_that_cannot_be_compared_say_why() {
    let (gpu, other) = (Gpu::new(0), Gpu::private(0));
    let stream = gpu.stream();
    let event = Event::record(&stream).unwrap();
    let untimed = Event::record_with(&stream, EventFlags::new().no_timing()).unwrap();
    let (foreign, host) = (
        Event::record(&other.stream()).unwrap(),
        Event::record(&Stream::host()).unwrap(),
    );
    gpu.work(&stream, ms(1));
    let later = Event::record(&stream).unwrap();

    let misuse = [ErrorKind::Usage, ErrorKind::Unsupported];
    refused(
        event.elapsed_to(&foreign),
        &[ErrorKind::Mismatch],
        "context",
    );
    refused(event.elapsed_to(&host), &[ErrorKind::Mismatch], "host");
    refused(event.elapsed_to(&untimed), &misuse, "timing");
    later.elapsed_to(&event).unwrap_err();
    let mock = gpu_timed::mock::Clock::new().stream(0);
    refused(event.make_wait(&mock), &[ErrorKind::Mismatch], "mock");
}

fn events_and_timers_leave_a_capture_valid() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let earlier = Event::record(&stream).unwrap();
    let mut timer = Timer::new(&stream);
    let graph = capture(&stream, || {
        let timed = timer
            .start()
            .and_then(|()| timer.stop())
            .and_then(|()| timer.elapsed());
        gpu.work(&stream, ms(1));
        assert!(timed.unwrap_err().to_string().contains("captur"));
        earlier.wait().unwrap();
        assert!(earlier.is_complete().unwrap());
    });
    assert_eq!(node_count(&graph), 1);
}

fn an_event_is_released_on_drop() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    let events: Vec<_> = (0..100).map(|_| Event::record(&stream).unwrap()).collect();
    assert!(driver.count(Count::Events) >= 100);
    drop((events, stream));
    gpu_timed::flush();
    assert_eq!(
        (
            driver.count(Count::Events),
            driver.count(Count::Contexts(0))
        ),
        (0, 0)
    );
}

fn an_event_of_a_context_that_was_reset_is_refused() {
    let event = Event::record(&Gpu::new(0).stream()).unwrap();
    // SAFETY: the program holds nothing of the context any more.
    unsafe { sys::cuDevicePrimaryCtxReset_v2(0) }
        .result()
        .unwrap();
    let stream = Gpu::new(0).stream();
    refused(event.wait(), &[ErrorKind::Driver], "reset");
    refused(event.make_wait(&stream), &[ErrorKind::Driver], "reset");
}

fn a_failing_driver_gives_an_error_and_never_a_time() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    let [start, end] = [(); 2].map(|()| Event::record(&stream).unwrap());
    for ms in [-1.0, f32::NAN, f32::INFINITY, 1e30] {
        driver.set(Setting::ElapsedMs(Some(ms)));
        start.elapsed_to(&end).unwrap_err();
    }
    driver.set(Setting::EventLimit(0));
    refused(
        Event::record(&stream),
        &[ErrorKind::Driver],
        "CUDA_ERROR_OUT_OF_MEMORY",
    );
}
