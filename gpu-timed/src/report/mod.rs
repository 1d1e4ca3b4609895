//! Results as plain data: a [`Report`] and its parts. The fields mirror the report file.

mod diff;
#[cfg(feature = "cli")]
mod excerpt;
mod file;
pub(crate) mod merge;
mod sum;
mod time;
pub(crate) mod timeline;
pub(crate) mod tree;
pub(crate) mod units;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::export::Format;
pub use diff::{Change, Diff, Verdict};
pub use time::Time;

/// The kind of the note on a filtered or flattened report.
pub(crate) const EXCERPT: &str = "excerpt";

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
    /// The processes that a merged report was made from, by rank. Empty for a single process.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// In a filtered or flattened report, each clock's time in the complete one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) excerpt_of: Vec<(Clock, u64)>,
}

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
}

/// A device or the host. Times on different clocks are never added or compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Clock {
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
    /// Calls made while the function was already running. They are not in `calls`.
    #[serde(default)]
    pub recursive_calls: u64,
    /// Time on the backend's clock; `None` if no call was timed.
    pub time: Option<Time>,
    /// Host time of the timed calls; `None` if none was measured.
    pub host: Option<Time>,
    /// The share of timed calls at whose return the stream had run dry, where a backend can tell.
    pub host_bound: Option<f64>,
    /// The calls are as short as an empty pair of events, so they get no rate.
    #[serde(default)]
    pub at_floor: bool,
    /// The sum of the `bytes` option over the calls in `time.total_ns`.
    pub bytes: Option<f64>,
    /// The sum of the `flops` option over the same calls.
    pub flops: Option<f64>,
    /// The sum of the `items` option over the same calls.
    pub items: Option<f64>,
    /// In a merged report, `time.total_ns` of each rank that has a time in this row.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rank_totals_ns: BTreeMap<u32, u64>,
}

/// The kind of clock behind a stream.
///
/// ```
/// use gpu_timed::report::Backend;
///
/// drop(gpu_timed::scope!("step"));
/// assert_eq!(gpu_timed::report().rows[0].backend, Backend::Host);
/// ```
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's driver API.
    Cuda,
    /// AMD's HIP runtime.
    Hip,
    /// An OpenCL command queue.
    OpenCl,
    /// A stream from the `mock` module.
    Mock,
    /// The CPU's clock.
    #[default]
    Host,
}

/// The rule by which a call found its stream.
///
/// ```
/// use gpu_timed::report::StreamSource;
///
/// let stream = gpu_timed::mock::Clock::new().stream(1);
/// drop(gpu_timed::scope!("step", stream = &stream));
/// assert_eq!(gpu_timed::report().rows[0].stream_source, StreamSource::Option);
/// ```
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StreamSource {
    /// The `stream` or `streams` option.
    Option,
    /// One of the function's arguments.
    Argument,
    /// The enclosing timed call or `use_stream` guard.
    Current,
    /// A guess: the stream that allocated a buffer among the arguments.
    Buffer,
    /// A guess: the default stream of the current CUDA context.
    Assumed,
    /// There was none, so the host clock was used.
    #[default]
    None,
}

/// Why a call has no time.
///
/// ```
/// use gpu_timed::report::Reason;
///
/// let _still_open = gpu_timed::scope!("step");
/// assert_eq!(gpu_timed::snapshot().rows[0].untimed[&Reason::Pending], 1);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Reason {
    /// `sample` or the budget left it out.
    Sampling,
    /// The stream was being captured into a graph.
    Capture,
    /// A cap was reached, or a graph replay was overwritten before it was read.
    Backlog,
    /// It had not finished when the report was made.
    Pending,
    /// It panicked, or the driver failed.
    Error,
    /// Its guard was closed out of order, or the driver gave an impossible time.
    Invalid,
    /// The stream cannot be timed.
    Unsupported,
}

/// Something that a reader of the rows must know.
///
/// ```
/// let notes = gpu_timed::report().notes;
/// assert!(notes.iter().all(|note| note.kind != "assumed_stream"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// A stable word for programs, such as `assumed_stream`.
    pub kind: String,
    /// The cause and the remedy, for people.
    pub text: String,
}

impl Row {
    pub(crate) fn clock(&self) -> Clock {
        Clock {
            backend: self.backend,
            device: self.device,
        }
    }

    pub(crate) fn total_ns(&self) -> Option<u64> {
        self.time.as_ref().map(|time| time.total_ns)
    }
}

impl Device {
    pub(crate) fn clock(&self) -> Clock {
        Clock {
            backend: self.backend,
            device: self.device,
        }
    }
}

impl Clock {
    pub(crate) fn is_host(self) -> bool {
        self.backend == Backend::Host
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend.as_str())?;
        self.device.map_or(Ok(()), |device| write!(f, ":{device}"))
    }
}

impl Backend {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Mock => "mock",
            Self::Host => "host",
        }
    }
}

impl Reason {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Sampling => "sampling",
            Self::Capture => "capture",
            Self::Backlog => "backlog",
            Self::Pending => "pending",
            Self::Error => "error",
            Self::Invalid => "invalid",
            Self::Unsupported => "unsupported",
        }
    }
}

impl StreamSource {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Option => "option",
            Self::Argument => "argument",
            Self::Current => "current",
            Self::Buffer => "buffer",
            Self::Assumed => "assumed",
            Self::None => "none",
        }
    }

    pub(crate) fn is_guess(self) -> bool {
        matches!(self, Self::Buffer | Self::Assumed)
    }
}
