//! The attribute on queues.

use std::time::{Duration, Instant};

use gpu_timed::report::{Backend, Reason, StreamSource};
use gpu_timed::{Stream, gpu_timed};
use opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE as OUT_OF_ORDER, CL_QUEUE_PROFILING_ENABLE as PROFILING,
    CommandQueue,
};
use opencl3::event::Event;

use crate::common::{note, row, rows, time, untimed};
use crate::rig::{Rig, Runtime, own_time, total_ns};
use crate::runtimes::count;

tests! {
    kernels_of_ten_milliseconds_are_timed_within_three_percent: with_times;
    neighbours_each_get_their_own_time_and_none_of_the_marks: fakes;
    host_work_after_a_call_that_waited_is_not_its_time: with_times;
    calls_and_snapshots_do_not_wait_for_a_stalled_queue: with_times;
    a_call_that_waits_is_host_bound_and_one_on_a_stalled_queue_is_not: concurrent;
    callees_inherit_a_raw_queue_that_the_program_then_drops: with_times;
    queues_that_cannot_be_timed_get_a_remedy_and_no_number: with_times;
    a_call_on_two_devices_has_a_row_for_each: two_devices;
    a_call_that_sampling_leaves_out_does_not_reach_the_driver: fake_amd;
    short_lived_queues_leave_nothing_behind: fake_amd;
}

#[gpu_timed]
fn launch(rig: &Rig, queue: &CommandQueue, milliseconds: u32) -> Event {
    rig.work(queue, milliseconds)
}

fn kernels_of_ten_milliseconds_are_timed_within_three_percent(rig: &Rig) {
    #[gpu_timed(label = call)]
    fn numbered(rig: &Rig, queue: &CommandQueue, call: usize, milliseconds: u32) -> Event {
        rig.work(queue, milliseconds)
    }

    let [queue, _] = rig.queues();
    let fastest_ten = (0..5)
        .map(|_| own_time(&rig.work(&queue, 10)))
        .min()
        .unwrap();
    let length = (0.11 / fastest_ten.as_secs_f64()).ceil() as u32;
    let kernels: Vec<_> = (0..21)
        .map(|call| numbered(rig, &queue, call, length))
        .collect();
    let report = gpu_timed::report();

    let mut ratios = Vec::new();
    for (call, kernel) in kernels.iter().enumerate() {
        let reported = time(&report, &format!("numbered [{call}]")).total_ns;
        ratios.push(reported as f64 / own_time(kernel).as_nanos() as f64);
    }
    ratios.sort_by(f64::total_cmp);
    println!("reported / own time: {ratios:.4?}");
    // The device is the CPU: on a busy machine some calls really do wait between mark and kernel.
    assert!(
        ratios[0] >= 1.0 && ratios[ratios.len() / 2] <= 1.03,
        "{ratios:?}"
    );
}

