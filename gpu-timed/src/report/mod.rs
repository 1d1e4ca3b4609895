//! Results as plain data: a [`Report`] and its parts. The public fields have the names of the
//! report file's, which has a few more.

mod diff;
mod draw;
#[cfg(feature = "cli")]
mod excerpt;
pub(crate) mod file;
pub(crate) mod first_call;
mod format;
mod kernel;
pub(crate) mod kernel_names;
mod kinds;
pub(crate) mod labels;
pub(crate) mod merge;
mod name;
mod note;
mod pairing;
pub(crate) mod regroup;
mod running;
mod since;
pub(crate) mod straggler;
pub(crate) mod sum;
mod time;
pub(crate) mod timeline;
pub(crate) mod tree;
pub(crate) mod units;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[cfg(feature = "cli")]
pub(crate) use diff::Gate;
pub use diff::{Change, Diff, Verdict};
pub(crate) use draw::Draw;
pub use format::Format;
pub use kernel::{Kernel, KernelKind};
pub use kinds::{Backend, Reason, StreamSource};
pub use name::Name;
pub use note::Note;
pub(crate) use note::NoteKind;
pub use running::Running;
pub use time::Time;

/// Everything that was measured, as of one moment.
///
/// ```
/// drop(gpu_timed::scope!("step"));
/// for row in gpu_timed::report().rows {
///     println!("{}: {} calls", row.path.join(" > "), row.calls);
/// }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    pub(crate) format: file::Signature,
    pub(crate) version: file::Version,
    /// The file name of the executable.
    #[serde(default)]
    pub program: String,
    /// The machine's host name.
    #[serde(default)]
    pub host: String,
    /// The process id.
    #[serde(default)]
    pub pid: u32,
    /// This process's rank in a distributed job.
    pub rank: Option<u32>,
    /// A random number that tells this process, and this copy of the crate in it, from every other.
    /// Zero if the file has none.
    #[serde(default)]
    pub(crate) instance: u64,
    /// How many times the process had called `reset`.
    #[serde(default)]
    pub(crate) resets: u32,
    /// When the report was made, in milliseconds since 1970. Zero if the file does not say.
    #[serde(default)]
    pub(crate) unix_ms: u64,
    /// Whether the run had ended, by exit or by a signal. `None` if the file does not say.
    #[serde(default)]
    pub ended: Option<bool>,
    /// Time since the first timed call or the last reset.
    #[serde(default)]
    pub wall_ns: u64,
    /// Host time that timing itself took, summed over all threads.
    #[serde(default)]
    pub timer_cost_ns: u64,
    /// The devices that the rows name, and the host if any row is on its clock.
    #[serde(default)]
    pub devices: Vec<Device>,
    /// One row per call path, device and stream source. A caller comes before its callees.
    pub rows: Vec<Row>,
    /// What a reader must know to trust the rows.
    #[serde(default)]
    pub notes: Vec<Note>,
    /// The annotated functions that were never called.
    #[serde(default)]
    pub never_called: Vec<String>,
    /// Every annotation in the program that the filter keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) annotated: Vec<Annotation>,
    /// The processes that a merged report was made from, by rank. Empty for a single process.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// In a filtered or flattened report, each clock's time in the complete one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) excerpt_of: Vec<(ClockId, u64)>,
}

/// A function's full path, and the name that its annotation gives it, if any.
pub(crate) type Annotation = (String, Option<String>);

/// One process of a merged report.
///
/// ```
/// let mut report = gpu_timed::snapshot();
/// report.rank = Some(3);
/// assert_eq!(gpu_timed::Report::merge([report])?.ranks[0].rank, 3);
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rank {
    /// Its rank, or its process id if it had none.
    pub rank: u32,
    /// The machine that it ran on.
    pub host: String,
    /// Its wall time.
    pub wall_ns: u64,
    /// The time of its outermost calls on its busiest device, if any was timed.
    pub device_ns: Option<u64>,
    /// The time of its outermost calls on the host clock, if any was timed.
    pub host_ns: Option<u64>,
    /// The `Report::instance` of each process that had this rank, ascending. Their times are added.
    #[serde(default)]
    pub(crate) instances: Vec<u64>,
}

/// A device or the host. Times on different clocks are never added or compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ClockId {
    pub backend: Backend,
    pub device: Option<u32>,
}

/// A clock that rows were timed on.
///
/// ```
/// let stream = gpu_timed::mock::Clock::new().stream(1);
/// drop(gpu_timed::scope!("step", stream = &stream));
/// assert_eq!(gpu_timed::report().devices[0].device, Some(1));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// The API that drives it.
    pub backend: Backend,
    /// Its ordinal within the backend; `None` for the host.
    pub device: Option<u32>,
    /// The model, as the driver names it.
    #[serde(default)]
    pub name: String,
    /// The driver's version.
    pub driver: Option<String>,
    /// The time between two events with nothing between them.
    pub floor_ns: Option<u64>,
}

