//! The exit report, which calls the runtime after the exiting thread's thread-locals are gone.

use gpu_timed::{Report, opencl, scope};

use crate::common::row;
use crate::rig::Rig;

tests! {
    work_that_was_waited_for => all_is_timed: with_times;
    work_that_was_left_on_the_queue => all_is_timed: with_times;
}

fn work_that_was_waited_for(rig: &Rig) {
    launch(rig).finish().unwrap();
}

fn work_that_was_left_on_the_queue(rig: &Rig) {
    launch(rig);
}

fn launch(rig: &Rig) -> opencl3::command_queue::CommandQueue {
    let [queue, _] = rig.queues();
    for _ in 0..3 {
        let _call = scope!("call", stream = &queue);
        opencl::track("kernel", &rig.work(&queue, 5));
    }
    queue
}

fn all_is_timed(report: &Report) {
    assert_eq!(row(report, "call").timed, 3);
    assert_eq!(row(report, "call/kernel").timed, 3);
}
