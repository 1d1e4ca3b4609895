//! `Event` on real queues: recorded, and adopted from a command.

use gpu_timed::{Error, ErrorKind, Event, EventFlags, Stream, Timer};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE};
use opencl3::event::CL_COMPLETE;

use crate::rig::{Rig, assert_refused, own_time};

tests! {
    not_yet_is_not_an_error: concurrent;
    a_timer_gives_the_work_between_its_ends: with_times;
    an_adopted_event_has_the_commands_four_times: with_times;
    an_adopted_event_is_the_end_of_its_command: with_times;
    only_a_fill_of_ours_is_left_out_of_the_time: fakes;
    commands_on_devices_that_cannot_be_told_apart_are_not_compared: fake_amd;
    an_adopted_event_is_retained_and_released: pocl fakes;
    an_adopted_event_outlives_its_queue: with_times;
    an_event_without_profiling_can_be_waited_for_but_not_timed: concurrent rusticl;
    markers_on_an_out_of_order_queue_give_no_time: with_times;
    an_event_on_an_out_of_order_queue_follows_all_the_work: concurrent;
    events_that_do_not_belong_together_name_the_cause: two_devices;
}

fn not_yet_is_not_an_error(rig: &Rig) {
    let [queue, _] = rig.queues();
    let gate = rig.gate(&queue);
    let start = Event::record(&queue).unwrap();
    let kernel = rig.work(&queue, 5);
    let end = Event::record(&queue).unwrap();
    assert!(!end.is_complete().unwrap());

    drop(gate);
    assert!(start.elapsed_to(&end).unwrap() >= own_time(&kernel));
    assert!(end.is_complete().unwrap());
}

fn an_adopted_event_has_the_commands_four_times(rig: &Rig) {
    let [queue, _] = rig.queues();
    let command = rig.work(&queue, 5);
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

fn an_adopted_event_is_retained_and_released(rig: &Rig) {
    let [queue, _] = rig.queues();
    // While the command is held back, the runtime's own references to it stay as they are.
    let gate = rig.gate(&queue);
    let command = rig.work(&queue, 1);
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

fn an_event_without_profiling_can_be_waited_for_but_not_timed(rig: &Rig) {
    let queue = rig.queue(0, 0);
    let adopted = Event::from_opencl(&rig.work(&queue, 1)).unwrap();
    let recorded = Event::record_with(&queue, EventFlags::new().no_timing()).unwrap();
    recorded.wait().unwrap();
    assert!(adopted.is_complete().unwrap());

    let remedy = "CL_QUEUE_PROFILING_ENABLE";
    assert_refused(adopted.command_times(), ErrorKind::Unsupported, remedy);
    let elapsed = Event::record(&queue).and_then(|start| start.elapsed_to(&Event::record(&queue)?));
    assert_refused(elapsed, ErrorKind::Unsupported, remedy);
}

fn markers_on_an_out_of_order_queue_give_no_time(rig: &Rig) {
    let queue = rig.queue(
        0,
        CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    );
    let elapsed = Event::record(&queue).and_then(|start| start.elapsed_to(&Event::record(&queue)?));
    assert_refused(elapsed, ErrorKind::Unsupported, "order");
}

fn events_that_do_not_belong_together_name_the_cause(rig: &Rig) {
    let [queue, other_device] = rig.queues();
    let foreign_queue = rig.foreign_queue();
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

fn a_timer_gives_the_work_between_its_ends(rig: &Rig) {
    let [queue, _] = rig.queues();
    let mut timer = Timer::new(&queue);
    for _ in 0..2 {
        rig.work(&queue, 5);
        timer.start().unwrap();
        let kernel = rig.work(&queue, 10);
        timer.stop().unwrap();
        let (measured, own) = (timer.elapsed().unwrap(), own_time(&kernel));
        assert!(measured >= own, "{measured:?} for {own:?}");
    }
}

fn an_adopted_event_is_the_end_of_its_command(rig: &Rig) {
    let [queue, _] = rig.queues();
    let [first, second] = [2, 5].map(|milliseconds| rig.work(&queue, milliseconds));
    let [start, end] = [&first, &second].map(|command| Event::from_opencl(command).unwrap());
    let between = start.elapsed_to(&end).unwrap();
    let [from, to] = [&first, &second].map(|command| command.profiling_command_end().unwrap());
    assert_eq!(between.as_nanos(), u128::from(to - from));
    assert!(start.elapsed_to(&Event::record(&queue).unwrap()).unwrap() >= between);
    assert_refused(end.elapsed_to(&start), ErrorKind::Usage, "before");
}

fn an_adopted_event_outlives_its_queue(rig: &Rig) {
    let [queue, _] = rig.queues();
    let command = rig.work(&queue, 2);
    queue.finish().unwrap();
    drop(queue);
    let event = Event::from_opencl(&command).unwrap();
    assert!(event.is_complete().unwrap());
    let times = event.command_times().unwrap();
    assert_eq!(times.end_ns, command.profiling_command_end().unwrap());
}

fn an_event_on_an_out_of_order_queue_follows_all_the_work(rig: &Rig) {
    let properties = CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    let queue = rig.queue(0, properties);
    let kernel = rig.work(&queue, 50);
    Event::record(&queue).unwrap().wait().unwrap();
    assert_eq!(kernel.command_execution_status().unwrap().0, CL_COMPLETE);
}

fn only_a_fill_of_ours_is_left_out_of_the_time(rig: &Rig) {
    let [queue, _] = rig.queues();
    let gate = rig.gate(&queue);
    let start = Event::record(&queue).unwrap();
    let kernel = rig.work(&queue, 3);
    let end = Event::record(&queue).unwrap();
    // SAFETY: a cell holds one value, and the wait list is empty.
    let fill = unsafe { queue.enqueue_fill_buffer(&mut rig.cell(0), &[1], 0, 4, &[]) }.unwrap();
    let filled = Event::from_opencl(&fill).unwrap();
    drop(gate);
    assert_eq!(start.elapsed_to(&end).unwrap(), own_time(&kernel));
    assert_eq!(end.elapsed_to(&filled).unwrap(), own_time(&fill));
}

fn commands_on_devices_that_cannot_be_told_apart_are_not_compared(rig: &Rig) {
    let queues = rig.queues();
    let [first, second] =
        (queues.each_ref()).map(|queue| Event::from_opencl(&rig.work(queue, 1)).unwrap());
    assert_refused(first.elapsed_to(&second), ErrorKind::Unsupported, "devices");
}
