//! gpu-timed beside an application that picks its own cudarc version feature and link mode.

use std::process::Command;
use std::{env, fs};

use gpu_timed::Report;
use gpu_timed::report::Backend;

use crate::expect::*;
use crate::scenario::{Scenario, stand_in};
use crate::toolchain::{ROOT, run};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        stand_in(an_application_picks_its_own_cudarc_features)
            .needs("the CUDA runtime beside CUDA_INCLUDE"),
    ]
}

/// The oldest version, both sides of 12.8, and each link mode. Every other test has the newest
/// version, and leaves the link mode to cudarc's fallback.
const CHOICES: [&str; 3] = [
    "cudarc/cuda-11040,cudarc/dynamic-loading",
    "cudarc/cuda-12060,cudarc/dynamic-linking",
    "cudarc/cuda-12090,cudarc/static-linking",
];

/// One scenario for all, since they would take turns at the build folder anyway.
fn an_application_picks_its_own_cudarc_features() {
    let manifest = format!(
        r#"
        package = {{ name = "application", edition = "2024" }}
        bin = [{{ name = "application", path = "{ROOT}/tests/drivers/application/main.rs" }}]
        profile.dev = {{ debug = false, incremental = false }}
        workspace = {{}}

        [dependencies]
        cudarc = {{ version = "0.19", default-features = false, features = ["driver"] }}
        gpu-timed.path = "{ROOT}/gpu-timed"
        "#
    );
    fs::write("Cargo.toml", manifest).unwrap();
    fs::copy(format!("{ROOT}/Cargo.lock"), "Cargo.lock").unwrap();

    // A toolkit with the stand-in as its driver, and what cudarc's static linking asks for.
    let here = env::current_dir().unwrap();
    let runtime = format!(
        "{}/../lib/libcudart_static.a",
        env::var("CUDA_INCLUDE").unwrap()
    );
    let cpp = run(Command::new("g++").arg("-print-file-name=libstdc++.a"));
    fs::copy(runtime, "libcudart_static.a").unwrap();
    fs::copy(cpp.trim(), "libstdc++.a").unwrap();
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/application");
    std::os::unix::fs::symlink(".", "lib").unwrap();

    for features in CHOICES {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "run",
            "--offline",
            "--features",
            features,
            "--target-dir",
            target,
        ]);
        run(cargo
            // The checkout sets this, and it would override the application's choice.
            .env_remove("CUDARC_CUDA_VERSION")
            .env("CUDA_HOME", &here)
            .env("GPU_TIMED_OUT", "report.json"));
        let report = Report::read(fs::File::open("report.json").unwrap()).unwrap();
        for path in ["allocate", "hold"] {
            assert_eq!(
                (row(&report, path).backend, row(&report, path).timed),
                (Backend::Cuda, 1),
                "{features}"
            );
        }
        fs::remove_file("report.json").unwrap();
    }
}
