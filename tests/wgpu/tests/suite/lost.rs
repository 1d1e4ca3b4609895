//! A device that the driver reports as lost. `Device::destroy` does not show what wgpu then does.

use std::process::Command;

use gpu_timed::report::Reason;
use gpu_timed::scope;

use super::gpu::{Gpu, adapter_with, expect};
use super::program::{Ended, is_child, run_with};

fn with_loader(timing: &str, main: fn()) -> Ended {
    if is_child() {
        return run_with(&[], main);
    }
    let folder = tempfile::tempdir().unwrap();
    let compiled = Command::new("rustc")
        .args([
            "--edition=2024",
            "--crate-type=cdylib",
            "tests/suite/loader.rs",
            "-o",
        ])
        .arg(folder.path().join("libvulkan.so.1"))
        .status();
    assert!(compiled.unwrap().success());
    let real = Command::new("cc")
        .arg("-print-file-name=libvulkan.so.1")
        .output();
    let real = String::from_utf8(real.unwrap().stdout).unwrap();
    let variables = [
        ("LD_LIBRARY_PATH", folder.path().to_str().unwrap()),
        ("REAL_LOADER", real.trim()),
        ("GPU_TIMED", timing),
    ];
    run_with(&variables, main)
}

/// Its last call has run, and wgpu has not yet been told so, nor of the loss.
fn lost_gpu() -> Gpu {
    let gpu = Gpu::on(&adapter_with(wgpu::InstanceFlags::empty()));
    gpu.attach();
    let mut encoder = gpu.encoder();
    drop(scope!("last", encoder = encoder));
    gpu.submit(encoder);
    // A driver that is still busy at exit can crash.
    std::thread::sleep(std::time::Duration::from_millis(200));
    std::fs::write("lost", "").unwrap();
    gpu
}

#[test]
fn the_exit_report_does_not_panic() {
    let ended = with_loader("on", || drop(lost_gpu()));
    expect(&ended.report(), "last", 0, &[(Reason::Error, 1)]);
}

#[test]
fn the_exit_does_not_panic_with_timing_off() {
    let ended = with_loader("off", || drop(lost_gpu()));
    assert_eq!(ended.file("lost"), b"");
}

#[test]
fn a_report_does_not_panic_once_the_program_has_met_the_loss() {
    with_loader("on", || {
        let gpu = lost_gpu();
        gpu.submit(gpu.encoder());
        expect(&gpu_timed::report(), "last", 0, &[(Reason::Error, 1)]);
    });
}
