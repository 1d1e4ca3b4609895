//! Names two conditions that the source asks about in many places.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(web, cudarc)");
    let families = env::var("CARGO_CFG_TARGET_FAMILY").unwrap_or_default();
    if families.split(',').any(|family| family == "wasm") {
        // The web has no clock, thread, file or driver for us, so timing is compiled away.
        println!("cargo::rustc-cfg=web\ncargo::rustc-cfg=gpu_timed_off");
    } else if env::var_os("CARGO_FEATURE_CUDARC").is_some() {
        println!("cargo::rustc-cfg=cudarc");
    }
}
