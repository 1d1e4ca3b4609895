//! The `sample` option.

use std::pin::pin;
use std::task::{Context, Waker};

use gpu_timed::report::{Reason, StreamSource};
use gpu_timed::{gpu_timed, mock};

use crate::common::{exclusive, micros, paths, row, rows, time, untimed};

#[test]
fn every_call_is_counted_and_the_total_is_an_estimate() {
    #[gpu_timed(sample = 4, items = 1)]
    fn frequent(stream: &mock::Stream, call: u32) {
        // Timing every fourth call would see only long ones or only short ones.
        stream.launch(micros(if call % 4 == 3 { 7 } else { 1 }));
    }

    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    for call in 0..20_000 {
        frequent(&stream, call);
    }
    let report = gpu_timed::report();
    let (frequent, time) = (row(&report, "frequent"), time(&report, "frequent"));
    assert_eq!(frequent.timed + untimed(frequent, Reason::Sampling), 20_000);
    assert!((4500..5500).contains(&frequent.timed), "{frequent:?}");
    assert!(
        time.estimated && time.total_ns.abs_diff(50_000_000) < 5_000_000,
        "{time:?}"
    );
}

#[test]
fn the_first_call_is_always_timed() {
    #[gpu_timed(sample = 4_000_000_000)]
    fn rare(stream: &mock::Stream) {
        stream.launch(micros(9));
    }

    let _registry = exclusive();
    rare(&mock::Clock::new().stream(0));
    let report = gpu_timed::report();
    assert_eq!(
        (
            time(&report, "rare").total_ns,
            time(&report, "rare").estimated
        ),
        (9_000, false)
    );
}

#[test]
fn a_call_that_is_left_out_still_gives_its_callees_their_path_and_stream() {
    #[gpu_timed(sample = 50, label = "sync")]
    fn outer(stream: &mock::Stream) {
        inner();
    }
    #[gpu_timed(sample = 50, name = "outer", label = "async")]
    async fn task(stream: &mock::Stream) {
        std::future::ready(()).await;
        inner();
    }
    #[gpu_timed]
    fn inner() {}

    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    for _ in 0..200 {
        outer(&stream);
        let polled = pin!(task(&stream)).poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_ready());
    }
    let report = gpu_timed::report();
    assert_eq!(paths(&report).len(), 4);
    for outer in ["outer [sync]", "outer [async]"] {
        assert!(row(&report, outer).timed < 50);
        let inner = row(&report, &format!("{outer}/inner"));
        assert_eq!(
            (inner.timed, inner.stream_source),
            (200, StreamSource::Current)
        );
    }
}

#[test]
fn a_call_on_several_devices_is_timed_on_all_or_on_none() {
    #[gpu_timed(sample = 5, streams = all)]
    fn reduce(all: &[mock::Stream]) {}

    let _registry = exclusive();
    let clock = mock::Clock::new();
    let all = [clock.stream(0), clock.stream(1)];
    (0..500).for_each(|_| reduce(&all));
    let report = gpu_timed::report();
    let [first, second] = rows(&report, "reduce")[..] else {
        panic!("{:?}", report.rows);
    };
    assert_eq!((first.calls, second.calls), (500, 500));
    assert!(first.timed == second.timed && first.timed < 250);
}
