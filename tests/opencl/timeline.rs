//! The timeline of a real queue.

use std::time::Instant;

use gpu_timed::{Config, scope};
use serde_json::Value;

use crate::pocl::Pocl;

/// A queue's first call takes the longest to reach the driver, and must not be drawn early for it.
#[test]
#[ignore = "needs PoCL"]
fn a_caller_ends_after_its_callee() {
    let pocl = Pocl::new();
    // The setting outlives the test, so the folder must too.
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/opencl.trace.json");
    Config::new().out(path).apply();
    let queues = Vec::from_iter((0..10).flat_map(|_| pocl.queues()));
    // The clocks are allowed to drift by a thousandth of the time between two calls.
    let mut drift = 0f64;
    for queue in &queues {
        let _gate = pocl.gate(queue);
        let began = Instant::now();
        let _caller = scope!("caller", stream = queue);
        let _callee = scope!("callee");
        drift = drift.max(began.elapsed().as_secs_f64() * 1e3);
        pocl.work(queue, 1);
    }
    gpu_timed::report();

    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let micros = |name: &str| {
        let slices = events
            .iter()
            .filter(|event| event["pid"] == 2 && event["name"] == name);
        Vec::from_iter(slices.map(|slice| {
            let start = slice["ts"].as_f64().unwrap();
            (
                start,
                start + slice["args"]["measured_ns"].as_f64().unwrap() / 1e3,
            )
        }))
    };
    let (callers, callees) = (micros("caller"), micros("callee"));
    assert_eq!((callers.len(), callees.len()), (20, 20));
    for (caller, callee) in callers.into_iter().zip(callees) {
        assert!(caller.1 + drift + 1.0 >= callee.1, "{caller:?} {callee:?}");
    }
}
