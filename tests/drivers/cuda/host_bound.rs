//! Whether a row's time is the device's work or the host's pace, when launches take time to arrive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use gpu_timed::{Report, gpu_timed};
use stand_in::{Control, Install, Setting};

use crate::common::micros;
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        anywhere(twenty_small_launches_are_flagged),
        anywhere(one_long_kernel_is_not_flagged),
        anywhere(a_backed_up_stream_is_not_flagged),
        anywhere(launches_that_block_on_a_full_queue_are_not_flagged),
        anywhere(a_function_that_waits_is_flagged)
            .env("GPU_TIMED_OUT", "a.txt,a.md,a.csv,a.json,a.prom")
            .then(|end| {
                for file in ["a.txt", "a.md", "a.csv", "a.json", "a.prom"] {
                    let text = std::fs::read_to_string(end.file(file)).unwrap();
                    assert!(text.contains("decode") && !text.contains(" idle"), "{text}");
                }
                assert!(!end.stderr.contains("idle"), "{}", end.stderr);
            }),
        anywhere(short_calls_are_flagged_among_long_ones),
        stand_in(the_driver_is_asked_about_a_sample_of_the_calls),
    ];
    let driver = |latency| Install::cuda().launch_latency(latency).queue_depth(1024);
    let mut scenarios = Vec::from(scenarios.map(|scenario| scenario.driver(driver(micros(5)))));
    // A debug build can take over 5 µs to return, which hides that the last launch is still on its way.
    scenarios.push(
        stand_in(twenty_small_launches_are_flagged)
            .case("slow_launches")
            .driver(driver(micros(100))),
    );
    scenarios
}

/// A loaded machine can hold the host up at any point in a call, so a share is not always exact.
#[track_caller]
fn share(report: &Report, path: &str) -> f64 {
    row(report, path).host_bound.unwrap()
}

/// Launches `count` kernels, one at the end of each `gap` of work on the host.
#[gpu_timed]
fn launches(gpu: &Gpu, stream: &Arc<CudaStream>, count: u32, length: Duration, gap: Duration) {
    let mut next = Instant::now();
    for _ in 0..count {
        next += gap;
        while Instant::now() < next {}
        gpu.work(stream, length);
    }
}

fn small_launches(gpu: &Gpu, stream: &Arc<CudaStream>) {
    launches(gpu, stream, 20, micros(1), micros(10));
}

fn twenty_small_launches_are_flagged() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    (0..200).for_each(|_| small_launches(&gpu, &stream));
    let report = report();
    assert!(share(&report, "launches") > 0.8, "{:?}", report.rows);
    noted(&report, "host_bound", &["launches"]);
}

/// Each call finds the stream empty, and lasts long enough for its start event to happen.
fn one_long_kernel_is_not_flagged() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    for _ in 0..10 {
        launches(&gpu, &stream, 1, ms(100), micros(50));
        stream.synchronize().unwrap();
    }
    let report = report();
    assert!(share(&report, "launches") < 0.25, "{:?}", report.rows);
    assert!(!has_note(&report, "host_bound"));
}

/// The host takes longer than the device, but the device has all of a call before it starts on it.
fn a_backed_up_stream_is_not_flagged() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    (0..20).for_each(|_| small_launches(&gpu, &stream));
    drop(hold);
    let report = report();
    assert_eq!(share(&report, "launches"), 0.0);
    assert!(!has_note(&report, "host_bound"));
}

/// The device sets the host's pace, so a call takes as long on the host as on the device.
fn launches_that_block_on_a_full_queue_are_not_flagged() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let (length, began) = (ms(1), Instant::now());
    for launched in 0.. {
        gpu.work(&stream, length);
        if began.elapsed() > ms(500) && launched > 1024 {
            break;
        }
        assert!(launched < 20_000, "launches never blocked");
    }
    (0..100).for_each(|_| launches(&gpu, &stream, 8, length, Duration::ZERO));
    stream.synchronize().unwrap();

    let report = report();
    let row = row(&report, "launches");
    let (host, device) = (row.host.as_ref().unwrap(), time(&report, "launches"));
    assert!(host.total_ns > device.total_ns / 10, "{row:?}");
    assert_eq!(row.host_bound, Some(0.0));
}

#[gpu_timed]
fn decode(gpu: &Gpu, stream: &Arc<CudaStream>) {
    gpu.work(stream, ms(5));
    stream.synchronize().unwrap();
}

fn a_function_that_waits_is_flagged() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    (0..30).for_each(|_| decode(&gpu, &stream));
    let report = report();
    assert!(share(&report, "decode") > 0.8, "{:?}", report.rows);
    noted(
        &report,
        "host_bound",
        &[
            "decode",
            "another stream",
            "GPU_TIMED_KERNELS",
            "launches",
            "waits",
        ],
    );
}

/// A row's first calls, which are all asked about, and its mean both say the opposite.
fn short_calls_are_flagged_among_long_ones() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    (0..20).for_each(|_| small_launches(&gpu, &stream));
    launches(&gpu, &stream, 1, ms(1000), Duration::ZERO);
    drop(hold);
    gpu_timed::flush();
    (0..400).for_each(|_| small_launches(&gpu, &stream));
    let report = report();
    assert!(share(&report, "launches") > 0.75, "{:?}", report.rows);
}

fn the_driver_is_asked_about_a_sample_of_the_calls() {
    const CALLS: u64 = 2000;
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let stream = gpu.stream();
    let call = || launches(&gpu, &stream, 1, micros(1), micros(100));
    (0..100).for_each(|_| call());
    driver.set(Setting::ForgetCalls);
    (0..CALLS).for_each(|_| call());
    assert!(
        driver.calls("Query") < CALLS / 2,
        "{}",
        driver.calls("Query")
    );
    let report = report();
    assert!(share(&report, "launches") > 0.8, "{:?}", report.rows);
}
