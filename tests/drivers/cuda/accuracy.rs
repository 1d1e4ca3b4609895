//! Reported times against the kernels' own, and what a report says about them.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use gpu_timed::report::{Backend, Reason};
use gpu_timed::{gpu_timed, scope};
use stand_in::{Control, Install, Setting};

use super::work;
use crate::expect::*;
use crate::gpu::{Gpu, Stamps, ms};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let on =
        |stream: fn(&Gpu) -> Arc<CudaStream>| move || a_call_tree_is_within_one_percent(stream);
    let name = "cuda::accuracy::a_call_tree_is_within_one_percent";
    vec![
        stand_in(the_hosts_pause_after_a_call_is_not_in_its_time)
            .case("wsl")
            .driver(Install::cuda().under_wsl()),
        anywhere(on(Gpu::stream))
            .named(name)
            .case("own_stream")
            .also_under_valgrind(),
        anywhere(on(|gpu| gpu.context.default_stream()))
            .named(name)
            .case("default_stream"),
        anywhere(on(|gpu| gpu.context.per_thread_stream()))
            .named(name)
            .case("per_thread_stream"),
        stand_in(on(Gpu::stream))
            .named(name)
            .case("cuda_11_4")
            .driver(Install::cuda_version(11_040)),
        stand_in(on(Gpu::stream))
            .named(name)
            .case("cuda_12_0")
            .driver(Install::cuda_version(12_000)),
        anywhere(timed_calls_and_snapshots_return_while_the_device_is_stuck),
        anywhere(work_queued_earlier_or_on_other_streams_is_left_out),
        anywhere(a_call_as_short_as_an_empty_pair_is_at_the_floor),
        anywhere(the_report_names_the_device_and_its_driver),
        stand_in(a_short_call_keeps_its_precision_after_a_week),
        stand_in(a_clock_that_jumps_inside_a_call_makes_it_invalid),
    ]
}

#[gpu_timed]
fn layer<'gpu>(gpu: &'gpu Gpu, stream: &Arc<CudaStream>, length: Duration) -> [Stamps<'gpu>; 2] {
    [
        gpu.stamped_work(stream, ms(10)),
        attention(gpu, stream, length),
    ]
}

#[gpu_timed(flops = 1e9)]
fn attention<'gpu>(gpu: &'gpu Gpu, stream: &Arc<CudaStream>, length: Duration) -> Stamps<'gpu> {
    gpu.stamped_work(stream, length)
}

fn a_call_tree_is_within_one_percent(stream: fn(&Gpu) -> Arc<CudaStream>) {
    let gpu = Gpu::new(0);
    let stream = stream(&gpu);
    let hold = gpu.hold(&stream);
    let kernels = [30, 9, 5, 7, 13, 11].map(|length| layer(&gpu, &stream, ms(length)));
    drop(hold);

    let report = report();
    let [own, inner] = [0, 1].map(|at| kernels.map(|pair| pair[at].ns()));
    let (own_total, inner_total) = (own.iter().sum::<u64>(), inner.iter().sum());
    within_one_percent(time(&report, "layer").total_ns, own_total + inner_total);
    within_one_percent(time(&report, "layer").self_ns, own_total);
    let attention = time(&report, "layer/attention");
    within_one_percent(attention.total_ns, inner_total);
    within_one_percent(attention.first_ns, inner[0]);
    within_one_percent(attention.p50_ns, inner[1]);
    within_one_percent(attention.min_ns, inner[2]);
    within_one_percent(attention.max_ns, inner[4]);

    counts(&report, "layer/attention", 6, &[]);
    let row = row(&report, "layer/attention");
    assert_eq!(
        (row.backend, row.device, row.flops),
        (Backend::Cuda, Some(0), Some(6e9))
    );
    assert_eq!(row.host_bound, Some(0.0));
    assert!(!row.at_floor);
}

