//! Why a call has no time.

/// Each cause has its own note. The report counts them under a few broader reasons.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// The driver failed with this error.
    Driver(&'static str),
    /// A clock of the program's own failed. The text says which, and how.
    Source(&'static str),
    /// The stream cannot be timed. The text has the remedy.
    Unsupported(&'static str),
    Capture,
    /// The stream had many calls in flight, and this was not among the sample that was timed.
    Thinned,
    StreamFull,
    /// A graph was launched again before its last replay had been read.
    Overwritten,
    StreamCap,
    Panicked,
    /// A future was dropped unfinished.
    Cancelled,
    /// `GraphTimers::replay` was given a closure that did not launch the graph.
    NotLaunched,
    /// The call was still open when its caller ended.
    OutOfOrder,
    StreamChanged,
    /// Its work may not have been on the stream that was guessed or inherited.
    UnknownStream,
    Impossible,
    /// It was no call after all: it became part of a graph, or it only dropped a future.
    Withdrawn,
    /// The call's commands were recorded and then dropped.
    #[allow(dead_code, reason = "only some features have such a backend")]
    Unsubmitted,
}
