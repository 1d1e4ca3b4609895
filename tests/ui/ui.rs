//! What the compiler says about each mistake, and what `--cfg gpu_timed_off` leaves.
//!
//! After a change to a message, run with `TRYBUILD=overwrite` and read the difference.

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

/// Texts of the annotations, the crate's name as it is mangled in a symbol, and a text of its runtime.
/// The bare name would also match that of an object file from which the linker kept nothing.
const TRACES: [&str; 3] = ["needle", "9gpu_timed", "GPU_TIMED"];

#[test]
fn each_mistake_gets_one_error_at_the_users_token() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
    for file in fs::read_dir("cases").unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|ending| ending == "stderr") {
            let text = fs::read_to_string(&path).unwrap();
            let is_heading = |line: &&str| line.starts_with("error") || line.starts_with("warning");
            assert_eq!(text.lines().filter(is_heading).count(), 1, "{text}");
            let place = text.lines().nth(1).unwrap();
            assert!(place.trim_start().starts_with("--> cases/"), "{text}");
        }
    }
}

#[test]
#[ignore = "needs a second build of every dependency"]
fn the_errors_are_the_same_with_timing_compiled_away() {
    let mut tests = Command::new(env::current_exe().unwrap());
    let output = run_off(tests.arg("each_mistake").env_remove("TRYBUILD"));
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
}

#[test]
#[ignore = "needs a second build of every dependency"]
fn timing_compiled_away_leaves_no_trace_even_without_optimisation() {
    let with_timing = Path::new(env!("CARGO_BIN_EXE_annotated"));
    assert_eq!(traces(with_timing), TRACES);

    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("off");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["run", "--quiet", "--offline", "--target-dir"])
        .arg(&target);
    // Debug information names the source files that the compiler looked at.
    let output = run_off(cargo.env("CARGO_PROFILE_DEV_DEBUG", "false"));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "Ready(42)\n");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let program = target.join("debug").join(with_timing.file_name().unwrap());
    assert_eq!(traces(&program), [""; 0]);
}

fn run_off(command: &mut Command) -> Output {
    let output = command
        .env("RUSTFLAGS", "--cfg gpu_timed_off")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

fn traces(program: &Path) -> Vec<&'static str> {
    let bytes = fs::read(program).unwrap();
    let is_in_program = |text: &&str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    TRACES.into_iter().filter(is_in_program).collect()
}
