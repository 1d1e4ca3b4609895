//! The attribute and `opencl::track` on real queues.

use std::time::Duration;

use gpu_timed::report::{Backend, Reason, StreamSource};
use gpu_timed::{Stream, gpu_timed, opencl};
use opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE as OUT_OF_ORDER, CL_QUEUE_PROFILING_ENABLE as PROFILING,
    CommandQueue,
};
use opencl3::event::Event;

use crate::common::{note, row, rows, time, untimed};
use crate::pocl::{Pocl, own_time};

#[gpu_timed]
fn launch(pocl: &Pocl, queue: &CommandQueue, milliseconds: u32) -> Event {
    pocl.work(queue, milliseconds)
}

fn total_ns(commands: &[Event]) -> u64 {
    commands.iter().map(own_time).sum::<Duration>().as_nanos() as u64
}

#[test]
#[ignore = "needs PoCL"]
fn kernels_of_ten_milliseconds_are_timed_within_three_percent() {
    #[gpu_timed(label = call)]
    fn numbered(pocl: &Pocl, queue: &CommandQueue, call: usize, milliseconds: u32) -> Event {
        pocl.work(queue, milliseconds)
    }

    let pocl = Pocl::new();
    let [queue, _] = pocl.queues();
    let fastest_ten = (0..5)
        .map(|_| own_time(&pocl.work(&queue, 10)))
        .min()
        .unwrap();
    let length = (0.11 / fastest_ten.as_secs_f64()).ceil() as u32;
    let kernels: Vec<_> = (0..21)
        .map(|call| numbered(&pocl, &queue, call, length))
        .collect();
    let report = gpu_timed::report();

    let mut ratios = Vec::new();
    for (call, kernel) in kernels.iter().enumerate() {
        let reported = time(&report, &format!("numbered [{call}]")).total_ns;
        ratios.push(reported as f64 / own_time(kernel).as_nanos() as f64);
    }
    ratios.sort_by(f64::total_cmp);
    println!("reported / own time: {ratios:.4?}");
    // The device is the CPU: on a busy machine some calls really do wait between marker and kernel.
    assert!(
        ratios[0] >= 1.0 && ratios[ratios.len() / 2] <= 1.03,
        "{ratios:?}"
    );
}

#[test]
#[ignore = "needs PoCL"]
fn calls_and_snapshots_do_not_wait_for_a_stalled_queue() {
    let pocl = Pocl::new();
    let [queue, _] = pocl.queues();
    let gate = pocl.gate(&queue);
    for _ in 0..200 {
        launch(&pocl, &queue, 0);
    }
    let stalled = gpu_timed::snapshot();
    assert_eq!(untimed(row(&stalled, "launch"), Reason::Pending), 200);
    assert!(row(&stalled, "launch").time.is_none());

    drop(gate);
    let report = gpu_timed::report();
    let row = row(&report, "launch");
    assert_eq!((row.calls, row.timed), (200, 200));
    assert_eq!(
        (row.backend, row.stream_source),
        (Backend::OpenCl, StreamSource::Argument)
    );
}

#[test]
#[ignore = "needs PoCL"]
fn callees_inherit_a_raw_queue_that_the_program_then_drops() {
    #[gpu_timed]
    fn callee(body: impl FnOnce() -> Event) -> Event {
        body()
    }

    let pocl = Pocl::new();
    let [queue, _] = pocl.queues();
    let kernel = {
        // SAFETY: the queue is alive.
        let stream = unsafe { Stream::from_opencl(queue.get()) };
        let _caller = gpu_timed::scope!("caller", stream = &stream);
        callee(|| pocl.work(&queue, 5))
    };
    drop(queue);
    let report = gpu_timed::report();
    let (caller, callee) = (time(&report, "caller"), time(&report, "caller/callee"));
    assert!(caller.total_ns >= callee.total_ns && callee.total_ns >= total_ns(&[kernel]));
    assert_eq!(caller.self_ns, caller.total_ns - callee.total_ns);
}

#[test]
#[ignore = "needs PoCL"]
fn queues_that_cannot_be_timed_get_a_remedy_and_no_number() {
    for (properties, remedy) in [
        (0, "CL_QUEUE_PROFILING_ENABLE"),
        (PROFILING | OUT_OF_ORDER, "opencl::track"),
    ] {
        let pocl = Pocl::new();
        let queue = pocl.queue(0, properties);
        for _ in 0..3 {
            launch(&pocl, &queue, 1).wait().unwrap();
        }
        let report = gpu_timed::report();
        let row = row(&report, "launch");
        assert_eq!((row.calls, untimed(row, Reason::Unsupported)), (3, 3));
        assert!(row.time.is_none());
        let note = note(&report, "unsupported");
        assert!(note.contains(remedy), "{note}");
    }
}

#[test]
#[ignore = "needs PoCL"]
fn tracked_commands_give_their_own_times_in_or_out_of_order() {
    for properties in [PROFILING, PROFILING | OUT_OF_ORDER] {
        let pocl = Pocl::new();
        let queue = pocl.queue(0, properties);
        let gate = pocl.gate(&queue);
        // Out of order, the short ones finish before the first.
        let kernels = [30, 1, 2, 1].map(|milliseconds| pocl.work(&queue, milliseconds));
        for kernel in &kernels {
            opencl::track("kernel", kernel);
        }
        assert_eq!(
            untimed(row(&gpu_timed::snapshot(), "kernel"), Reason::Pending),
            4
        );

        drop(gate);
        let report = gpu_timed::report();
        assert_eq!(row(&report, "kernel").timed, 4);
        assert_eq!(time(&report, "kernel").total_ns, total_ns(&kernels));
    }
}

#[test]
#[ignore = "needs PoCL"]
fn a_stalled_tracked_command_does_not_count_as_done_because_a_later_one_is() {
    let pocl = Pocl::new();
    let queue = pocl.queue(0, PROFILING | OUT_OF_ORDER);
    let (gate, stalled) = pocl.gated_marker(&queue);
    opencl::track("stalled", &stalled);
    let quick = pocl.work(&queue, 1);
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

#[test]
#[ignore = "needs PoCL"]
fn tracking_a_command_without_profiling_gives_no_number() {
    let pocl = Pocl::new();
    let queue = pocl.queue(0, 0);
    opencl::track("kernel", &pocl.work(&queue, 1));
    let report = gpu_timed::report();
    assert_eq!(untimed(row(&report, "kernel"), Reason::Unsupported), 1);
    assert!(note(&report, "unsupported").contains("CL_QUEUE_PROFILING_ENABLE"));
}

#[test]
#[ignore = "needs PoCL"]
fn a_call_on_two_devices_has_a_row_for_each() {
    #[gpu_timed(streams = queues)]
    fn both(pocl: &Pocl, queues: &[CommandQueue; 2]) -> [Event; 2] {
        [pocl.work(&queues[0], 2), pocl.work(&queues[1], 100)]
    }

    let pocl = Pocl::new();
    let kernels = both(&pocl, &pocl.queues());
    let report = gpu_timed::report();
    let mut rows = rows(&report, "both");
    rows.sort_by_key(|row| row.device);
    let devices: Vec<_> = rows.iter().map(|row| (row.device, row.timed)).collect();
    assert_eq!(devices, [(Some(0), 1), (Some(1), 1)]);
    let totals = [0, 1].map(|device| rows[device].time.as_ref().unwrap().total_ns);
    assert!(totals[0] >= total_ns(&kernels[..1]) && totals[1] >= total_ns(&kernels[1..]));
    assert!(totals[0] < totals[1], "{totals:?}");
}
