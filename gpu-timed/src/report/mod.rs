//! Results as plain data: a [`Report`] and its parts. The fields mirror the report file.

mod time;
pub(crate) mod timeline;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use time::Time;

/// Everything that was measured, as of one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The file name of the executable.
    pub program: String,
    /// The machine's host name.
    pub host: String,
    /// The process id.
    pub pid: u32,
    /// This process's rank in a distributed job.
    pub rank: Option<u32>,
    /// Time since the first timed call or the last reset.
    pub wall_ns: u64,
    /// Host time that timing itself took, summed over all threads.
    pub timer_cost_ns: u64,
    /// The devices that the rows name, and the host if any row is on its clock.
    pub devices: Vec<Device>,
    /// One row per call path, device and stream source. A caller comes before its callees.
    pub rows: Vec<Row>,
    /// What a reader must know to trust the rows.
    pub notes: Vec<Note>,
    /// The annotated functions that were never called.
    pub never_called: Vec<String>,
}

/// A clock that rows were timed on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// The API that drives it.
    pub backend: Backend,
    /// Its ordinal within the backend; `None` for the host.
    pub device: Option<u32>,
    /// The model, as the driver names it.
    pub name: String,
    /// The driver's version.
    pub driver: Option<String>,
    /// The time between two events with nothing between them.
    pub floor_ns: Option<u64>,
}

/// The calls of one function along one call path, on one device, from one stream source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The names from the outermost caller to this function, each with its ` [label]`.
    pub path: Vec<String>,
    /// A fingerprint of each function in `path`, which tells apart functions of the same name.
    pub(crate) sites: Vec<u32>,
    /// The function's full Rust path.
    pub function: String,
    /// The source file of the annotation.
    pub file: String,
    /// The line of the annotation.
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
    #[serde(rename = "async")]
    pub is_async: bool,
    /// The function moves data between devices.
    pub transfer: bool,
    /// Always `timed` plus the sum of `untimed`.
    pub calls: u64,
    /// The calls that have a time.
    pub timed: u64,
    /// The other calls, by reason. No count is zero.
    pub untimed: BTreeMap<Reason, u64>,
    /// Calls made while the function was already running. They are not in `calls`.
    pub recursive_calls: u64,
    /// Time on the backend's clock; `None` if no call was timed.
    pub time: Option<Time>,
    /// Host time of the timed calls; `None` if none was measured.
    pub host: Option<Time>,
    /// The share of timed calls at whose return the stream had run dry, where a backend can tell.
    pub host_bound: Option<f64>,
    /// The calls are as short as an empty pair of events, so they get no rate.
    pub at_floor: bool,
    /// The sum of the `bytes` option over the calls in `time.total_ns`.
    pub bytes: Option<f64>,
    /// The sum of the `flops` option over the same calls.
    pub flops: Option<f64>,
    /// The sum of the `items` option over the same calls.
    pub items: Option<f64>,
}

/// The kind of clock behind a stream.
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
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// A stable word for programs, such as `assumed_stream`.
    pub kind: String,
    /// The cause and the remedy, for people.
    pub text: String,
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

impl StreamSource {
    pub(crate) fn is_guess(self) -> bool {
        matches!(self, Self::Buffer | Self::Assumed)
    }
}
