//! What ROCm does that its header does not say: its queries look at an event's stream, its events
//! flush the caches, and its streams share hardware queues.

use std::thread;

use gpu_timed::{Event, EventFlags, Op, Timer, scope};
use stand_in::{Control, Count, EVENT_NS, FORBIDDEN_STATUS, Install, Setting};

use super::runtime::{Hip, HipStream};
use super::work;
use crate::common::micros;
use crate::expect::*;
use crate::gpu::ms;
use crate::scenario::{Scenario, stand_in};
use crate::trace::{DEVICES, FILE, HOST, Trace};

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for rocm in [6, 7] {
        let group = [
            stand_in(the_runtimes_own_query_breaks_a_later_capture),
            stand_in(the_runtimes_own_query_follows_a_destroyed_stream).exits(FORBIDDEN_STATUS),
            stand_in(the_runtimes_own_stream_query_adds_a_fence),
            stand_in(reading_calls_spares_a_later_capture_of_their_stream),
            stand_in(reading_events_and_timers_spares_a_later_capture_of_their_stream),
            stand_in(calls_events_and_timers_outlive_their_stream),
            stand_in(timed_calls_add_only_their_two_events).env("GPU_TIMED_OUT", FILE),
            stand_in(events_timers_and_ops_keep_their_fence),
            stand_in(the_timeline_is_right_when_every_ordinary_queue_is_busy)
                .env("GPU_TIMED_OUT", FILE),
            stand_in(the_timeline_goes_on_after_a_reset_of_the_device).env("GPU_TIMED_OUT", FILE),
            stand_in(a_time_just_below_zero_is_zero),
            stand_in(there_is_no_kernel_view).env("GPU_TIMED_KERNELS", "1"),
            stand_in(an_anchor_that_waited_is_not_used).env("GPU_TIMED_OUT", FILE),
        ];
        scenarios.extend(group.map(|scenario| {
            scenario
                .case(format!("rocm_{rocm}"))
                .driver(Install::hip(rocm).fresh_handles())
        }));
    }
    scenarios.push(
        stand_in(a_runtime_that_refuses_the_fence_flag_is_asked_once).driver(Install::hip(5)),
    );
    scenarios
}

fn fences() -> u64 {
    Control::hip().count(Count::Fences)
}

fn the_runtimes_own_query_breaks_a_later_capture() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    let event = Event::record(&stream).unwrap();
    assert!(!stream.capture(|| _ = hip.query_event(event.raw())));
}

fn the_runtimes_own_query_follows_a_destroyed_stream() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    let event = Event::record(&stream).unwrap();
    stream.destroy();
    hip.query_event(event.raw());
}

fn the_runtimes_own_stream_query_adds_a_fence() {
    let stream = Hip::load().stream(0);
    stream.work(ms(0));
    stream.query();
    assert_eq!(fences(), 1);
}

/// Programs run a step a few times to warm up, and then capture it.
fn reading_calls_spares_a_later_capture_of_their_stream() {
    let stream = Hip::load().stream(0);
    let readers: [fn(); 3] = [
        || drop(snapshot()),
        || thread::spawn(|| drop(snapshot())).join().unwrap(),
        gpu_timed::flush,
    ];
    for read in readers {
        (0..3).for_each(|_| _ = work(&stream, ms(1)));
        assert!(stream.capture(read));
    }
    counts(&report(), "work", 9, &[]);
}

/// A stopped timer round 10 ms of work and two events behind it, and the way to read them all.
fn marks(stream: &HipStream) -> impl FnOnce() + use<> {
    let (hold, mut timer) = (stream.hold(), Timer::new(stream));
    timer.start().unwrap();
    let kernel = stream.work(ms(10));
    timer.stop().unwrap();
    let flags = [
        EventFlags::new(),
        EventFlags::new().no_timing().blocking_wait(),
    ];
    let events = flags.map(|flags| Event::record_with(stream, flags).unwrap());
    assert!(events.iter().all(|event| !event.is_complete().unwrap()));
    drop(hold);
    move || {
        for event in events {
            event.wait().unwrap();
            assert!(event.is_complete().unwrap());
        }
        assert_eq!(timer.try_elapsed().unwrap(), Some(timer.elapsed().unwrap()));
        within_one_percent(timer.elapsed().unwrap().as_nanos() as u64, kernel.ns());
    }
}

fn reading_events_and_timers_spares_a_later_capture_of_their_stream() {
    let stream = Hip::load().stream(0);
    assert!(stream.capture(marks(&stream)));
}

