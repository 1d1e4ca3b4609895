//! `Op` orders real data across two queues. The producer is held back until the consumer has had
//! its chance to run, so the outcome does not depend on timing.

use std::thread;
use std::time::Duration;

use gpu_timed::{Event, Op};
use opencl3::command_queue::CommandQueue;

use crate::common::row;
use crate::rig::{Rig, read};

tests! {
    a_consumer_after_its_producer_sees_the_data: concurrent rusticl;
    the_result_is_wrong_with_the_wait_taken_out: two_devices;
    an_outside_queue_can_wait_for_an_op: concurrent rusticl;
    ops_keep_their_order_while_timing_is_off: concurrent rusticl;
    the_wait_for_a_producer_is_not_the_consumers_time: two_devices;
    ops_do_not_wait_for_a_stalled_queue: all;
}

const RIGHT: u32 = 42;
/// What the consumer computes from a cell that the producer has not written yet.
const TOO_EARLY: u32 = 1;

/// Produces 41 on the first queue, then lets `consume` queue "add one" on the second.
fn pipeline(
    rig: &Rig,
    produce: impl FnOnce(&Op, &dyn Fn()),
    consume: impl FnOnce(&Op, &CommandQueue, &dyn Fn()),
) -> u32 {
    let [first, second] = rig.queues();
    let [input, data, result] = [40, 0, 0].map(|value| rig.cell(value));

    // Nothing below may block the host, or the gate would never open.
    let gate = rig.gate(&first);
    let producer = Op::new("produce", [&first]);
    produce(&producer, &|| rig.increment(&first, &input, &data));
    consume(&producer, &second, &|| {
        rig.increment(&second, &data, &result)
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

fn a_consumer_after_its_producer_sees_the_data(rig: &Rig) {
    assert_eq!(pipeline(rig, with_events, after), RIGHT);
}

fn the_result_is_wrong_with_the_wait_taken_out(rig: &Rig) {
    let result = pipeline(rig, with_events, |_, queue, launch| {
        Op::new("consume", [queue]).run(launch).unwrap();
        queue.finish().unwrap();
    });
    assert_eq!(result, TOO_EARLY);
}

fn an_outside_queue_can_wait_for_an_op(rig: &Rig) {
    let result = pipeline(rig, with_events, |producer, queue, launch| {
        producer.make_wait(queue).unwrap();
        launch();
    });
    assert_eq!(result, RIGHT);
}

fn ops_keep_their_order_while_timing_is_off(rig: &Rig) {
    let switched_off = |producer: &Op, launch: &dyn Fn()| {
        gpu_timed::set_enabled(false);
        producer.run_on(0, launch).unwrap();
    };
    assert_eq!(pipeline(rig, switched_off, after), RIGHT);
}

fn the_wait_for_a_producer_is_not_the_consumers_time(rig: &Rig) {
    let [first, second] = rig.queues();
    let produce = Op::new("produce", [&first]);
    let consume = Op::new("consume", [&second]).after(&produce).transfer();
    produce.run(|| rig.work(&first, 200)).unwrap();
    consume.run(|| rig.work(&second, 1)).unwrap();

    let report = gpu_timed::report();
    let rows = [row(&report, "produce"), row(&report, "consume")];
    assert_eq!(
        rows.map(|row| (row.device, row.transfer)),
        [(Some(0), false), (Some(1), true)]
    );
    let [produced, consumed] = rows.map(|row| row.time.as_ref().unwrap().total_ns);
    assert!(consumed < produced / 2, "{consumed} ns after {produced} ns");
}

fn ops_do_not_wait_for_a_stalled_queue(rig: &Rig) {
    let [first, second] = rig.queues();
    let [input, data, result] = [40, 0, 0].map(|value| rig.cell(value));
    let gate = rig.gate(&first);
    let producer = Op::new("produce", [&first]);
    with_events(&producer, &|| rig.increment(&first, &input, &data));
    after(&producer, &second, &|| {
        rig.increment(&second, &data, &result)
    });
    drop(gate);
    assert_eq!(read(&second, &result), RIGHT);
}
