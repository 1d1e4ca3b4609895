//! Compares two reports.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use serde::Serialize;

use super::sum::RowSum;
use super::{Backend, Clock, Report, Row, Time};
use crate::base::{Error, ErrorKind};

/// A median needs this many calls besides the first.
const FEWEST_CALLS: u64 = 5;
/// Events resolve about half of this.
const SMALLEST_CHANGE_NS: u64 = 1_000;
/// Each of the two medians is within 1%.
const RESOLUTION: f64 = 0.02;
/// The half-width of a median's confidence interval, in standard errors.
const CONFIDENCE: f64 = 3.0;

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
    /// The share by which a median had to change to count as slower or faster.
    pub threshold: f64,
    /// Every row of either report, by verdict and then by the size of the change.
    pub changes: Vec<Change>,
}

/// One row in two reports.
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
    /// The clock that both medians are on.
    pub backend: Backend,
    /// The device's ordinal; `None` on the host clock.
    pub device: Option<u32>,
    /// The old median, if any call was timed.
    pub old_p50_ns: Option<u64>,
    /// The new median, if any call was timed.
    pub new_p50_ns: Option<u64>,
    /// What the two amount to.
    pub verdict: Verdict,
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
}

impl Report {
    /// Compares this report's medians with those of `new`. `threshold` is the share by which one
    /// must change to count: `0.05` for 5%.
    ///
    /// Rows are matched by path, function and device. Changes within the noise, under a
    /// microsecond, or on fewer than five calls after the first do not count.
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
    /// With [`ErrorKind::Mismatch`] if the reports are not comparable: they differ in backend or
    /// GPU model, `new` has lost a device, or no row has a time in both.
    pub fn diff(&self, new: &Report, threshold: f64) -> Result<Diff, Error> {
        if !(0.0..f64::INFINITY).contains(&threshold) {
            let cause = format!("the threshold is {threshold}, but must be a share such as 0.05");
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        let mismatch = |cause| Error::new(ErrorKind::Mismatch, cause);
        check_devices(self, new).map_err(mismatch)?;
        let mut pairs = BTreeMap::<_, [Option<RowSum>; 2]>::new();
        for (side, report) in [self, new].into_iter().enumerate() {
            for row in &report.rows {
                let pair = pairs
                    .entry((&row.path, &row.function, row.clock()))
                    .or_default();
                pair[side].get_or_insert_with(|| RowSum::new(row)).add(row);
            }
        }
        let change =
            |((path, function, clock), pair): ((&Vec<_>, &String, Clock), [Option<RowSum>; 2])| {
                let [old, new] = pair.map(|sum| sum.map(RowSum::finish));
                let median = |row: &Option<Row>| Some(row.as_ref()?.time.as_ref()?.p50_ns);
                Change {
                    path: path.clone(),
                    function: function.clone(),
                    backend: clock.backend,
                    device: clock.device,
                    old_p50_ns: median(&old),
                    new_p50_ns: median(&new),
                    verdict: judge(old, new, threshold),
                }
            };
        let mut changes: Vec<_> = pairs.into_iter().map(change).collect();
        let on_a_device = |change: &Change| change.backend != Backend::Host;
        if !changes.iter().any(|change| change.medians().is_some()) {
            return Err(mismatch("they have no timed row in common".into()));
        }
        if !timed_devices(self).is_empty()
            && !changes
                .iter()
                .any(|it| on_a_device(it) && it.medians().is_some())
        {
            return Err(mismatch("they have no timed device row in common".into()));
        }
        let size = |change: &Change| change.medians().map(|(old, new)| old.abs_diff(new));
        changes.sort_by_key(|change| (change.verdict, std::cmp::Reverse(size(change))));
        Ok(Diff { threshold, changes })
    }
}

impl Diff {
    /// Whether any row is a regression; see [`Report::diff`] for an example.
    pub fn is_slower(&self) -> bool {
        self.changes
            .iter()
            .any(|change| change.verdict == Verdict::Slower)
    }
}

impl Change {
    pub(crate) fn medians(&self) -> Option<(u64, u64)> {
        self.old_p50_ns.zip(self.new_p50_ns)
    }

    pub(crate) fn clock(&self) -> Clock {
        Clock {
            backend: self.backend,
            device: self.device,
        }
    }
}

/// The model of each device that has a time.
fn timed_devices(report: &Report) -> Vec<(Clock, &str)> {
    let timed = report
        .rows
        .iter()
        .filter(|row| row.time.is_some())
        .map(Row::clock);
    let model = |clock| report.devices.iter().find(|device| device.clock() == clock);
    Vec::from_iter(BTreeSet::from_iter(timed.filter(|clock| !clock.is_host())))
        .into_iter()
        .map(|clock| (clock, model(clock).map_or("", |it| &it.name)))
        .collect()
}

fn check_devices(old: &Report, new: &Report) -> Result<(), String> {
    let [old, new] = [old, new].map(timed_devices);
    let [old_backends, new_backends] = [&old, &new].map(|devices| {
        let backends = Vec::from_iter(BTreeSet::from_iter(
            devices.iter().map(|(clock, _)| clock.backend.as_str()),
        ));
        match backends.is_empty() {
            true => "no device".into(),
            false => backends.join(" and "),
        }
    });
    if old_backends != new_backends {
        return Err(format!(
            "the old report was timed on {old_backends}, the new one on {new_backends}"
        ));
    }
    old.iter().try_for_each(
        |&(clock, model)| match new.iter().find(|(other, _)| *other == clock) {
            None => Err(format!("the new report has no time on {clock}")),
            Some(&(_, other)) if other != model && !other.is_empty() && !model.is_empty() => {
                Err(format!("{clock} was {model} and is now {other}"))
            }
            Some(_) => Ok(()),
        },
    )
}

fn judge(old: Option<Row>, new: Option<Row>, threshold: f64) -> Verdict {
    let Some(old) = old else { return Verdict::New };
    let Some(new) = new else {
        return Verdict::Vanished;
    };
    let (Some(old), Some(new)) = (Median::of(&old), Median::of(&new)) else {
        return Verdict::TooFewCalls;
    };
    let change = old.ns.abs_diff(new.ns);
    if change < SMALLEST_CHANGE_NS || change as f64 <= old.ns as f64 * threshold.max(RESOLUTION) {
        Verdict::Unchanged
    } else if new.low_ns > old.high_ns {
        Verdict::Slower
    } else if new.high_ns < old.low_ns {
        Verdict::Faster
    } else {
        Verdict::Unchanged
    }
}

/// A median and its confidence interval.
struct Median {
    ns: u64,
    low_ns: u64,
    high_ns: u64,
}

impl Median {
    /// The interval lies between two ranks of the sorted calls, which assumes no distribution:
    /// the share of `n` calls below the true median has a standard error of `0.5 / sqrt(n)`.
    fn of(row: &Row) -> Option<Self> {
        let time: &Time = row.time.as_ref()?;
        let calls = u128::from(row.timed.saturating_sub(1)).min(time.weight());
        let reach = (CONFIDENCE * 500.0 / (calls as f64).sqrt()).min(500.0) as u32;
        (calls >= FEWEST_CALLS.into()).then(|| Self {
            ns: time.p50_ns,
            low_ns: time.quantile(500 - reach),
            high_ns: time.quantile(500 + reach),
        })
    }
}
