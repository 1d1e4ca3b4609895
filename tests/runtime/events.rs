//! `Event` on the mock and the host.

use std::time::Duration;

use gpu_timed::{Error, ErrorKind, Event, EventFlags, Stream, mock};

use crate::common::micros;
use crate::stream;

#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(cause),
        "{error:?}"
    );
}

#[test]
fn an_event_completes_when_the_clock_reaches_it() {
    let clock = mock::Clock::new();
    let stream = clock.stream(0);
    stream.launch(micros(10));
    let event = Event::record(&stream).unwrap();
    clock.advance(Duration::from_nanos(9999));
    assert!(!event.is_complete().unwrap());
    clock.advance(Duration::from_nanos(1));
    assert!(event.is_complete().unwrap());
    assert_eq!(event.elapsed_to(&event).unwrap(), Duration::ZERO);
    assert!(event.raw().is_null());
}

#[test]
fn a_stream_that_waits_for_an_event_starts_after_it() {
    let clock = mock::Clock::new();
    let (producer, consumer) = (clock.stream(0), clock.stream(1));
    producer.launch(micros(30));
    Event::record(&producer)
        .unwrap()
        .make_wait(&consumer)
        .unwrap();
    assert_eq!(clock.now(), Duration::ZERO);
    consumer.launch(micros(4));
    Event::record(&consumer).unwrap().wait().unwrap();
    assert_eq!(clock.now(), micros(34));
}

#[test]
fn an_event_keeps_its_name_and_flags_when_recorded_again() {
    let mut event = Event::record_with(&Stream::host(), EventFlags::new().no_timing())
        .unwrap()
        .named("fence");
    let stream = stream();
    event.record_again(&stream).unwrap();
    let later = Event::record(&stream).unwrap();
    refused(
        event.elapsed_to(&later),
        ErrorKind::Usage,
        "event \"fence\": the event was recorded without timing",
    );
}

#[test]
fn what_cannot_be_answered_is_an_error_that_says_why() {
    let (stream, other_clock) = (stream(), stream());
    let start = Event::record(&stream).unwrap();
    stream.launch(micros(1));
    let end = Event::record(&stream).unwrap();
    let host = Event::record(&Stream::host()).unwrap();
    refused(end.elapsed_to(&start), ErrorKind::Usage, "before the start");
    refused(
        start.elapsed_to(&host),
        ErrorKind::Mismatch,
        "mock and host",
    );
    refused(
        host.make_wait(&stream),
        ErrorKind::Mismatch,
        "host and mock",
    );
    refused(
        start.elapsed_to(&Event::record(&other_clock).unwrap()),
        ErrorKind::Mismatch,
        "contexts",
    );
    refused(
        start.make_wait(&other_clock),
        ErrorKind::Mismatch,
        "context",
    );
    refused(start.command_times(), ErrorKind::Unsupported, "OpenCL");

    stream.launch(Duration::MAX);
    refused(
        Event::record(&stream).unwrap().wait(),
        ErrorKind::Driver,
        "never ends",
    );
    stream.fail();
    refused(end.is_complete(), ErrorKind::Driver, "failed");
}

/// Fails to compile if a handle can no longer be shared between threads.
const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    shared::<(
        Event,
        Stream,
        gpu_timed::Timer,
        gpu_timed::Op,
        gpu_timed::cuda::GraphTimers,
    )>();
    shared::<(
        mock::Clock,
        mock::Stream,
        gpu_timed::Layer,
        Error,
        gpu_timed::Report,
    )>();
};
