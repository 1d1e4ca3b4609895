//! `Op` on the mock.

use gpu_timed::report::Backend;
use gpu_timed::{ErrorKind, Event, Op, Stream, mock, report, scope};

use crate::common::*;
use crate::events::refused;
use crate::stream;

fn finishes_at(clock: &mock::Clock, stream: &mock::Stream) -> u128 {
    Event::record(stream).unwrap().wait().unwrap();
    clock.now().as_micros()
}

#[test]
fn an_op_starts_after_the_slowest_stream_of_all_its_inputs() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let [a, b, c, d] = [0, 1, 2, 3].map(|device| clock.stream(device));
    let (left, right) = (Op::new("left", [&a, &b]), Op::new("right", [&c]));
    let sum = Op::new("sum", [&d]).after(&left).after(&right).transfer();
    assert_eq!(sum.to_string(), "sum(left, right)");

    left.run(|| (a.launch(micros(10)), b.launch(micros(50))))
        .unwrap();
    right.run(|| c.launch(micros(20))).unwrap();
    assert_eq!(
        sum.run(|| (d.launch(micros(5)), "result").1).unwrap(),
        "result"
    );
    assert!(clock.now().is_zero());
    assert_eq!(finishes_at(&clock, &d), 55);

    let report = report();
    assert_eq!(rows(&report, "left").len(), 2);
    assert_eq!(
        (time(&report, "sum").total_ns, row(&report, "sum").transfer),
        (5000, true)
    );
}

#[test]
fn a_run_without_events_can_still_be_waited_for() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let (own, outside) = (clock.stream(0), clock.stream(1));
    let op = Op::new("op", [&own]);
    op.run(|| own.launch(micros(10))).unwrap();
    op.run_without_events(|| (scope!("kernel"), own.launch(micros(30))).1)
        .unwrap();
    op.clone().make_wait(&outside).unwrap();
    assert_eq!(finishes_at(&clock, &outside), 40);

    let report = report();
    let backends: Vec<_> = rows(&report, "op").iter().map(|row| row.backend).collect();
    assert_eq!(
        (backends, time(&report, "op/kernel").total_ns),
        (vec![Backend::Mock, Backend::Host], 30_000)
    );
}

#[test]
fn a_run_on_one_stream_is_waited_for_on_that_stream_alone() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let [slow, quick, outside] = [0, 1, 2].map(|device| clock.stream(device));
    let op = Op::new("op", [&slow, &quick]);
    op.run(|| slow.launch(micros(900))).unwrap();
    op.run_on(1, || quick.launch(micros(6))).unwrap();
    op.make_wait(&outside).unwrap();
    assert_eq!(finishes_at(&clock, &outside), 6);
}

#[test]
fn work_that_cannot_be_ordered_is_not_run() {
    let (_registry, stream) = (exclusive(), stream());
    let never = || unreachable!("the work ran");
    let input = Op::new("input", [&stream]);
    let (op, on_host) = (
        Op::new("op", [&stream]).after(&input),
        Op::new("host", [Stream::host()]).after(&input),
    );
    refused::<()>(
        op.run(never),
        ErrorKind::Usage,
        "op \"input\": it has not run",
    );
    input.run(|| ()).unwrap();
    refused::<()>(op.run_on(1, never), ErrorKind::Usage, "no stream 1");
    refused::<()>(on_host.run(never), ErrorKind::Mismatch, "mock and host");
    assert_eq!(paths(&report()), ["input"]);
}

#[test]
fn a_long_chain_of_ops_drops_without_recursion() {
    let chain = (0..200_000).fold(Op::new("first", [Stream::host()]), |last, _| {
        Op::new("next", last.streams()).after(&last)
    });
    assert_eq!(chain.to_string(), "next(next)");
}
