//! The sums behind counters and intervals.

use serde::{Deserialize, Serialize};

use super::{Draw, Reason, Row};

/// A row's sums since the last reset, to which each call adds once and which never fall.
///
/// The work is exact. A sampled call adds its time also for the calls that it stands for. The totals
/// in [`Time`](super::Time) are the better estimate, but they are made anew for each report and can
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
    /// How many calls the times stand for.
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
    /// The part of the times that is estimated.
    #[serde(skip_serializing_if = "Draw::is_empty")]
    pub(crate) draw: Draw,
}

impl Row {
    /// The running sums, or the totals in a file that has none. `None` if no call was timed.
    pub(crate) fn running_or_totals(&self) -> Option<Running> {
        self.running.clone().or_else(|| {
            let time = self.time.as_ref()?;
            let scaled_for = [Reason::Sampling, Reason::Backlog].iter();
            let left_out = scaled_for.filter_map(|reason| self.untimed.get(reason));
            Some(Running {
                calls: left_out
                    .filter(|_| time.estimated)
                    .fold(self.timed, |sum, &calls| sum.saturating_add(calls)),
                time_ns: time.total_ns,
                host_ns: self.host.as_ref().map(|host| host.total_ns),
                bytes: self.bytes,
                flops: self.flops,
                items: self.items,
                draw: Draw::default(),
            })
        })
    }
}
