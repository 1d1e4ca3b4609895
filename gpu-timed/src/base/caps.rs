//! The limits on everything that grows. `docs/promises.md` says what happens past each.

/// With more calls than this in flight on a stream, only a sample of the next ones is timed.
pub(crate) const THINNING_FROM: usize = 8192;
/// Calls on one stream that have begun and have not been read.
pub(crate) const MAX_IN_FLIGHT: usize = 40_960;
/// Streams with calls in flight.
pub(crate) const MAX_STREAMS: usize = 16_384;
/// Past this many rows, calls share rows. That can take about as many again.
pub(crate) const MAX_ROWS: usize = 16_384;
pub(crate) const MAX_DEPTH: usize = 64;
pub(crate) const LABELS_PER_SITE: usize = 256;
pub(crate) const LABEL_BYTES: usize = 128;
/// Names of ops, passes and recorded times between two resets. Also the number of kinds of span.
pub(crate) const MAX_NAMES: usize = 4096;
/// Calls in the timeline.
pub(crate) const MAX_SLICES: usize = 100_000;
/// Launches of one graph that have events of their own at a time, and their captured calls together.
pub(crate) const MAX_REPLAYS: usize = 1024;
pub(crate) const MAX_GRAPH_SPANS: usize = 32_768;
/// Names of kernels, and pairs of a kernel and a row, between two resets.
pub(crate) const MAX_KERNEL_NAMES: usize = 16_384;
pub(crate) const MAX_KERNEL_SUMS: usize = 131_072;