fn calls_and_snapshots_do_not_wait_for_a_stalled_queue(rig: &Rig) {
    let [queue, _] = rig.queues();
    let gate = rig.gate(&queue);
    for _ in 0..200 {
        launch(rig, &queue, 0);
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

fn callees_inherit_a_raw_queue_that_the_program_then_drops(rig: &Rig) {
    #[gpu_timed]
    fn callee(body: impl FnOnce() -> Event) -> Event {
        body()
    }

    let [queue, _] = rig.queues();
    let kernel = {
        // SAFETY: the queue is alive.
        let stream = unsafe { Stream::from_opencl(queue.get()) };
        let _caller = gpu_timed::scope!("caller", stream = &stream);
        callee(|| rig.work(&queue, 5))
    };
    drop(queue);
    let report = gpu_timed::report();
    let (caller, callee) = (time(&report, "caller"), time(&report, "caller/callee"));
    assert!(caller.total_ns >= callee.total_ns && callee.total_ns >= total_ns(&[kernel]));
    assert_eq!(caller.self_ns, caller.total_ns - callee.total_ns);
}

fn queues_that_cannot_be_timed_get_a_remedy_and_no_number(rig: &Rig) {
    for (properties, remedy) in [
        (0, "CL_QUEUE_PROFILING_ENABLE"),
        (PROFILING | OUT_OF_ORDER, "opencl::track"),
    ] {
        gpu_timed::reset();
        let queue = rig.queue(0, properties);
        for _ in 0..3 {
            launch(rig, &queue, 1).wait().unwrap();
        }
        let report = gpu_timed::report();
        let row = row(&report, "launch");
        assert_eq!((row.calls, untimed(row, Reason::Unsupported)), (3, 3));
        assert!(row.time.is_none());
        let note = note(&report, "unsupported");
        assert!(note.contains(remedy), "{note}");
    }
}

fn a_call_on_two_devices_has_a_row_for_each(rig: &Rig) {
    #[gpu_timed(streams = queues)]
    fn both(rig: &Rig, queues: &[CommandQueue; 2]) -> [Event; 2] {
        [rig.work(&queues[0], 2), rig.work(&queues[1], 100)]
    }

    let kernels = both(rig, &rig.queues());
    let report = gpu_timed::report();
    let mut rows = rows(&report, "both");
    rows.sort_by_key(|row| row.device);
    let devices: Vec<_> = rows.iter().map(|row| (row.device, row.timed)).collect();
    assert_eq!(devices, [(Some(0), 1), (Some(1), 1)]);
    let totals = [0, 1].map(|device| rows[device].time.as_ref().unwrap().total_ns);
    assert!(totals[0] >= total_ns(&kernels[..1]) && totals[1] >= total_ns(&kernels[1..]));
    assert!(totals[0] < totals[1], "{totals:?}");
}

fn neighbours_each_get_their_own_time_and_none_of_the_marks(rig: &Rig) {
    let [queue, _] = rig.queues();
    let gate = rig.gate(&queue);
    let kernels = [1, 20, 3].map(|milliseconds| {
        let _call = gpu_timed::scope!("call", stream = &queue, label = milliseconds);
        (milliseconds, rig.work(&queue, milliseconds))
    });
    drop(gate);
    let report = gpu_timed::report();
    for (milliseconds, kernel) in kernels {
        let reported = time(&report, &format!("call [{milliseconds}]")).total_ns;
        assert_eq!(reported, total_ns(&[kernel]));
    }
}

/// A runtime may keep the last mark on the host until something submits it.
fn host_work_after_a_call_that_waited_is_not_its_time(rig: &Rig) {
    let [queue, _] = rig.queues();
    let began = Instant::now();
    {
        let _call = gpu_timed::scope!("waits", stream = &queue);
        rig.work(&queue, 2);
        queue.finish().unwrap();
    }
    let in_the_call = began.elapsed();
    std::thread::sleep(Duration::from_secs(1));
    let report = gpu_timed::report();
    if rig.runtime == Runtime::Oclgrind {
        assert_eq!(untimed(row(&report, "waits"), Reason::Unsupported), 1);
        assert!(note(&report, "unsupported").contains("Oclgrind"));
    } else {
        let reported = Duration::from_nanos(time(&report, "waits").total_ns);
        assert!(reported < in_the_call + Duration::from_millis(500));
    }
}

fn a_call_that_waits_is_host_bound_and_one_on_a_stalled_queue_is_not(rig: &Rig) {
    let [queue, _] = rig.queues();
    for _ in 0..5 {
        let _call = gpu_timed::scope!("waits", stream = &queue);
        rig.work(&queue, 50).wait().unwrap();
    }
    let gate = rig.gate(&queue);
    for _ in 0..5 {
        let _call = gpu_timed::scope!("stalled", stream = &queue);
        rig.work(&queue, 0);
        std::thread::sleep(Duration::from_millis(2));
    }
    drop(gate);
    let report = gpu_timed::report();
    assert!(row(&report, "waits").host_bound.unwrap() > 0.5);
    assert_eq!(row(&report, "stalled").host_bound, Some(0.0));
}

fn a_call_that_sampling_leaves_out_does_not_reach_the_driver(rig: &Rig) {
    #[gpu_timed(sample = 1000)]
    fn rare(queue: &CommandQueue) {}

    let queues = rig.queues();
    let calls = |rounds| (0..rounds).for_each(|_| queues.iter().for_each(rare));
    calls(5_000);
    let before = count("fake_calls");
    calls(5_000);
    // About ten of these calls are timed.
    let made = count("fake_calls") - before;
    assert!(made < 1_000, "{made} calls of the driver");
}

fn short_lived_queues_leave_nothing_behind(rig: &Rig) {
    let live_after = |queues| {
        for _ in 0..queues {
            launch(rig, &rig.queue(0, PROFILING), 0).wait().unwrap();
        }
        gpu_timed::flush();
        count("fake_live_objects")
    };
    let (sooner, later) = (live_after(500), live_after(1_500));
    assert!(later <= sooner + 100, "{sooner} objects, then {later}");
    assert_eq!(row(&gpu_timed::report(), "launch").timed, 2_000);
}
