//! The most recent calls, placed on the host's clock, as plain data.

use rustc_hash::FxHashMap;

/// What a `.trace.json` file is written from.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// The name of each host thread that a call names.
    pub threads: FxHashMap<u64, String>,
    /// The name of each device stream that a call names, such as `cuda:0 stream 3`.
    pub streams: FxHashMap<u64, String>,
    /// In no particular order.
    pub calls: Vec<TimedCall>,
    pub kernels: Vec<KernelRun>,
    /// The `TimedCall::id` of an op, then that of an op that waited for it. Either may be gone.
    pub arrows: Vec<(u64, u64)>,
    /// How many older calls the cap pushed out.
    pub dropped: u64,
    /// The wall-clock time of the timeline's zero, in nanoseconds since 1970. Zero if unknown.
    pub origin_unix_ns: u64,
}

/// One timed call on one stream. A call on several streams is listed once for each, with the
/// same `id` and host slice.
#[derive(Debug, Clone)]
pub(crate) struct TimedCall {
    /// Unique per call, and on one thread rising in the order in which calls began.
    pub id: u64,
    pub name: std::sync::Arc<str>,
    pub thread: u64,
    /// From entry to return. An async call may partly overlap others on its thread. A graph
    /// replay or a tracked command has a length of zero.
    pub host: Slice,
    /// The stream, and when it ran the call. Each position may be off by some microseconds.
    pub device: Option<(u64, Slice)>,
}

/// One run of a kernel, copy or fill.
#[derive(Debug, Clone)]
pub(crate) struct KernelRun {
    pub name: std::sync::Arc<str>,
    /// The name of the call that launched it.
    pub caller: std::sync::Arc<str>,
    pub device: super::ClockId,
    /// The driver's number for the stream.
    pub stream: u32,
    pub slice: Slice,
}

/// An interval in nanoseconds since the first timed call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slice {
    pub start_ns: u64,
    pub length_ns: u64,
}
