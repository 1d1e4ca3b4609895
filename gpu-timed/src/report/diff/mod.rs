//! Compares the runs of two versions of a program.
//!
//! `run` reduces each report to a few figures per row, and `matching` finds the same row in every
//! run. `judge` gives one row its verdict, with the statistics in `noise`. `gate` drives these, and
//! decides what depends on several rows: which are too small to fail, and which explain a change.

mod devices;
mod gate;
mod judge;
mod kernels;
mod matching;
mod noise;
mod refusal;
mod run;

use std::slice::from_ref;

use serde::Serialize;

use super::{Backend, ClockId, Report};
use crate::base::Error;
pub(crate) use gate::Gate;

/// What changed between two reports; see [`Report::diff`].
///
/// ```
/// # drop(gpu_timed::scope!("step"));
/// # let (old, new) = (gpu_timed::snapshot(), gpu_timed::snapshot());
/// let diff = old.diff(&new, 0.05)?;
/// assert!(!diff.is_slower(), "{:#?}", diff.changes);
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The share by which a row's cost had to change to count as slower or faster.
    pub threshold: f64,
    /// The share of its clock's time below which a row does not fail by itself.
    pub min_share: f64,
    /// Rows were judged by their medians alone, whatever the number of calls.
    pub medians_only: bool,
    /// How many runs there were of the old program.
    pub old_runs: usize,
    /// How many runs there were of the new program.
    pub new_runs: usize,
    /// Every row of either report, by verdict and then by the size of the change.
    pub changes: Vec<Change>,
}

/// One row in the old and the new program. With several runs, each figure is their geometric mean.
///
/// ```
/// # drop(gpu_timed::scope!("step"));
/// # let (old, new) = (gpu_timed::snapshot(), gpu_timed::snapshot());
/// for change in old.diff(&new, 0.05)?.changes {
///     println!("{}: {:?} to {:?}", change.function, change.old_p50_ns, change.new_p50_ns);
/// }
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The names from the outermost caller to this function.
    pub path: Vec<String>,
    /// The function's full Rust path.
    pub function: String,
    /// The source file of the annotation.
    pub file: String,
    /// The line of the annotation, in the new program if that has the row.
    pub line: u32,
    /// The clock that the times are on.
    pub backend: Backend,
    /// The device's ordinal; `None` on the host clock.
    pub device: Option<u32>,
    /// The old median, if any call was timed.
    pub old_p50_ns: Option<u64>,
    /// The new median, if any call was timed.
    pub new_p50_ns: Option<u64>,
    /// The old mean, if any call was timed.
    pub old_mean_ns: Option<u64>,
    /// The new mean, if any call was timed.
    pub new_mean_ns: Option<u64>,
    /// The old number of calls for each call of the caller. It is 1 for an outermost function.
    pub old_calls_per_caller: Option<f64>,
    /// The new number of calls for each call of the caller.
    pub new_calls_per_caller: Option<f64>,
    /// The old time for each call of the caller, which is what was judged. It is reckoned from
    /// the mean, or from the median if that gave the verdict.
    pub old_cost_ns: Option<u64>,
    /// The new time for each call of the caller, reckoned in the same way.
    pub new_cost_ns: Option<u64>,
    /// The row's share of its clock's time without first calls, on the side where it is larger.
    pub share: f64,
    /// The standard deviation of the cost between runs of one program, as a share of the cost.
    /// `None` with one run on each side.
    pub spread: Option<f64>,
    /// What the figures amount to.
    pub verdict: Verdict,
    /// `FLOP`, `B` or `items`, if the row was judged per unit of work. Both costs are then for the
    /// old program's amount.
    pub per_unit_of: Option<String>,
    /// If there are any, this compares new rows with these vanished ones whose place they took.
    /// The figures are of each set together, and `path` is that of the largest new row.
    pub replaces: Vec<Vec<String>>,
    /// How many new rows those are.
    #[serde(skip)]
    pub(crate) new_rows: usize,
    /// For a row that is slower or faster, the path of the deepest row that holds most of the
    /// change and has itself been found to have changed. That is its own path if no callee has.
    pub cause: Option<Vec<String>>,
    /// This row is the `cause` of a regression.
    #[serde(skip)]
    pub(crate) is_cause: bool,
}

