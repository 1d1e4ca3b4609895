//! The examples, unchanged. Each verifies its own result.

use gpu_timed::report::Backend;
use stand_in::Install;

use crate::expect::*;
use crate::scenario::{Outcome, Scenario, anywhere, stand_in};

macro_rules! example {
    ($name:ident, $file:literal) => {
        mod $name {
            include!($file);

            pub fn run() {
                main().unwrap();
            }
        }
    };
}

example!(cuda, "../../examples/cuda.rs");
example!(graph, "../../examples/graph.rs");
example!(quickstart, "../../examples/quickstart/main.rs");

pub fn scenarios() -> Vec<Scenario> {
    let quickstart_on = |backend, says: &'static str| {
        move |end: &Outcome| {
            assert!(end.stdout.contains(says), "{}", end.stdout);
            for path in ["round", "round/matmul", "round/softmax"] {
                timed(end, path, backend, 10);
            }
        }
    };
    let without_cuda = |case, driver| stand_in(quickstart::run).case(case).driver(driver);
    // The OpenCL loader finds no driver in a folder that has none.
    let on_the_cpu = |scenario: Scenario| {
        scenario
            .env("OCL_ICD_VENDORS", ".")
            .then(quickstart_on(Backend::Host, "on the CPU"))
    };
    let scenarios = [
        anywhere(cuda::run).then(|end| timed(end, "saxpy", Backend::Cuda, 20)),
        anywhere(graph::run)
            .then(|end| timed(end, "Model::step/Model::project", Backend::Cuda, 20)),
        anywhere(quickstart::run).then(quickstart_on(Backend::Cuda, "on CUDA")),
        on_the_cpu(without_cuda("no_device", Install::cuda().devices(0))),
        on_the_cpu(without_cuda("stub", Install::cuda().stub())),
        without_cuda("opencl", Install::cuda().devices(0))
            .needs("PoCL")
            .then(quickstart_on(Backend::OpenCl, "on OpenCL")),
    ];
    scenarios
        .map(|scenario| scenario.env("GPU_TIMED_OUT", "report.json"))
        .into()
}

#[track_caller]
fn timed(end: &Outcome, path: &str, backend: Backend, calls: u64) {
    assert_eq!(end.tables(), 1, "{}", end.stderr);
    let report = sound(end.report());
    assert_eq!(
        (row(&report, path).backend, row(&report, path).timed),
        (backend, calls),
        "{}",
        end.stderr
    );
}
