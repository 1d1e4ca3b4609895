//! The limits on everything that grows. `docs/promises.md` says what happens past each.

/// Calls on one stream that have begun and have not been read. Async calls have as many again.
pub(crate) const MAX_IN_FLIGHT: usize = 8192;
pub(crate) const MAX_STREAMS: usize = 4096;
pub(crate) const MAX_ROWS: usize = 16_384;
pub(crate) const MAX_DEPTH: usize = 64;
pub(crate) const LABELS_PER_SITE: usize = 256;
pub(crate) const LABEL_BYTES: usize = 128;
/// Names of spans, ops and recorded times.
pub(crate) const NAMED_SITES: usize = 4096;
/// Calls in the timeline.
pub(crate) const MAX_SLICES: usize = 100_000;
