//! The HIP scenarios. Most of HIP's code is CUDA's too, so these are about where the two differ.

mod rocm;
pub mod runtime;

use std::time::Duration;
use std::{ptr, thread};

use gpu_timed::report::Reason::{Capture, Error, Pending};
use gpu_timed::report::{Backend, StreamSource};
use gpu_timed::{ErrorKind, Event, Op, Stream, Timer, gpu_timed, scope};
use stand_in::{Control, Count, Install};

use crate::expect::*;
use crate::gpu::{Stamps, ms};
use crate::scenario::{Scenario, stand_in, system};
use runtime::{Hip, HipStream, ILLEGAL_ADDRESS, INVALID_DEVICE};

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = vec![
        stand_in(the_runtime_is_not_loaded_until_the_program_loads_it).driver(Install::hip(6)),
        stand_in(with_no_device_calls_are_counted_and_the_cause_is_named)
            .driver(Install::hip(6).devices(0)),
        system(with_no_device_calls_are_counted_and_the_cause_is_named)
            .case("real_library")
            .env("HIP_VISIBLE_DEVICES", "-1")
            .needs("libamdhip64-dev"),
        stand_in(a_missing_entry_point_is_named)
            .driver(Install::hip(6).without("hipEventElapsedTime")),
        stand_in(a_call_tree_is_within_one_percent)
            .driver(Install::hip(6))
            .also_under_valgrind(),
    ];
    for rocm in [5, 6, 7] {
        let group = [
            stand_in(a_call_tree_is_within_one_percent),
            stand_in(a_stream_of_another_device_leaves_the_current_one_alone),
            stand_in(default_streams_are_those_of_the_current_device_and_thread),
            stand_in(the_programs_last_error_is_kept),
            stand_in(no_error_of_ours_is_left_for_the_program),
            stand_in(calls_in_flight_wait_out_an_unread_error),
            stand_in(calls_that_end_with_an_unread_error_leave_no_events_behind),
            stand_in(an_event_is_not_recorded_again_while_it_is_pending),
            stand_in(captures_stay_valid),
            stand_in(an_op_waits_for_one_on_another_device),
            stand_in(a_fault_reaches_the_program_and_the_report),
            stand_in(the_report_appears_at_exit)
                .env("GPU_TIMED_OUT", "report.json")
                .then(|end| {
                    assert_eq!(end.tables(), 1, "{}", end.stderr);
                    counts(&sound(end.report()), "work", 3, &[]);
                }),
        ];
        scenarios.extend(group.map(|scenario| {
            scenario
                .case(format!("rocm_{rocm}"))
                .driver(Install::hip(rocm))
        }));
    }
    scenarios.extend(rocm::scenarios());
    scenarios
}

#[gpu_timed]
fn work(stream: &HipStream, length: Duration) -> Stamps<'static> {
    stream.work(length)
}

/// Makes no call of its own, which could overwrite the last error.
#[gpu_timed]
fn empty(stream: &impl gpu_timed::AsStream) {
    std::hint::black_box(stream);
}

/// Timed calls are counted, and events and timers are refused with `cause`.
#[track_caller]
fn nothing_runs_on_hip(cause: &str) {
    // SAFETY: the null stream is always a valid handle.
    let stream = unsafe { Stream::from_hip(ptr::null_mut()) };
    (0..3).for_each(|_| empty(&stream));
    for error in [
        Event::record(&stream).unwrap_err(),
        Timer::new(&stream).start().unwrap_err(),
    ] {
        assert!(
            error.kind() == ErrorKind::Driver && error.to_string().contains(cause),
            "{error:?}"
        );
    }
    let report = report();
    counts(&report, "empty", 0, &[(Error, 3)]);
    assert_eq!(row(&report, "empty").backend, Backend::Hip);
    noted(&report, "driver_error", &[cause]);
}

fn the_runtime_is_not_loaded_until_the_program_loads_it() {
    nothing_runs_on_hip("not loaded");
    assert!(
        !std::fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains("libamdhip64")
    );
    work(&Hip::load().stream(0), ms(1));
    counts(&report(), "work", 1, &[]);
}

