//! The timeline that a scenario writes, read back.

use serde_json::Value;

use crate::expect::report;

/// The value that such a scenario gives `GPU_TIMED_OUT`.
pub const FILE: &str = "timeline.trace.json";

pub struct Trace(pub Vec<Value>);

/// A process has an odd `pid` for its threads and an even one for its devices.
pub const HOST: u64 = 1;
pub const DEVICES: u64 = 0;

impl Trace {
    pub fn write() -> Self {
        report();
        let mut file: Value = serde_json::from_slice(&std::fs::read(FILE).unwrap()).unwrap();
        Self(serde_json::from_value(file["traceEvents"].take()).unwrap())
    }

    /// When each slice of that name starts, in nanoseconds and in the order of the calls.
    pub fn starts(&self, side: u64, name: &str) -> Vec<i64> {
        let wanted = |event: &&Value| {
            event["ph"] == "X"
                && event["pid"].as_u64().unwrap() % 2 == side
                && event["name"] == name
        };
        let mut slices: Vec<_> = self.0.iter().filter(wanted).collect();
        slices.sort_by_key(|slice| slice["args"]["call"].as_u64());
        slices
            .iter()
            .map(|slice| (slice["ts"].as_f64().unwrap() * 1e3) as i64)
            .collect()
    }
}
