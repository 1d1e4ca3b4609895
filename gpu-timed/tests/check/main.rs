//! `gpu-timed check` as a user runs it, on good drivers and bad ones.

#![cfg(target_os = "linux")]

use std::ffi::OsString;
use std::fs;
use std::process::Command;
use std::time::Duration;

use pulldown_cmark::{Event, Options, Parser, Tag};
use stand_in::Install;
use tempfile::TempDir;

/// A machine with no device but those that a test gives it.
struct Machine {
    folder: TempDir,
    variables: Vec<(&'static str, OsString)>,
}

struct Checked {
    code: Option<i32>,
    page: String,
    stderr: String,
}

impl Machine {
    fn new(cuda: Install, hip: Install) -> Self {
        let folder = TempDir::new().unwrap();
        let vendors = folder.path().join("vendors");
        fs::create_dir(&vendors).unwrap();
        let mut variables = cuda.write(folder.path()).unwrap();
        variables.extend(hip.write(folder.path()).unwrap());
        variables.push(("OCL_ICD_VENDORS", vendors.into()));
        // A backend that is not built in, so wgpu finds no adapter.
        variables.push(("WGPU_BACKEND", "noop".into()));
        Self { folder, variables }
    }

    fn cuda(driver: Install) -> Self {
        let mut machine = Self::new(driver, Install::hip(6).unloadable());
        // That version is ROCm's.
        let is_rocm = |(name, value): &(&str, OsString)| name.ends_with("VERSION") && value == "6";
        machine.variables.retain(|variable| !is_rocm(variable));
        machine
    }

    fn hip(runtime: Install) -> Self {
        Self::new(Install::cuda().unloadable(), runtime)
    }

    fn opencl(library: &str) -> Self {
        let machine = Self::cuda(Install::cuda().unloadable());
        fs::write(machine.folder.path().join("vendors/only.icd"), library).unwrap();
        machine
    }

