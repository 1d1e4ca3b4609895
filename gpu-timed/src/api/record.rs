//! Times that were measured elsewhere.

use std::time::Duration;

use crate::backend::custom;
use crate::runtime;

/// Counts a call named `name` that took `time` on the clock `device`, below the thread's current
/// call. Use it for a time that a library or another machine has already measured.
///
/// `device` is your own name for the clock. Times on different clocks are never added up. The name
/// of a built-in backend, such as `cuda`, becomes `cuda (custom)`. A name is cut at 128 bytes, and
/// calls on clocks past the first 256 count as `unsupported`. The same holds for a
/// [`Source`](crate::Source)'s name. A time of more than 104 days counts as `invalid`.
///
/// ```
/// use std::time::Duration;
///
/// gpu_timed::record("inference", "npu", Duration::from_millis(3));
/// assert_eq!(gpu_timed::report().rows[0].time.as_ref().unwrap().total_ns, 3_000_000);
/// ```
pub fn record(name: &str, device: &str, time: Duration) {
    runtime::record(name, |_| custom::recorded(device, time));
}
