//! Where the timeline puts device slices, against when their kernels really ran.

use std::thread;
use std::time::Duration;

use gpu_timed::{Op, scope};
use stand_in::{Control, Count, Install, Setting};

use super::{empty, work};
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::scenario::{Scenario, anywhere, soaking, stand_in};
use crate::trace::{DEVICES, FILE, HOST, Trace};

pub fn scenarios() -> Vec<Scenario> {
    let drifting = |case, ppm| {
        stand_in(slices_follow_a_drifting_clock)
            .case(case)
            .driver(Install::cuda().drift_ppm(ppm))
    };
    let scenarios = [
        drifting("fast", 100),
        drifting("slow", -100),
        anywhere(slices_are_as_far_apart_as_their_kernels),
        anywhere(ops_are_joined_by_an_arrow),
        // The one that compares no clocks: Valgrind blurs an anchor by hundreds of microseconds.
        stand_in(a_timeline_never_makes_a_call_wait).also_under_valgrind(),
    ];
    scenarios
        .map(|scenario| scenario.env("GPU_TIMED_OUT", FILE))
        .into()
}

fn monotonic_ns() -> i64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

const MARKS: usize = 20;

/// Two seconds at 100 ppm are four times the error allowed.
fn slices_follow_a_drifting_clock() {
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let stream = gpu.stream();
    let length = Duration::from_secs(if soaking() { 3600 } else { 2 });
    let mut rounds = Vec::new();
    for pause in [ms(10); 3].into_iter().chain([length / 8; 8]) {
        thread::sleep(pause);
        // Each mark starts just before this reading, which ties the trace to the stand-in's clock.
        let marks = [(); MARKS].map(|()| (scope!("mark", host), monotonic_ns()).1);
        let hold = gpu.hold(&stream);
        let call = scope!("call", stream = stream);
        let kernel = gpu.stamped_work(&stream, ms(1));
        drop(call);
        thread::sleep(ms(5));
        drop(hold);
        stream.synchronize().unwrap();
        rounds.push((marks, driver.count(Count::HostTime(kernel.start())) as i64));
    }

    let trace = Trace::write();
    let (marks, calls) = (trace.starts(HOST, "mark"), trace.starts(DEVICES, "call"));
    assert_eq!(calls.len(), rounds.len());
    for (((readings, truth), marks), call) in rounds.iter().zip(marks.chunks(MARKS)).zip(calls) {
        let origin = readings
            .iter()
            .zip(marks)
            .map(|(reading, mark)| reading - mark)
            .min()
            .unwrap();
        let error = call + origin - truth;
        println!("{:.1} s: {error} ns", call as f64 / 1e9);
        assert!(error.abs() <= 50_000, "off by {error} ns after {call} ns");
    }
}

fn slices_are_as_far_apart_as_their_kernels() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    // A driver's first calls are slow, which would blur the first anchors.
    for _ in 0..2 {
        work(&gpu, &stream, ms(0));
        thread::sleep(ms(150));
    }
    let hold = gpu.hold(&stream);
    let kernels = [10, 20, 5].map(|length| {
        gpu.work(&stream, ms(7));
        let _call = scope!("call", stream = stream);
        gpu.stamped_work(&stream, ms(length))
    });
    drop(hold);

    let trace = Trace::write();
    let (on_host, on_device) = (trace.starts(HOST, "call"), trace.starts(DEVICES, "call"));
    assert!(
        on_device[0] >= on_host[2] + 6_000_000,
        "{on_host:?} {on_device:?}"
    );
    for at in [1, 2] {
        within_one_percent(
            (on_device[at] - on_device[0]) as u64,
            kernels[at].start() - kernels[0].start(),
        );
    }
}

fn ops_are_joined_by_an_arrow() {
    let gpu = Gpu::new(0);
    let (from, to) = (gpu.stream(), gpu.stream());
    let produce = Op::new("produce", [&from]);
    let consume = Op::new("consume", [&to]).after(&produce);
    produce.run(|| gpu.work(&from, ms(10))).unwrap();
    consume.run(|| gpu.work(&to, ms(1))).unwrap();

    let trace = Trace::write();
    let arrows = |kind: &str| {
        trace
            .0
            .iter()
            .filter(|event| event["ph"] == "s" && event["name"] == kind)
            .count()
    };
    assert_eq!((arrows("launch"), arrows("after")), (2, 1));
    assert!(trace.starts(DEVICES, "consume")[0] - trace.starts(DEVICES, "produce")[0] > 9_900_000);
}

fn a_timeline_never_makes_a_call_wait() {
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let stream = gpu.stream();
    driver.set(Setting::ForgetCalls);
    (0..1000).for_each(|_| empty(&stream));
    let _hold = gpu.hold(&stream);
    (0..1000).for_each(|_| work(&gpu, &stream, ms(0)));
    assert_eq!(driver.calls("Synchronize"), 0);
}