fn timed_calls_and_snapshots_return_while_the_device_is_stuck() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    (0..100).for_each(|_| work(&gpu, &stream, Duration::ZERO));
    counts(&snapshot(), "work", 0, &[(Reason::Pending, 100)]);
    drop(hold);
    gpu_timed::flush();
    counts(&snapshot(), "work", 100, &[]);
}

fn work_queued_earlier_or_on_other_streams_is_left_out() {
    let gpu = Gpu::new(0);
    let (stream, other) = (gpu.stream(), gpu.stream());
    let hold = gpu.hold(&stream);
    gpu.work(&stream, ms(40));
    let kernel = {
        let _call = scope!("call", stream = stream);
        gpu.work(&other, ms(80));
        gpu.stamped_work(&stream, ms(10))
    };
    gpu.work(&stream, ms(40));
    drop(hold);
    within_one_percent(time(&report(), "call").total_ns, kernel.ns());
}

fn a_call_as_short_as_an_empty_pair_is_at_the_floor() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    for _ in 0..50 {
        drop(scope!("nothing", stream = stream, bytes = 1 << 20));
        work(&gpu, &stream, ms(1));
    }
    drop(hold);

    let report = report();
    assert!(row(&report, "nothing").at_floor && !row(&report, "work").at_floor);
    noted(&report, "floor", &["nothing"]);
    assert!(
        report.devices[0]
            .floor_ns
            .is_some_and(|floor| floor < 50_000),
        "{:?}",
        report.devices
    );
}

fn the_report_names_the_device_and_its_driver() {
    let gpu = Gpu::new(0);
    work(&gpu, &gpu.stream(), ms(1));
    let mut version = 0;
    // SAFETY: `version` is valid for writing.
    unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut version) };

    let report = report();
    let [device] = &report.devices[..] else {
        panic!("{:?}", report.devices)
    };
    assert_eq!((device.backend, device.device), (Backend::Cuda, Some(0)));
    assert_eq!(device.name, gpu.context.name().unwrap());
    let version = format!("{}.{}", version / 1000, version % 1000 / 10);
    assert!(
        device.driver.as_ref().unwrap().contains(&version),
        "{device:?}"
    );
    assert!(report.timer_cost_ns > 0);
}

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

fn a_short_call_keeps_its_precision_after_a_week() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    for week in 0..2 {
        let hold = gpu.hold(&stream);
        for _ in 0..10 {
            let _call = scope!("short", stream = stream, label = week);
            gpu.work(&stream, Duration::from_micros(10));
        }
        drop(hold);
        stream.synchronize().unwrap();
        Control::cuda().set(Setting::JumpClock(WEEK));
    }
    let report = report();
    for path in ["short [0]", "short [1]"] {
        within_one_percent(time(&report, path).min_ns, 10_000 + stand_in::EVENT_NS);
        within_one_percent(time(&report, path).max_ns, 10_000 + stand_in::EVENT_NS);
    }
}

/// The host sees the call end at once, so no work can have taken that long.
fn a_clock_that_jumps_inside_a_call_makes_it_invalid() {
    let stream = Gpu::new(0).stream();
    let call = scope!("call", stream = stream);
    stream.synchronize().unwrap();
    Control::cuda().set(Setting::JumpClock(WEEK));
    drop(call);
    counts(&report(), "call", 0, &[(Reason::Invalid, 1)]);
}

fn the_hosts_pause_after_a_call_is_not_in_its_time() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    // Past the first calls, which are asked about anyway.
    for pause in [[0; 40], [20; 40]].concat() {
        super::work(&gpu, &stream, ms(1));
        std::thread::sleep(ms(pause));
    }
    assert!(time(&report(), "work").p90_ns < 10_000_000);

    let start = gpu_timed::Event::record(&stream).unwrap();
    gpu.work(&stream, ms(1));
    let end = gpu_timed::Event::record(&stream).unwrap();
    std::thread::sleep(ms(500));
    assert!(start.elapsed_to(&end).unwrap() < ms(400));
}
