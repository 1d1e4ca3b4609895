//! `opencl::track`, which times a command by its own event.

use std::sync::{Arc, Mutex};

use gpu_timed::report::Reason;
use gpu_timed::{AsStream, opencl};
use opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE as OUT_OF_ORDER, CL_QUEUE_PROFILING_ENABLE as PROFILING,
};
use opencl3::event::Event;

use crate::common::{note, row, rows, time, untimed};
use crate::rig::{Rig, Runtime, total_ns};

tests! {
    a_tracked_command_is_a_kernel_of_the_call_that_it_is_in: with_times;
    tracked_commands_give_their_own_times_in_or_out_of_order: with_times;
    a_stalled_tracked_command_does_not_count_as_done_because_a_later_one_is: concurrent;
    // Oclgrind times its commands anyway.
    tracking_a_command_without_profiling_gives_no_number: concurrent;
    a_command_is_timed_after_its_queue_was_dropped: with_times;
    a_report_submits_a_command_whose_queue_it_can_reach: with_times;
    commands_of_two_devices_have_a_row_each: two_devices;
    an_event_alone_tells_its_platform: pocl_among_others;
    anything_that_dereferences_to_an_event_is_accepted: fake_intel_gpu;
}

fn tracked_commands_give_their_own_times_in_or_out_of_order(rig: &Rig) {
    for properties in [PROFILING, PROFILING | OUT_OF_ORDER] {
        gpu_timed::reset();
        let queue = rig.queue(0, properties);
        let gate = rig.gate(&queue);
        // Out of order, the short ones finish before the first.
        let kernels = [30, 1, 2, 1].map(|milliseconds| rig.work(&queue, milliseconds));
        for kernel in &kernels {
            opencl::track("kernel", kernel);
        }
        assert_eq!(
            untimed(row(&gpu_timed::snapshot(), "kernel"), Reason::Pending),
            4
        );

        drop(gate);
        queue.flush().unwrap();
        let report = gpu_timed::report();
        assert_eq!(row(&report, "kernel").timed, 4);
        assert_eq!(time(&report, "kernel").total_ns, total_ns(&kernels));
    }
}

fn a_stalled_tracked_command_does_not_count_as_done_because_a_later_one_is(rig: &Rig) {
    let queue = rig.queue(0, PROFILING | OUT_OF_ORDER);
    let (gate, stalled) = rig.gated_marker(&queue);
    opencl::track("stalled", &stalled);
    let quick = rig.work(&queue, 1);
    opencl::track("quick", &quick);
    quick.wait().unwrap();
    assert_eq!(
        untimed(row(&gpu_timed::snapshot(), "stalled"), Reason::Pending),
        1
    );

    drop((gate, stalled, quick));
    let report = gpu_timed::report();
    assert_eq!(
        [row(&report, "stalled").timed, row(&report, "quick").timed],
        [1, 1]
    );
}

fn tracking_a_command_without_profiling_gives_no_number(rig: &Rig) {
    let queue = rig.queue(0, 0);
    opencl::track("kernel", &rig.work(&queue, 1));
    queue.flush().unwrap();
    let report = gpu_timed::report();
    assert_eq!(untimed(row(&report, "kernel"), Reason::Unsupported), 1);
    assert!(note(&report, "unsupported").contains("CL_QUEUE_PROFILING_ENABLE"));
}

fn a_command_is_timed_after_its_queue_was_dropped(rig: &Rig) {
    let [queue, _] = rig.queues();
    let kernels = [2, 20].map(|milliseconds| rig.work(&queue, milliseconds));
    kernels[0].wait().unwrap();
    drop(queue);
    for kernel in &kernels {
        opencl::track("kernel", kernel);
    }
    let report = gpu_timed::report();
    assert_eq!(time(&report, "kernel").total_ns, total_ns(&kernels));
    // Only the queue knows which of several devices it was for, and only PoCL's events keep it.
    let device = (rig.runtime != Runtime::FakeAmd).then_some(0);
    assert_eq!(row(&report, "kernel").device, device);
}

fn a_report_submits_a_command_whose_queue_it_can_reach(rig: &Rig) {
    let [queue, _] = rig.queues();
    let _stream = rig.runtime.is_fake().then(|| queue.as_stream());
    let kernel = rig.work(&queue, 2);
    opencl::track("kernel", &kernel);
    let report = gpu_timed::report();
    assert_eq!(time(&report, "kernel").total_ns, total_ns(&[kernel]));
}

fn commands_of_two_devices_have_a_row_each(rig: &Rig) {
    let queues = rig.queues();
    let _streams = rig
        .runtime
        .is_fake()
        .then(|| queues.each_ref().map(AsStream::as_stream));
    for queue in &queues {
        opencl::track("kernel", &rig.work(queue, 1));
    }
    let report = gpu_timed::report();
    let rows = rows(&report, "kernel").into_iter();
    let mut devices = Vec::from_iter(rows.map(|row| (row.device, row.timed)));
    devices.sort();
    assert_eq!(devices, [(Some(0), 1), (Some(1), 1)]);
}

fn anything_that_dereferences_to_an_event_is_accepted(rig: &Rig) {
    let [queue, _] = rig.queues();
    let work = || rig.work(&queue, 0);
    let as_pointer: fn(&str, &Event) = opencl::track;
    as_pointer("kernel", &work());
    opencl::track("kernel", &Arc::new(Box::new(work())));
    opencl::track("kernel", &Mutex::new(work()).lock().unwrap());
    assert!(
        [work()]
            .iter()
            .map(gpu_timed::Event::from_opencl)
            .all(|event| event.is_ok())
    );
    queue.finish().unwrap();
    assert_eq!(row(&gpu_timed::report(), "kernel").timed, 3);
}

fn an_event_alone_tells_its_platform(rig: &Rig) {
    assert!(opencl3::platform::get_platforms().unwrap().len() > 1);
    let [queue, _] = rig.queues();
    opencl::track("kernel", &rig.work(&queue, 1));
    let report = gpu_timed::report();
    let row = row(&report, "kernel");
    assert!(row.timed == 1 && row.device.is_some(), "{row:?}");
}

fn a_tracked_command_is_a_kernel_of_the_call_that_it_is_in(rig: &Rig) {
    gpu_timed::Config::new().kernels(true).apply();
    let queue = rig.queue(0, PROFILING);
    let commands = [2, 1, 1].map(|milliseconds| rig.work(&queue, milliseconds));
    {
        let _step = gpu_timed::scope!("step", host);
        opencl::track("embed", &commands[0]);
        for command in &commands[1..] {
            let _layer = gpu_timed::scope!("layer", host);
            opencl::track("matmul", command);
        }
    }
    queue.finish().unwrap();
    let report = gpu_timed::report();
    let (step, layer) = (row(&report, "step"), row(&report, "step/layer"));
    assert_eq!(step.kernel_ns, Some(total_ns(&commands)));
    let [kernel] = &layer.kernels[..] else {
        panic!("{layer:?}")
    };
    assert_eq!(
        (&*kernel.name, kernel.calls, kernel.total_ns),
        ("matmul", 2, total_ns(&commands[1..]))
    );
    assert!(rig.runtime.is_fake() || kernel.kind == gpu_timed::report::KernelKind::Kernel);
    assert!(
        report
            .notes
            .iter()
            .all(|note| !note.kind.starts_with("kernels")),
        "{:?}",
        report.notes
    );
}
