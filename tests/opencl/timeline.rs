//! The timeline of a queue.

use std::time::Instant;

use gpu_timed::{Config, scope};
use serde_json::Value;

use crate::rig::Rig;

tests! {
    a_caller_ends_after_its_callee: with_times;
    a_tracked_command_is_on_the_devices_track: with_times;
}

const PATH: &str = "timeline.trace.json";

/// When each slice of this name on a device's track starts and ends, in microseconds.
fn on_device(name: &str) -> Vec<(f64, f64)> {
    let trace: Value = serde_json::from_slice(&std::fs::read(PATH).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    // A process has an odd `pid` for its threads and an even one for its devices.
    let is_on_device = |event: &&Value| event["pid"].as_u64().is_some_and(|pid| pid % 2 == 0);
    let slices = events
        .filter(is_on_device)
        .filter(|event| event["name"] == name);
    Vec::from_iter(slices.map(|slice| {
        let start = slice["ts"].as_f64().unwrap();
        let length = slice["args"]["measured_ns"].as_f64().unwrap() / 1e3;
        (start, start + length)
    }))
}

/// A queue's first call takes the longest to reach the driver, and must not be drawn early for it.
fn a_caller_ends_after_its_callee(rig: &Rig) {
    Config::new().out(PATH).apply();
    let queues = Vec::from_iter((0..10).flat_map(|_| rig.queues()));
    // The clocks are allowed to drift by a thousandth of the time between two calls.
    let mut drift = 0f64;
    for queue in &queues {
        let _gate = rig.gate(queue);
        let began = Instant::now();
        let _caller = scope!("caller", stream = queue);
        let _callee = scope!("callee");
        drift = drift.max(began.elapsed().as_secs_f64() * 1e3);
        rig.work(queue, 1);
    }
    gpu_timed::report();

    let (callers, callees) = (on_device("caller"), on_device("callee"));
    assert_eq!((callers.len(), callees.len()), (20, 20));
    for (caller, callee) in callers.into_iter().zip(callees) {
        assert!(caller.1 + drift + 1.0 >= callee.1, "{caller:?} {callee:?}");
    }
}

fn a_tracked_command_is_on_the_devices_track(rig: &Rig) {
    Config::new().out(PATH).apply();
    let [queue, _] = rig.queues();
    gpu_timed::opencl::track("kernel", &rig.work(&queue, 1));
    queue.finish().unwrap();
    gpu_timed::report();
    assert_eq!(on_device("kernel").len(), 1);
}
