//! The kernels against NVIDIA's own compilers, which need no GPU.

use std::process::Command;

use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};

use crate::scenario::{Scenario, system};

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const EXAMPLES_PTX: &str = "examples/kernels/kernels.ptx";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        system(the_examples_ptx_is_what_nvrtc_makes_of_their_source).needs("NVRTC 12.9"),
        system(all_kernels_assemble_for_old_and_new_gpus).needs("ptxas"),
    ]
}

/// Runs a tool, which must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// With `UPDATE_PTX` set, writes the file first.
fn the_examples_ptx_is_what_nvrtc_makes_of_their_source() {
    let options = CompileOptions {
        arch: Some("compute_52"),
        ..CompileOptions::default()
    };
    let compiled =
        compile_ptx_with_opts(include_str!("../../examples/kernels/kernels.cu"), options);
    let compiled = compiled.unwrap().to_src();
    // A driver refuses a version newer than its own. `ptxas` checks that 7.0 is enough.
    let body = &compiled[compiled.find(".target").unwrap()..];
    let ptx = format!(
        "// Made from kernels.cu by NVRTC.\n\n.version 7.0\n{}\n",
        body.trim_end()
    );

    let path = format!("{ROOT}/{EXAMPLES_PTX}");
    if std::env::var_os("UPDATE_PTX").is_some() {
        std::fs::write(&path, &ptx).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == ptx,
        "{EXAMPLES_PTX} is stale: see docs/testing.md"
    );
}

fn all_kernels_assemble_for_old_and_new_gpus() {
    for file in [EXAMPLES_PTX, "gpu-timed/src/backend/workload/kernels.ptx"] {
        for gpu in ["sm_75", "sm_90"] {
            let mut ptxas = Command::new("ptxas");
            run(ptxas
                .args(["--warning-as-error", "-arch", gpu])
                .arg(format!("{ROOT}/{file}")));
        }
    }
}
