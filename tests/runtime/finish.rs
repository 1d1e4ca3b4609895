//! One call's own time.

use gpu_timed::{ErrorKind, mock, report, scope};

use crate::common::*;
use crate::{stream, work};

#[test]
fn the_handle_has_the_time_that_the_row_gets_and_never_runs_the_clock() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let stream = clock.stream(0);
    (0..500).for_each(|_| work(&stream, 2));
    let request = scope!("request", stream = stream);
    stream.launch(micros(4000));
    let handle = request.finish();
    clock.advance(micros(4999));
    assert_eq!(handle.try_elapsed().unwrap(), None);
    assert_eq!(clock.now(), micros(4999));

    clock.advance(micros(1));
    let elsewhere = std::thread::spawn(move || handle.try_elapsed());
    assert_eq!(elsewhere.join().unwrap().unwrap(), Some(micros(4000)));
    let report = report();
    assert_eq!(
        (
            row(&report, "request").calls,
            time(&report, "request").total_ns
        ),
        (1, 4_000_000)
    );
}

#[test]
fn a_call_on_several_streams_has_the_longest_time_once_all_are_in() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let streams = [clock.stream(0), clock.stream(1)];
    let request = scope!("request", streams = streams);
    streams[0].launch(micros(10));
    streams[1].launch(micros(30));
    let handle = request.finish();
    clock.advance(micros(20));
    assert_eq!(handle.try_elapsed().unwrap(), None);
    gpu_timed::reset();
    gpu_timed::flush();
    assert_eq!(handle.try_elapsed().unwrap(), Some(micros(30)));
}

#[test]
fn on_the_host_the_time_is_there_at_once() {
    let _registry = exclusive();
    let elapsed = scope!("parse").finish().try_elapsed().unwrap().unwrap();
    assert_eq!(
        u128::from(time(&report(), "parse").total_ns),
        elapsed.as_nanos()
    );
}

#[test]
fn a_call_that_will_never_have_a_time_is_an_error_and_not_a_wait() {
    let (_registry, stream) = (exclusive(), stream());
    let kind = |handle: gpu_timed::CallTime| handle.try_elapsed().unwrap_err().kind();
    let [.., left_out] = [(); 33].map(|()| scope!("rare", sample = 4_000_000_000).finish());
    assert_eq!(kind(left_out), ErrorKind::Unsupported);

    let request = scope!("request", stream = stream);
    stream.launch(micros(10));
    let handle = request.finish();
    stream.fail();
    assert_eq!(kind(handle), ErrorKind::Driver);

    gpu_timed::set_enabled(false);
    assert_eq!(kind(scope!("off").finish()), ErrorKind::Unsupported);
}

#[test]
fn a_call_that_outlasts_a_reset_still_has_its_own_time() {
    let (_registry, stream) = (exclusive(), stream());
    let (on_host, on_stream) = (scope!("parse"), scope!("request", stream = stream));
    stream.launch(micros(10));
    gpu_timed::reset();
    drop(scope!("after"));
    let times = [on_stream.finish(), on_host.finish()];
    assert_eq!(paths(&gpu_timed::report()), ["parse/request/after"]);
    assert_eq!(times[0].try_elapsed().unwrap(), Some(micros(10)));
    assert!(times[1].try_elapsed().unwrap().is_some());
}

#[test]
fn handles_can_cross_a_catch_unwind() {
    fn is_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    is_safe::<(
        gpu_timed::CallTime,
        gpu_timed::mock::Clock,
        gpu_timed::mock::Stream,
    )>();
    is_safe::<gpu_timed::cuda::GraphTimers>();
}
