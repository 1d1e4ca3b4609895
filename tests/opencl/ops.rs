//! `Op` orders real data across two devices. The producer is held back until the consumer has had
//! its chance to run, so the outcome does not depend on timing.

use std::thread;
use std::time::Duration;

use gpu_timed::{Event, Op};
use opencl3::command_queue::CommandQueue;

use crate::common::row;
use crate::pocl::{Pocl, read};

const RIGHT: u32 = 42;
/// What the consumer computes from a cell that the producer has not written yet.
const TOO_EARLY: u32 = 1;

/// Produces 41 on the first device, then lets `consume` queue "add one" on the second.
fn pipeline(
    produce: impl FnOnce(&Op, &dyn Fn()),
    consume: impl FnOnce(&Op, &CommandQueue, &dyn Fn()),
) -> u32 {
    let pocl = Pocl::new();
    let [first, second] = pocl.queues();
    let [input, data, result] = [40, 0, 0].map(|value| pocl.cell(value));

    // Nothing below may block the host, or the gate would never open.
    let gate = pocl.gate(&first);
    let producer = Op::new("produce", [&first]);
    produce(&producer, &|| pocl.increment(&first, &input, &data));
    consume(&producer, &second, &|| {
        pocl.increment(&second, &data, &result)
    });

    let consumed = Event::record(&second).unwrap();
    for _ in 0..50 {
        if !consumed.is_complete().unwrap() {
            thread::sleep(Duration::from_millis(10));
        }
    }
    drop(gate);
    first.finish().unwrap();
    read(&second, &result)
}

fn with_events(producer: &Op, launch: &dyn Fn()) {
    producer.run(launch).unwrap();
}

fn after(producer: &Op, queue: &CommandQueue, launch: &dyn Fn()) {
    Op::new("consume", [queue])
        .after(producer)
        .run(launch)
        .unwrap();
}

#[test]
#[ignore = "needs PoCL"]
fn a_consumer_after_its_producer_sees_the_data() {
    assert_eq!(pipeline(with_events, after), RIGHT);
}

#[test]
#[ignore = "needs PoCL"]
fn the_result_is_wrong_with_the_wait_taken_out() {
    let result = pipeline(with_events, |_, queue, launch| {
        Op::new("consume", [queue]).run(launch).unwrap();
        queue.finish().unwrap();
    });
    assert_eq!(result, TOO_EARLY);
}

#[test]
#[ignore = "needs PoCL"]
fn an_outside_queue_can_wait_for_an_op() {
    let result = pipeline(with_events, |producer, queue, launch| {
        producer.make_wait(queue).unwrap();
        launch();
    });
    assert_eq!(result, RIGHT);
}

#[test]
#[ignore = "needs PoCL"]
fn ops_keep_their_order_while_timing_is_off() {
    let switched_off = |producer: &Op, launch: &dyn Fn()| {
        gpu_timed::set_enabled(false);
        producer.run_on(0, launch).unwrap();
    };
    assert_eq!(pipeline(switched_off, after), RIGHT);
}

#[test]
#[ignore = "needs PoCL"]
fn the_wait_for_a_producer_is_not_the_consumers_time() {
    let pocl = Pocl::new();
    let [first, second] = pocl.queues();
    let produce = Op::new("produce", [&first]);
    let consume = Op::new("consume", [&second]).after(&produce).transfer();
    produce.run(|| pocl.work(&first, 200)).unwrap();
    consume.run(|| pocl.work(&second, 1)).unwrap();

    let report = gpu_timed::report();
    let rows = [row(&report, "produce"), row(&report, "consume")];
    assert_eq!(
        rows.map(|row| (row.device, row.transfer)),
        [(Some(0), false), (Some(1), true)]
    );
    let [produced, consumed] = rows.map(|row| row.time.as_ref().unwrap().total_ns);
    assert!(consumed < produced / 2, "{consumed} ns after {produced} ns");
}
