//! The sums behind counters and intervals.

use serde::{Deserialize, Serialize};

/// A row's sums since the last reset, to which each call adds once and which never fall.
///
/// A sampled call adds its amount times the inverse of its chance. The totals in
/// [`Time`](super::Time) are the better estimate, but they are made anew for each report and can
/// fall. With no estimate the two agree.
///
/// ```
/// drop(gpu_timed::scope!("step", items = 32));
/// let running = gpu_timed::snapshot().rows[0].running.clone().unwrap();
/// assert_eq!((running.calls, running.items), (1, Some(32.0)));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Running {
    /// How many calls the other sums stand for.
    pub calls: u64,
    /// Time on the backend's clock.
    pub time_ns: u64,
    /// Host time; `None` if none was measured.
    pub host_ns: Option<u64>,
    /// The `bytes` option.
    pub bytes: Option<f64>,
    /// The `flops` option.
    pub flops: Option<f64>,
    /// The `items` option.
    pub items: Option<f64>,
}