/// `hipErrorNoDevice` or `hipErrorInvalidDevice`, by version.
fn with_no_device_calls_are_counted_and_the_cause_is_named() {
    Hip::load();
    nothing_runs_on_hip("Device");
}

fn a_missing_entry_point_is_named() {
    Hip::load();
    nothing_runs_on_hip("hipEventElapsedTime");
}

fn a_call_tree_is_within_one_percent() {
    let stream = Hip::load().stream(0);
    let hold = stream.hold();
    let kernels = [30, 9, 5].map(|length| {
        let _layer = scope!("layer", stream = stream);
        let _inherits = scope!("inherits");
        [stream.work(ms(10)), work(&stream, ms(length))]
    });
    counts(&snapshot(), "layer", 0, &[(Pending, 3)]);
    assert_eq!(Control::hip().calls("Synchronize"), 0);
    drop(hold);

    let report = report();
    let [own, inner] = [0, 1].map(|at| kernels.iter().map(|pair| pair[at].ns()).sum::<u64>());
    within_one_percent(time(&report, "layer").total_ns, own + inner);
    within_one_percent(time(&report, "layer/inherits").self_ns, own);
    within_one_percent(time(&report, "layer/inherits/work").total_ns, inner);
    let row = row(&report, "layer/inherits");
    assert_eq!(
        (row.backend, row.device, row.stream_source),
        (Backend::Hip, Some(0), StreamSource::Current)
    );
    assert!(
        report.devices[0]
            .driver
            .as_ref()
            .unwrap()
            .starts_with("HIP "),
        "{:?}",
        report.devices
    );
}

fn a_stream_of_another_device_leaves_the_current_one_alone() {
    let hip = Hip::load();
    let stream = hip.stream(1);
    hip.set_device(0);
    for _ in 0..100 {
        let call = scope!("call", stream = stream);
        assert_eq!(hip.device(), 0);
        drop(call);
        assert_eq!(hip.device(), 0);
    }
    Event::record(&stream).unwrap().wait().unwrap();
    let report = report();
    assert_eq!(hip.device(), 0);
    counts(&report, "call", 100, &[]);
    assert_eq!(row(&report, "call").device, Some(1));
    assert_eq!(Control::hip().count(Count::ContextsMade(0)), 0);
}

fn default_streams_are_those_of_the_current_device_and_thread() {
    let hip = Hip::load();
    for device in [0, 1] {
        hip.set_device(device);
        work(&hip.adopt(0), ms(1));
    }
    let own = hip.adopt(2);
    let hold = own.hold();
    drop(scope!("stuck", stream = own));
    let elsewhere = || {
        hip.set_device(1);
        empty(&own);
        own.synchronize()
    };
    assert_eq!(
        thread::scope(|threads| threads.spawn(elsewhere).join().unwrap()),
        0
    );
    counts(&snapshot(), "empty", 1, &[]);
    drop(hold);

    let report = report();
    let devices: Vec<_> = rows(&report, "work")
        .iter()
        .map(|row| (row.device, row.timed))
        .collect();
    assert_eq!(devices, [(Some(0), 1), (Some(1), 1)]);
}

fn the_programs_last_error_is_kept() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    let event = Event::record(&stream).unwrap();
    let survives = |what: &str, action: &mut dyn FnMut()| {
        assert_eq!(hip.set_device(99), INVALID_DEVICE);
        action();
        assert_eq!(hip.take_error(), INVALID_DEVICE, "{what}");
    };
    survives("a call", &mut || empty(&stream));
    let mut open = Some(scope!("fails inside", stream = stream));
    survives("the end of a call", &mut || drop(open.take()));
    survives("a query", &mut || drop(event.is_complete()));
    survives("a timer", &mut || drop(Timer::new(&stream).start()));
    survives("a report", &mut || drop(report()));
    let mut event = Some(event);
    survives("dropping an event", &mut || drop(event.take()));

    work(&stream, ms(1));
    let report = report();
    counts(&report, "work", 1, &[]);
    assert_eq!(
        (
            row(&report, "empty").calls,
            row(&report, "fails inside").calls
        ),
        (1, 1)
    );
}