/// What a [`Change`] amounts to.
///
/// ```
/// use gpu_timed::report::Verdict;
///
/// drop(gpu_timed::scope!("step"));
/// let one_call = gpu_timed::snapshot();
/// assert_eq!(one_call.diff(&one_call, 0.05)?.changes[0].verdict, Verdict::TooFewCalls);
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// A regression.
    Slower,
    /// An improvement by the same measure.
    Faster,
    /// Only the new report has the row.
    New,
    /// Only the old report has the row.
    Vanished,
    /// One of the reports timed too few calls to judge.
    TooFewCalls,
    /// The change is within the threshold or the noise, or under a microsecond.
    Unchanged,
    /// The row is slower, but too small a share of the total to be a regression.
    SlowerButSmall,
    /// The row's cost rose by more than the threshold, but the runs differ too much to be sure.
    Unclear,
}

impl Report {
    /// Compares this report with `new`. `threshold` is the share by which a row's cost must
    /// change to count: `0.05` for 5%.
    ///
    /// A row's cost is its time for each call of its caller, so more calls and a heavier tail count
    /// as well as a slower median. A row that gives its work is judged per unit of that. Rows are
    /// matched by path and device, and new rows are compared with any whose place they took.
    ///
    /// A change does not count if it is under a microsecond, under 2% in a median, on fewer than five
    /// calls after the first, or in rows that together take under 1% of the time. It must also exceed
    /// the noise between calls: the two confidence intervals, of three standard errors each way, must
    /// not overlap.
    ///
    /// If both reports have [kernels](crate::Config::kernels), each is judged as a callee of the
    /// function that launched it.
    ///
    /// Two reports cannot show how much runs of the same program differ. `gpu-timed diff` takes
    /// several runs on each side, and allows for that.
    ///
    /// ```
    /// use gpu_timed::{gpu_timed, mock};
    /// use std::time::Duration;
    ///
    /// #[gpu_timed]
    /// fn step(stream: &mock::Stream, micros: u64) {
    ///     stream.launch(Duration::from_micros(micros));
    /// }
    ///
    /// let stream = mock::Clock::new().stream(0);
    /// let [old, new] = [100, 120].map(|micros| {
    ///     gpu_timed::reset();
    ///     (0..10).for_each(|_| step(&stream, micros));
    ///     gpu_timed::report()
    /// });
    /// assert!(old.diff(&new, 0.05)?.is_slower());
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Mismatch`](crate::ErrorKind::Mismatch) if the reports are not comparable: they differ in backend or
    /// GPU model, `new` has lost a device, no row has a time in both, a run hung or was killed, or
    /// over a quarter of the time cannot be judged.
    pub fn diff(&self, new: &Report, threshold: f64) -> Result<Diff, Error> {
        Gate::new(threshold).compare(from_ref(self), from_ref(new))
    }
}

impl Diff {
    /// Whether any row is a regression; see [`Report::diff`] for an example.
    pub fn is_slower(&self) -> bool {
        self.changes
            .iter()
            .any(|change| change.verdict == Verdict::Slower)
    }

    pub(crate) fn has(&self, verdicts: &[Verdict]) -> bool {
        self.changes.iter().any(|it| verdicts.contains(&it.verdict))
    }

    pub(crate) fn has_judged(&self) -> bool {
        use Verdict::*;
        self.has(&[Slower, Faster, Unchanged, SlowerButSmall, Unclear])
    }
}

impl Change {
    pub(crate) fn costs(&self) -> Option<(u64, u64)> {
        self.old_cost_ns.zip(self.new_cost_ns)
    }

    pub(crate) fn clock(&self) -> ClockId {
        ClockId {
            backend: self.backend,
            device: self.device,
        }
    }
}

impl Verdict {
    /// Where rows with this verdict stand in a list: those that need attention come first.
    fn rank(self) -> u8 {
        match self {
            Self::Slower => 0,
            Self::Unclear => 1,
            Self::SlowerButSmall => 2,
            Self::Faster => 3,
            Self::New => 4,
            Self::Vanished => 5,
            Self::TooFewCalls => 6,
            Self::Unchanged => 7,
        }
    }
}
