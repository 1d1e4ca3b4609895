//! `gpu-timed check` on wgpu's adapters.

use std::process::Command;

#[test]
fn the_check_agrees_with_the_hosts_clock() {
    let output = Command::new(env!("CARGO_BIN_EXE_gpu-timed-wgpu"))
        .args(["check", "wgpu", "--timeout", "5m"])
        .env("XDG_RUNTIME_DIR", std::env::temp_dir())
        .env("RUST_LIB_BACKTRACE", "0")
        .output()
        .unwrap();
    let page = String::from_utf8_lossy(&output.stdout);
    eprintln!("{page}");
    // The lines on short work need a release build.
    for test in ["first call", "long work", "after render", "exit"] {
        assert!(page.contains(&format!("| {test:<13} | ok ")), "{test}");
    }
}