/// The calls of one function along one call path, on one device, from one stream source.
///
/// ```
/// {
///     let _outer = gpu_timed::scope!("step");
///     let _inner = gpu_timed::scope!("layer", label = 7);
/// }
/// let row = &gpu_timed::report().rows[1];
/// assert_eq!(row.path, ["step", "layer [7]"]);
/// assert_eq!((row.calls, row.timed), (1, 1));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The names from the outermost caller to this function, each with its ` [label]`.
    pub path: Vec<String>,
    /// A fingerprint of each function in `path`, which tells apart functions of the same name.
    #[serde(default)]
    pub(crate) sites: Vec<u32>,
    /// The function's full Rust path.
    pub function: String,
    /// The name that the annotation gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    /// The source file of the annotation.
    #[serde(default)]
    pub file: String,
    /// The line of the annotation.
    #[serde(default)]
    pub line: u32,
    /// The value of the `label` option.
    pub label: Option<String>,
    /// The clock that `time` is on.
    pub backend: Backend,
    /// The device's ordinal; `None` on the host clock.
    pub device: Option<u32>,
    /// How the stream was found.
    pub stream_source: StreamSource,
    /// The function is `async`: its time includes other tasks' work on the stream.
    #[serde(default, rename = "async")]
    pub is_async: bool,
    /// The function moves data between devices.
    #[serde(default)]
    pub transfer: bool,
    /// Always `timed` plus the sum of `untimed`.
    pub calls: u64,
    /// The calls that have a time.
    pub timed: u64,
    /// The other calls, by reason. No count is zero.
    #[serde(default)]
    pub untimed: BTreeMap<Reason, u64>,
    /// Calls made inside another call of this row. They are not in `calls` or in the total.
    #[serde(default)]
    pub recursive_calls: u64,
    /// Time on the backend's clock; `None` if no call was timed.
    pub time: Option<Time>,
    /// Host time of the timed calls, or of all if their stream is unknown; `None` if none was measured.
    pub host: Option<Time>,
    /// The share of timed calls whose time the host may have set, where a backend can tell: the host
    /// spent over half that time in the call, and the device had begun it when it returned.
    pub host_bound: Option<f64>,
    /// The summed durations of the kernels, copies and fills that the calls and their callees
    /// launched, on any stream. It may exceed the total. `None` if they were not recorded.
    #[serde(default)]
    pub kernel_ns: Option<u64>,
    /// What the calls launched themselves, longest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<Kernel>,
    /// The time of the calls during which another thread's or task's call ran on the same stream.
    /// Each of them may hold some of the other's work.
    #[serde(default)]
    pub overlapped_ns: u64,
    /// The calls are as short as an empty pair of events, so they get no rate.
    #[serde(default)]
    pub at_floor: bool,
    /// The sum of the `bytes` option over the calls in `time.total_ns`.
    pub bytes: Option<f64>,
    /// The sum of the `flops` option over the same calls.
    pub flops: Option<f64>,
    /// The sum of the `items` option over the same calls.
    pub items: Option<f64>,
    /// The first timed call's `bytes`, `flops` and `items`, so that a rate can leave it out.
    #[serde(default)]
    pub(crate) first_work: [Option<f64>; 3],
    /// Sums that never fall. `None` in a file from a release that did not keep them.
    #[serde(default)]
    pub running: Option<Running>,
    /// In a merged report, `time.total_ns` of each rank that has a time in this row.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rank_totals_ns: BTreeMap<u32, u64>,
    /// The first calls within those totals, for each rank that made later calls too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rank_first_ns: BTreeMap<u32, u64>,
    /// What a view summed to make this row.
    #[serde(skip)]
    pub(crate) origin: regroup::Origin,
}

impl Row {
    /// What `calls` must be.
    pub(crate) fn counted_calls(&self) -> u64 {
        let untimed = self.untimed.values();
        untimed.fold(self.timed, |sum, &calls| sum.saturating_add(calls))
    }

    /// Gives up the row's time on its clock, and counts its timed calls under `reason`.
    pub(crate) fn withhold_time(&mut self, reason: Reason) {
        let timed = std::mem::take(&mut self.timed);
        if timed > 0 {
            tree::add(&mut self.untimed, reason, timed);
        }
        (self.time, self.running, self.host_bound) = (None, None, None);
        (self.at_floor, self.overlapped_ns) = (false, 0);
        (self.bytes, self.flops, self.items, self.first_work) = Default::default();
    }

    /// True only in a file that another program wrote or cut down.
    pub(crate) fn lacks_histogram(&self) -> bool {
        let time = self.time.as_ref();
        self.timed > 1 && time.is_some_and(|time| time.histogram.is_empty())
    }

    pub(crate) fn clock(&self) -> ClockId {
        ClockId {
            backend: self.backend,
            device: self.device,
        }
    }

    pub(crate) fn total_ns(&self) -> Option<u64> {
        self.time.as_ref().map(|time| time.total_ns)
    }
}

impl Device {
    pub(crate) fn clock(&self) -> ClockId {
        ClockId {
            backend: self.backend,
            device: self.device,
        }
    }
}

impl ClockId {
    pub(crate) fn is_host(self) -> bool {
        self.backend == Backend::Host
    }
}

impl fmt::Display for ClockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend.as_str())?;
        self.device.map_or(Ok(()), |device| write!(f, ":{device}"))
    }
}