    fn env(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn check(&self, arguments: &str) -> Checked {
        let output = Command::new(env!("CARGO_BIN_EXE_gpu-timed"))
            .arg("check")
            .args(arguments.split_whitespace())
            .envs(self.variables.iter().cloned())
            .current_dir(&self.folder)
            .output()
            .unwrap();
        Checked {
            code: output.status.code(),
            page: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Checked {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        println!("{}", self.page);
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    /// The cells of every table's rows, as a Markdown reader finds them.
    fn rows(&self) -> Vec<Vec<String>> {
        let (mut rows, mut in_row) = (Vec::<Vec<String>>::new(), false);
        for event in Parser::new_ext(&self.page, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::TableRow) => {
                    rows.push(Vec::new());
                    in_row = true;
                }
                Event::End(end) if end == Tag::TableRow.to_end() => in_row = false,
                Event::Start(Tag::TableCell) if in_row => rows.last_mut().unwrap().push("".into()),
                Event::Text(text) if in_row => {
                    *rows.last_mut().unwrap().last_mut().unwrap() += &text
                }
                _ => {}
            }
        }
        rows
    }

    fn tests(&self, result: &str) -> Vec<String> {
        let rows = self.rows().into_iter().filter(|row| row[1] == result);
        rows.map(|row| row[0].clone()).collect()
    }

    #[track_caller]
    fn measured(&self, test: &str, words: &str) {
        let rows = self.rows();
        let row = rows.iter().find(|row| row[0] == test).expect(test);
        assert!(row[2].contains(words), "{words:?} in {row:?}");
    }

    #[track_caller]
    fn says(&self, words: &str) {
        assert!(self.page.contains(words), "{words:?}");
    }
}

const TESTS: [&str; 8] = [
    "first call",
    "short work",
    "long work",
    "device clock",
    "neighbours",
    "no call waits",
    "graph capture",
    "exit",
];

fn all_but(test: &str) -> Vec<&'static str> {
    TESTS.into_iter().filter(|&it| it != test).collect()
}

#[test]
fn kernels_are_checked_where_there_is_cupti() {
    let driver = Install::cuda()
        .devices(1)
        .with_cupti()
        .like(stand_in::CARDS[0]);
    let checked = Machine::cuda(driver).check("cuda").exits(0);
    assert!(checked.tests("ok").contains(&"kernels".into()));
    checked.measured("kernels", "a launch takes");

    let refused = Machine::cuda(Install::cuda().devices(1).cupti_refuses(39));
    refused
        .check("cuda")
        .exits(0)
        .measured("kernels", "another tool");
}

#[test]
fn every_cuda_device_is_tested_and_the_page_is_saved() {
    let driver = Install::cuda().launch_latency(Duration::from_micros(5));
    let machine = Machine::cuda(driver.queue_depth(1024).cupti_refuses(39));
    let checked = machine.check("-o out/check.md").exits(0);
    assert_eq!(checked.tests("ok"), TESTS.repeat(2));
    checked.says("## cuda:1 stand-in (no GPU)");
    checked.says("Times are right on cuda:0, cuda:1.");
    checked.measured("driver", "13.0");
    checked.measured("short work", "by the kernel's own times");
    checked.measured("device clock", "by the host's clock");
    checked.measured("floor", "between two events");
    checked.measured("cost per call", "for a pair of events by hand");
    checked.measured("graph capture", "1 with timing and 1 without");
    let saved = fs::read_to_string(machine.folder.path().join("out/check.md")).unwrap();
    assert_eq!((saved, checked.stderr), (checked.page, String::new()));
}

#[test]
fn one_device_of_the_oldest_driver_is_tested_whatever_the_users_settings() {
    let machine = Machine::cuda(Install::cuda_version(11_040))
        .env("GPU_TIMED", "off")
        .env("GPU_TIMED_FILTER", "model")
        .env("GPU_TIMED_OUT", "mine.json");
    let checked = machine.check("CUDA:1").exits(0);
    assert_eq!(checked.tests("ok"), TESTS);
    checked.says("Times are right on cuda:1.");
    assert!(!machine.folder.path().join("mine.json").exists());
}

#[test]
fn hip_is_tested_against_the_hosts_clock() {
    for rocm in [5, 6, 7] {
        let checked = Machine::hip(Install::hip(rocm).devices(1))
            .check("")
            .exits(0);
        assert_eq!(checked.tests("ok"), all_but("device clock"));
        checked.measured("short work", "by the host's clock");
        checked.says("Times are right on hip:0.");
    }
}

/// The kernels read the same clock as the events, and agree with them.
#[test]
fn a_device_clock_that_runs_fast_or_slow_fails() {
    for ppm in [100_000, -30_000] {
        let machine = Machine::cuda(Install::cuda().drift_ppm(ppm));
        let checked = machine.check("cuda:0").exits(1);
        assert_eq!(checked.tests("FAILED"), ["device clock"]);
        checked.says("**Do not trust times on cuda:0.**");
    }
    let machine = Machine::hip(Install::hip(6).drift_ppm(100_000));
    let failed = machine.check("hip:0").exits(1).tests("FAILED");
    assert!(failed.contains(&"long work".into()));
}

#[test]
fn events_that_disagree_with_the_kernel_between_them_fail() {
    let machine = Machine::cuda(Install::cuda().event_error_ppm(-50_000));
    let failed = machine.check("cuda:0").exits(1).tests("FAILED");
    for test in ["long work", "neighbours"] {
        assert!(failed.contains(&test.into()), "{test}");
    }
}

#[test]
fn a_driver_that_lacks_what_timing_needs_fails_with_the_cause() {
    let machine = Machine::cuda(Install::cuda().without("cuCtxPushCurrent_v2"));
    let checked = machine.check("cuda:0").exits(1);
    assert_eq!(checked.tests("FAILED"), ["first call"]);
    checked.measured("first call", "the driver has no cuCtxPushCurrent_v2");
}

/// On this clock, each event takes the stream a second.
#[test]
fn a_device_that_hangs_is_given_up_and_the_next_is_tried() {
    let machine = Machine::cuda(Install::cuda().drift_ppm(-999_999));
    let checked = machine.check("cuda --timeout 3s").exits(1);
    assert_eq!(checked.tests("FAILED"), ["exit", "exit"]);
    checked.measured("exit", "killed after 3s, before it had finished");
    checked.says("**Do not trust times on cuda:0, cuda:1.**");
}

/// The stand-in panics at a setting that is no number.
#[test]
fn a_driver_that_crashes_is_named_with_its_last_words() {
    let machine = Machine::cuda(Install::cuda()).env("STAND_IN_DEVICES", "many");
    let checked = machine.env("RUST_BACKTRACE", "0").check("").exits(1);
    checked.measured("exit", "SIGABRT");
    checked.says("Its standard error ended with:");
    checked.says("## opencl\n\nNot found");
    checked.says("**Do not trust times on cuda.**");
}

#[test]
fn with_no_device_each_backend_says_why() {
    let checked = Machine::cuda(Install::cuda().unloadable())
        .check("")
        .exits(2);
    checked.says("libcuda.so.1 is not installed");
    checked.says("There is no device to check.");
    assert_eq!(
        checked.page.matches("Not found").count(),
        checked.page.matches("## ").count() - 1
    );

    let checked = Machine::cuda(Install::cuda().devices(0))
        .check("cuda")
        .exits(2);
    checked.says(r"CUDA\_ERROR\_NO\_DEVICE");
    let checked = Machine::cuda(Install::cuda()).check("cuda:2").exits(2);
    checked.says("## cuda:2\n\nNot found: the driver lists 2 devices.");
}

#[test]
fn a_bad_argument_is_told_what_is_accepted() {
    let machine = Machine::cuda(Install::cuda());
    for (arguments, accepted) in [
        ("nvidia", "cuda, hip, opencl"),
        ("cuda:first", "cuda:0"),
        ("--timeout 10", "30s"),
    ] {
        let checked = machine.check(arguments).exits(2);
        assert!(checked.stderr.contains(accepted), "{}", checked.stderr);
    }
}

#[test]
#[ignore = "needs PoCL"]
fn pocl_is_right() {
    let checked = Machine::opencl("libpocl.so.2").check("").exits(0);
    assert_eq!(checked.tests("ok"), all_but("graph capture"));
    checked.says("Times are right on opencl:0.");
}

#[test]
#[ignore = "needs Mesa 22's rusticl"]
fn rusticl_cannot_be_timed() {
    let machine = Machine::opencl("libRusticlOpenCL.so.1")
        .env("RUSTICL_ENABLE", "llvmpipe")
        .env("LP_CL", "1");
    let checked = machine.check("").exits(1);
    checked.says("## opencl:0 llvmpipe");
    checked.measured("first call", "no time (unsupported)");
    checked.says("**Do not trust times on opencl:0.**");
}