fn calls_events_and_timers_outlive_their_stream() {
    let stream = Hip::load().stream(0);
    let read = marks(&stream);
    work(&stream, ms(1));
    stream.destroy();
    read();
    counts(&snapshot(), "work", 1, &[]);
}

/// A fence or a stream query would show in the time, and would slow the kernels after it.
fn timed_calls_add_only_their_two_events() {
    let stream = Hip::load().stream(0);
    let hold = stream.hold();
    (0..200).for_each(|_| _ = work(&stream, micros(10)));
    drop(hold);
    within_one_percent(time(&report(), "work").max_ns, 10_000 + EVENT_NS);
    assert_eq!((fences(), Control::hip().calls("StreamQuery")), (0, 0));
}

/// A program may read what a kernel wrote once such an event has happened.
fn events_timers_and_ops_keep_their_fence() {
    let stream = Hip::load().stream(0);
    // These leave events without a fence in the stream's pool.
    work(&stream, ms(0));
    stream.synchronize();
    snapshot();

    let mut event = Event::record(&stream).unwrap();
    event.record_again(&stream).unwrap();
    assert_eq!(fences(), 2);
    let mut timer = Timer::new(&stream);
    timer.start().and_then(|()| timer.stop()).unwrap();
    assert_eq!(fences(), 4);
    Op::new("op", [&stream]).run(|| stream.work(ms(0))).unwrap();
    assert_eq!(fences(), 5);
}

fn a_runtime_that_refuses_the_fence_flag_is_asked_once() {
    let (hip, driver) = (Hip::load(), Control::hip());
    let stream = hip.stream(0);
    let hold = stream.hold();
    (0..10).for_each(|_| drop(scope!("call", stream = stream)));
    assert_eq!(hip.take_error(), 0);
    assert_eq!(driver.calls("EventCreate"), driver.count(Count::Events) + 1);
    drop(hold);
    counts(&report(), "call", 10, &[]);
}

/// Makes a call while `others` are busy, and keeps its own stream busy for twice as long. An anchor
/// that waited for `others` would put the call on the timeline that much too early.
fn place_a_call_beside(stream: &HipStream, others: &[HipStream]) {
    let own = stream.hold();
    let holds: Vec<_> = others.iter().map(HipStream::hold).collect();
    work(stream, ms(1));
    for release in [
        Box::new(move || drop(holds)) as Box<dyn FnOnce()>,
        Box::new(move || drop(own)),
    ] {
        thread::sleep(ms(100));
        release();
        // The stand-in notices that a hold has ended at its next call.
        Hip::load().device();
    }
    stream.synchronize();
    drop(scope!("afterwards", host));

    let trace = Trace::write();
    let [launched, ran, afterwards] = [(HOST, "work"), (DEVICES, "work"), (HOST, "afterwards")]
        .map(|(side, name)| trace.starts(side, name)[0]);
    assert!(
        (launched + 199_000_000..afterwards).contains(&ran),
        "{launched} {ran} {afterwards}"
    );
}

fn the_timeline_is_right_when_every_ordinary_queue_is_busy() {
    let hip = Hip::load();
    let others = [(); 7].map(|()| hip.stream(0));
    place_a_call_beside(&hip.urgent_stream(), &others);
}

fn an_anchor_that_waited_is_not_used() {
    let hip = Hip::load();
    let stream = hip.stream(0);
    let others = [(); 4].map(|()| hip.urgent_stream());
    place_a_call_beside(&stream, &others);
}

fn the_timeline_goes_on_after_a_reset_of_the_device() {
    let hip = Hip::load();
    for _ in 0..2 {
        work(&hip.stream(0), ms(1));
        hip.reset_device();
    }
    assert_eq!(Trace::write().starts(DEVICES, "work").len(), 2);
}

fn a_time_just_below_zero_is_zero() {
    let stream = Hip::load().stream(0);
    for millis in [-0.002, -5.0] {
        Control::hip().set(Setting::ElapsedMs(Some(millis)));
        work(&stream, ms(0));
        gpu_timed::flush();
    }
    let report = report();
    counts(
        &report,
        "work",
        1,
        &[(gpu_timed::report::Reason::Invalid, 1)],
    );
    assert_eq!(time(&report, "work").total_ns, 0);
}

fn there_is_no_kernel_view() {
    work(&Hip::load().stream(0), ms(1));
    let report = report();
    assert_eq!(
        note(&report, "kernels"),
        "HIP has no kernel view. Put a `scope!` round a kernel to time it."
    );
    assert_eq!(row(&report, "work").kernel_ns, None);
}