fn no_error_of_ours_is_left_for_the_program() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    let hold = stream.hold();
    empty(&stream);
    assert!(!Event::record(&stream).unwrap().is_complete().unwrap());
    assert_eq!(hip.take_error(), 0, "not ready");
    Control::hip().set(stand_in::Setting::EventLimit(0));
    (0..100).for_each(|_| empty(&stream));
    assert_eq!(hip.take_error(), 0, "out of events");
    drop(hold);
    noted(&report(), "driver_error", &["hipErrorOutOfMemory"]);
}

fn calls_in_flight_wait_out_an_unread_error() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    for _ in 0..3 {
        work(&stream, ms(1));
    }
    hip.set_device(99);
    snapshot();
    hip.take_error();
    counts(&report(), "work", 3, &[]);
}

fn calls_that_end_with_an_unread_error_leave_no_events_behind() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    for _ in 0..1000 {
        let call = scope!("fails inside", stream = stream);
        hip.set_device(99);
        drop(call);
        assert_eq!(hip.take_error(), INVALID_DEVICE);
    }
    let events = Control::hip().count(Count::Events);
    assert!(events < 500, "{events} events");
}

/// HIP leaves that undefined, and the stand-in ends the process for it.
fn an_event_is_not_recorded_again_while_it_is_pending() {
    let stream = Hip::load().stream(0);
    let hold = stream.hold();
    let (mut timer, mut event) = (Timer::new(&stream), Event::record(&stream).unwrap());
    let op = Op::new("op", [&stream]);
    for _ in 0..3 {
        timer.start().unwrap();
        op.run(|| work(&stream, ms(1))).unwrap();
        timer.stop().unwrap();
        event.record_again(&stream).unwrap();
        gpu_timed::reset();
    }
    // This call's start event is pending when it is given up.
    let call = scope!("begins", stream = stream);
    assert!(stream.capture(|| drop(call)));
    (0..3).for_each(|_| empty(&stream));
    drop(hold);
    counts(&report(), "empty", 3, &[]);
}

fn captures_stay_valid() {
    let hip = Hip::load();
    let (stream, other) = (hip.stream(0), hip.stream(0));
    let meanwhile = || {
        (0..100).for_each(|_| empty(&other));
        counts(&report(), "empty", 100, &[]);
    };
    assert!(stream.capture(|| {
        work(&stream, ms(1));
        thread::scope(|threads| threads.spawn(meanwhile).join().unwrap());
    }));
    counts(&report(), "work", 0, &[(Capture, 1)]);
}

fn an_op_waits_for_one_on_another_device() {
    let hip = Hip::load();
    let [from, to] = [0, 1].map(|device| hip.stream(device));
    let produce = Op::new("produce", [&from]);
    let consume = Op::new("consume", [&to]).after(&produce);
    let hold = from.hold();
    let first = produce.run(|| from.work(ms(20))).unwrap();
    let second = consume.run(|| to.work(ms(10))).unwrap();
    drop(hold);
    within_one_percent(time(&report(), "consume").total_ns, second.ns());
    assert!(first.end() <= second.start());
}

fn a_fault_reaches_the_program_and_the_report() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    let hold = stream.hold();
    let call = scope!("scatter", stream = stream);
    stream.fault();
    drop((call, hold));
    assert_eq!(
        (stream.synchronize(), hip.take_error()),
        (ILLEGAL_ADDRESS, ILLEGAL_ADDRESS)
    );

    let report = report();
    counts(&report, "scatter", 0, &[(Error, 1)]);
    noted(
        &report,
        "driver_error",
        &["hipErrorIllegalAddress", "scatter"],
    );
}

/// With the stream destroyed, work in flight and an error that the program never read.
fn the_report_appears_at_exit() {
    drop(scope!("before the runtime"));
    let hip = Hip::load();
    let stream = hip.stream(0);
    for _ in 0..3 {
        work(&stream, ms(20));
    }
    stream.destroy();
    hip.set_device(99);
}
