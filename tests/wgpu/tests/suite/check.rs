//! `gpu-timed check` on wgpu's adapters.

use std::process::Command;

#[test]
fn the_check_finds_the_times_right() {
    let output = Command::new(env!("CARGO_BIN_EXE_gpu-timed-wgpu"))
        .args(["check", "wgpu", "--timeout", "5m"])
        .env("RUST_LIB_BACKTRACE", "0")
        .output()
        .unwrap();
    let page = String::from_utf8_lossy(&output.stdout);
    eprintln!("{page}");
    assert!(output.status.success());
    assert!(page.contains("Times are right on wgpu:0"));
}
