//! CUPTI is missing, refuses or loses records. The report says so, and event times are untouched.

use std::time::Duration;

use gpu_timed::scope;
use stand_in::{Control, Install, Setting};

use super::{launched, with_kernels};
use crate::common::micros;
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::heap;
use crate::scenario::{Scenario, soaking, stand_in, system};

pub fn scenarios() -> Vec<Scenario> {
    let refusal = |case, driver, words: &'static [&'static str]| {
        let scenario = stand_in(|| there_is_one_note_and_the_times_stay(words))
            .named("cupti::faults::there_is_one_note_and_the_times_stay");
        with_kernels(scenario).case(case).driver(driver)
    };
    let found = |case, driver| {
        with_kernels(stand_in(cupti_is_found))
            .case(case)
            .driver(driver)
    };
    let real = |variable: &'static str| {
        let scenario = system(move || the_real_library_refuses_without_a_device(variable))
            .named("cupti::faults::the_real_library_refuses_without_a_device");
        scenario
            .case(variable)
            .env("GPU_TIMED_KERNELS", "1")
            .env("CUDA_VISIBLE_DEVICES", "")
            .needs("CUPTI in CUPTI_11, CUPTI_12 and CUPTI_13")
    };
    vec![
        refusal(
            "nsys",
            Install::cuda().cupti_refuses(39),
            &["another tool", "nsys", "Run without"],
        ),
        refusal(
            "privileges",
            Install::cuda().cupti_refuses(35),
            &["error 35", "Allow profiling"],
        ),
        refusal(
            "old",
            Install::cuda().with_cupti().without("cuptiGetGraphNodeId"),
            &["too old", "11.8"],
        ),
        refusal(
            "missing",
            Install::cuda(),
            &["not found", "nvidia-cuda-cupti", "CUDA_HOME"],
        )
        .needs("a machine with no CUDA toolkit"),
        found(
            "cuda_11_8",
            Install::cuda_version(11_080).cupti_at("libcupti.so.11.8"),
        ),
        found(
            "toolkit",
            Install::cuda().cupti_at("cuda/extras/CUPTI/lib64/libcupti.so.12"),
        )
        .env("CUDA_HOME", "/proc/self/cwd/cuda"),
        real("CUPTI_11"),
        real("CUPTI_12"),
        real("CUPTI_13"),
        with_kernels(stand_in(dropped_records_are_counted)),
        with_kernels(stand_in(a_failed_launch_is_not_waited_for)),
        with_kernels(stand_in(memory_stays_flat_over_many_launches)),
        with_kernels(stand_in(a_kernel_that_never_ends_is_counted_at_exit))
            .env("GPU_TIMED_OUT", "report.json")
            .env("GPU_TIMED_TIMEOUT", "50ms")
            .then(|end| {
                noted(
                    &end.report(),
                    "kernels_missing",
                    &["1 run that had not finished"],
                );
                assert_eq!(row(&end.report(), "call").kernel_ns, Some(2_000_000));
            }),
        with_kernels(stand_in(
            kernels_are_read_before_a_late_cudart_shuts_the_driver_down,
        ))
        .env("GPU_TIMED_OUT", "report.json")
        .then(|end| assert_eq!(row(&end.report(), "call").kernel_ns, Some(30_000_000))),
    ]
}

fn one_call(length: Duration) -> Gpu {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let _call = scope!("call", stream = stream);
    gpu.work(&stream, length);
    gpu
}

fn there_is_one_note_and_the_times_stay(words: &[&str]) {
    one_call(ms(5));
    let report = report();
    assert_eq!(note(&report, "kernels").lines().count(), 1);
    noted(&report, "kernels", words);
    assert!(time(&report, "call").total_ns >= 5_000_000);
    assert_eq!(row(&report, "call").kernel_ns, None);
}

fn cupti_is_found() {
    one_call(ms(5));
    launched(&report(), "call", 1, ms(5));
}

/// It is loaded from a folder that gpu-timed does not search, so this also shows that a loaded copy is used.
fn the_real_library_refuses_without_a_device(variable: &str) {
    let folder = std::path::Path::new(&std::env::var_os(variable).unwrap()).join("lib");
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let file = files
        .into_iter()
        .find(|file| file.to_str().unwrap().contains("libcupti.so"))
        .unwrap();
    // SAFETY: CUPTI is made to be loaded by any program.
    std::mem::forget(unsafe { libloading::Library::new(file) }.unwrap());
    drop(scope!("call"));
    let report = report();
    noted(
        &report,
        "kernels",
        &["CUPTI refused with error", "needs an NVIDIA GPU"],
    );
    counts(&report, "call", 1, &[]);
}

fn dropped_records_are_counted() {
    let gpu = one_call(ms(1));
    Control::cuda().set(Setting::DropRecords(true));
    (0..7).for_each(|_| gpu.work(&gpu.context.default_stream(), ms(1)));
    let report = report();
    assert_eq!(
        note(&report, "kernels_missing"),
        "The kernels' times leave out 7 runs that CUPTI dropped."
    );
    launched(&report, "call", 1, ms(1));
}

fn a_failed_launch_is_not_waited_for() {
    let gpu = one_call(ms(1));
    let stream = gpu.stream();
    crate::gpu::begin_capture(&stream);
    stream.synchronize().unwrap_err();
    gpu.try_work(&stream, ms(1)).unwrap_err();
    assert!(!has_note(&report(), "kernels_missing"));
}

fn memory_stays_flat_over_many_launches() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let launches = |count| {
        for _ in 0..count / 100 {
            let _call = scope!("call", host);
            (0..100).for_each(|_| gpu.work(&stream, micros(0)));
        }
        gpu_timed::flush();
    };
    let more = if soaking() { 10_000_000 } else { 100_000 };
    launches(20_000);
    let growth = heap::growth(|| launches(more));
    assert!(growth < 1 << 20, "{growth} bytes");
    launched(&report(), "call", 20_000 + more, ms(0));
}

fn a_kernel_that_never_ends_is_counted_at_exit() {
    let gpu = Box::leak(Box::new(Gpu::new(0)));
    let stream = gpu.stream();
    let _call = scope!("call", host);
    gpu.work(&stream, ms(2));
    stream.synchronize().unwrap();
    std::mem::forget((gpu.hold(&stream), stream));
}

fn kernels_are_read_before_a_late_cudart_shuts_the_driver_down() {
    std::mem::forget(one_call(ms(30)));
    Control::cuda().set(Setting::StartCudart);
}
