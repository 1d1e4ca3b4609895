//! The burn clock on a real wgpu device. CI uses lavapipe.

#[path = "../../../../tests/common/mod.rs"]
mod common;

use std::fs::File;
use std::panic;
use std::process::Command;

use burn_example::BurnClock;
use burn_tensor::{Device, DeviceKind, Tensor};
use gpu_timed::report::{Backend, Reason};
use gpu_timed::{Report, Stream, scope};

use common::{exclusive, note, row, time, untimed};

fn open() -> (Device, Stream) {
    let device = Device::wgpu(DeviceKind::DefaultDevice);
    let stream = Stream::custom(BurnClock::new(&device));
    (device, stream)
}

fn work(device: &Device) -> Tensor<2> {
    Tensor::ones([1024, 1024], device).exp()
}

#[test]
fn a_call_takes_as_long_as_burn_says() {
    let _registry = exclusive();
    let (device, stream) = open();
    let call = scope!("work", stream = &stream);
    let (_output, window) = device.profile(|| work(&device)).unwrap();
    drop(call);

    let theirs = pollster::block_on(window.resolve()).unwrap().duration();
    let ours = time(&gpu_timed::report(), "work").total_ns as f64;
    let ratio = ours / theirs.as_nanos() as f64;
    assert!((0.97..1.03).contains(&ratio), "{ours} ns and {theirs:?}");
}

#[test]
fn calls_without_a_kernel_or_with_a_panic_have_no_time_and_later_ones_do() {
    let _registry = exclusive();
    let (device, stream) = open();
    drop(scope!("empty", stream = &stream));
    let failed = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        let _call = scope!("panics", stream = &stream);
        panic!("on purpose");
    }));
    assert!(failed.is_err());
    let call = scope!("work", stream = &stream);
    let _output = work(&device);
    drop(call);

    let report = gpu_timed::report();
    for path in ["empty", "panics"] {
        assert_eq!(untimed(row(&report, path), Reason::Error), 1);
    }
    assert!(note(&report, "driver_error").contains("no kernel"));
    assert_eq!(row(&report, "work").timed, 1);
}

#[test]
fn the_example_times_every_call() {
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/burn-example.json");
    let mut example = Command::new(env!("CARGO_BIN_EXE_burn-example"));
    let output = example.env("GPU_TIMED_OUT", file).output().unwrap();
    assert_eq!(output.stdout, b"Each row sums to 1.000.\n", "{output:?}");

    let report = Report::read(File::open(file).unwrap()).unwrap();
    for (path, calls) in [
        ("forward", 10),
        ("forward/dense", 20),
        ("forward/softmax", 10),
    ] {
        let row = row(&report, path);
        assert!(matches!(row.backend, Backend::Other(name) if name.as_str() == "burn"));
        assert_eq!((row.calls, row.timed), (calls, calls));
    }
}
