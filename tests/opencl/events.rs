//! `Event` on real queues: recorded, and adopted from a command.

use gpu_timed::{Error, ErrorKind, Event, EventFlags, Stream};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE};

use crate::pocl::{Pocl, own_time};

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it was not refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
#[ignore = "needs PoCL"]
fn not_yet_is_not_an_error() {
    let pocl = Pocl::new();
    let [queue, _] = pocl.queues();
    let gate = pocl.gate(&queue);
    let start = Event::record(&queue).unwrap();
    let kernel = pocl.work(&queue, 5);
    let end = Event::record(&queue).unwrap();
    assert!(!end.is_complete().unwrap());

    drop(gate);
    assert!(start.elapsed_to(&end).unwrap() >= own_time(&kernel));
    assert!(end.is_complete().unwrap());
}

#[test]
#[ignore = "needs PoCL"]
fn an_adopted_event_has_the_commands_four_times() {
    let pocl = Pocl::new();
    let [queue, _] = pocl.queues();
    let command = pocl.work(&queue, 5);
    let event = Event::from_opencl(&command).unwrap();
    assert_eq!(event.raw(), command.get());

    let times = event.command_times().unwrap();
    let own = [
        command.profiling_command_queued(),
        command.profiling_command_submit(),
        command.profiling_command_start(),
        command.profiling_command_end(),
    ];
    let times = [
        times.queued_ns,
        times.submit_ns,
        times.start_ns,
        times.end_ns,
    ];
    assert_eq!(times, own.map(Result::unwrap));
    assert!(times.is_sorted() && times[2] < times[3]);
}

#[test]
#[ignore = "needs PoCL"]
fn an_adopted_event_is_retained_and_released() {
    let pocl = Pocl::new();
    let [queue, _] = pocl.queues();
    // While the command is held back, PoCL's own references to it stay as they are.
    let gate = pocl.gate(&queue);
    let command = pocl.work(&queue, 1);
    let before = command.reference_count().unwrap();
    let event = Event::from_opencl(&command).unwrap();
    assert_eq!(command.reference_count().unwrap(), before + 1);
    drop(event);
    assert_eq!(command.reference_count().unwrap(), before);

    let event = Event::from_opencl(&command).unwrap();
    drop((command, gate, queue));
    let times = event.command_times().unwrap();
    assert!(times.start_ns < times.end_ns);
}

#[test]
#[ignore = "needs PoCL"]
fn an_event_without_profiling_can_be_waited_for_but_not_timed() {
    let pocl = Pocl::new();
    let queue = pocl.queue(0, 0);
    let adopted = Event::from_opencl(&pocl.work(&queue, 1)).unwrap();
    let recorded = Event::record_with(&queue, EventFlags::new().no_timing()).unwrap();
    recorded.wait().unwrap();
    assert!(adopted.is_complete().unwrap());

    let remedy = "CL_QUEUE_PROFILING_ENABLE";
    assert_refused(adopted.command_times(), ErrorKind::Unsupported, remedy);
    let elapsed = Event::record(&queue).and_then(|start| start.elapsed_to(&Event::record(&queue)?));
    assert_refused(elapsed, ErrorKind::Unsupported, remedy);
}

#[test]
#[ignore = "needs PoCL"]
fn markers_on_an_out_of_order_queue_give_no_time() {
    let pocl = Pocl::new();
    let queue = pocl.queue(
        0,
        CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    );
    let elapsed = Event::record(&queue).and_then(|start| start.elapsed_to(&Event::record(&queue)?));
    assert_refused(elapsed, ErrorKind::Unsupported, "order");
}

#[test]
#[ignore = "needs PoCL"]
fn events_that_do_not_belong_together_name_the_cause() {
    let pocl = Pocl::new();
    let [queue, other_device] = pocl.queues();
    let foreign_queue = pocl.foreign_queue();
    let event = Event::record(&queue).unwrap();
    let to = |later: Result<Event, Error>| event.elapsed_to(&later.unwrap());

    assert_refused(
        to(Event::record(&foreign_queue)),
        ErrorKind::Mismatch,
        "context",
    );
    assert_refused(
        to(Event::record(&Stream::host())),
        ErrorKind::Mismatch,
        "host",
    );
    // Each OpenCL device has a clock of its own.
    assert_refused(
        to(Event::record(&other_device)),
        ErrorKind::Mismatch,
        "device",
    );
    let untimed = Event::record_with(&queue, EventFlags::new().no_timing());
    assert_refused(to(untimed), ErrorKind::Usage, "timing");

    assert_refused(
        event.make_wait(&foreign_queue),
        ErrorKind::Mismatch,
        "context",
    );
    let mock = gpu_timed::mock::Clock::new().stream(0);
    assert_refused(event.make_wait(&mock), ErrorKind::Mismatch, "mock");
}
