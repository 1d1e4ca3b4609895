//! What a warm call asks of the driver and the allocator.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, scope};
use stand_in::{Control, Setting};

use super::empty;
use crate::expect::*;
use crate::gpu::{Gpu, capture};
use crate::heap;
use crate::scenario::{Scenario, anywhere, stand_in};

const CALLS: u64 = 5000;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        stand_in(a_warm_call_makes_few_driver_calls),
        anywhere(a_warm_call_allocates_nothing),
        stand_in(a_call_left_out_by_sampling_records_no_event),
        stand_in(switched_off_no_call_reaches_the_driver).env("GPU_TIMED", "off"),
        stand_in(switched_off_no_call_reaches_the_driver)
            .case("nvtx_only")
            .env("GPU_TIMED", "nvtx"),
        stand_in(a_costly_driver_shows_in_the_timers_own_cost),
        stand_in(a_call_that_its_first_stream_refuses_is_charged_for_the_other),
        stand_in(the_budget_thins_frequent_calls_and_spares_rare_ones)
            .env("GPU_TIMED_BUDGET", "1%"),
    ]
}

/// Lets the device catch up now and then, as a real program does.
fn repeat(stream: &CudaStream, call: impl Fn()) {
    for _ in 0..CALLS / 100 {
        (0..100).for_each(|_| call());
        stream.synchronize().unwrap();
    }
}

fn a_warm_call_makes_few_driver_calls() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    repeat(&stream, || empty(&stream));
    driver.set(Setting::ForgetCalls);
    (0..CALLS).for_each(|_| empty(&stream));

    let per_call = |text| driver.calls(text) as f64 / CALLS as f64;
    let kinds = [
        "EventRecord",
        "IsCapturing",
        "EventQuery",
        "ElapsedTime",
        "StreamQuery",
        "cuCtx",
        "CaptureMode",
        "",
    ];
    println!(
        "driver calls per timed call: {:?}",
        kinds.map(|kind| (kind, per_call(kind)))
    );
    assert_eq!(
        [per_call("EventRecord"), per_call("IsCapturing")],
        [2.0, 2.0]
    );
    assert_eq!(per_call("Synchronize"), 0.0);
    assert!(per_call("Create") + per_call("Destroy") < 0.02);
    assert!(per_call("EventQuery") <= 0.375);
    assert!(per_call("ElapsedTime") <= 1.05 && per_call("StreamQuery") == 0.0);
    // These guard the program's context and captures, and never reach the device.
    assert!(per_call("") <= 8.0);
    assert!(per_call("cuCtx") <= 2.25 && per_call("CaptureMode") <= 0.75);
}

#[gpu_timed]
fn borrowed(stream: &CudaStream) {
    std::hint::black_box(stream);
}

#[gpu_timed(bytes = 4096, label = "decode")]
fn outer(stream: &Arc<CudaStream>) {
    drop(scope!("inherits"));
    borrowed(stream);
}

fn a_warm_call_allocates_nothing() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let pair = [stream.clone(), gpu.stream()];
    let calls = || {
        outer(&stream);
        drop(scope!("two", streams = pair));
        drop(scope!("assumed"));
    };
    repeat(&stream, calls);
    // A pool or a histogram may still grow, when the scheduler makes a call slower than any before.
    let allocations = heap::allocations(|| repeat(&stream, calls));
    assert!(
        allocations < 40,
        "{allocations} allocations in {} calls",
        5 * CALLS
    );
    counts(&report(), "outer [decode]/borrowed", 2 * CALLS, &[]);
}

fn a_call_left_out_by_sampling_records_no_event() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    empty(&stream);
    driver.set(Setting::ForgetCalls);
    (0..CALLS).for_each(|_| drop(scope!("sampled", stream = stream, sample = 50)));
    let (records, all) = (driver.calls("EventRecord"), driver.calls(""));
    let report = report();
    let row = row(&report, "sampled");
    assert_eq!((row.calls, records), (CALLS, 2 * row.timed));
    assert!(
        (40..200).contains(&row.timed) && all < 20 * row.timed,
        "{all} driver calls for {} timed",
        row.timed
    );
}

fn switched_off_no_call_reaches_the_driver() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    driver.set(Setting::ForgetCalls);
    outer(&stream);
    drop(scope!("assumed"));
    // The driver would have to be asked for the context of a raw stream.
    drop(gpu_timed::use_stream(&super::raw(&stream)));
    report();
    assert_eq!(driver.calls(""), 0);
}

fn a_costly_driver_shows_in_the_timers_own_cost() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    driver.set(Setting::RecordCost(crate::common::micros(50)));
    (0..CALLS).for_each(|_| empty(&stream));
    let report = report();
    assert!(
        report.timer_cost_ns >= CALLS * 90_000,
        "{} ns",
        report.timer_cost_ns
    );
    noted(&report, "timer_cost", &["GPU_TIMED_BUDGET"]);
}

fn a_call_that_its_first_stream_refuses_is_charged_for_the_other() {
    let gpu = Gpu::new(0);
    let pair = [gpu.stream(), gpu.stream()];
    Control::cuda().set(Setting::RecordCost(crate::common::micros(500)));
    capture(&pair[0], || {
        gpu.work(&pair[0], crate::common::micros(1));
        (0..100).for_each(|_| drop(scope!("two", streams = pair)));
    });
    let cost_ns = report().timer_cost_ns;
    assert!(cost_ns >= 100 * 900_000, "{cost_ns} ns");
}

/// How near the budget comes to its share is the benchmark's to say.
fn the_budget_thins_frequent_calls_and_spares_rare_ones() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    driver.set(Setting::RecordCost(crate::common::micros(3)));
    for _ in 0..5 {
        let _rare = scope!("rare", stream = stream);
        (0..CALLS).for_each(|_| empty(&stream));
    }
    let report = report();
    counts(&report, "rare", 5, &[]);
    let frequent = row(&report, "rare/empty");
    assert!(
        frequent.calls == 5 * CALLS && frequent.timed < CALLS,
        "{frequent:?}"
    );
    assert!(time(&report, "rare/empty").estimated);
}
