//! Notes, and the kinds that this release writes.

use serde::{Deserialize, Serialize};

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

/// A note's `kind` is one of these in snake case. A file may hold others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoteKind {
    AssumedStream,
    Backlog,
    Budget,
    Cancelled,
    Capture,
    DepthCap,
    DriverError,
    Excerpt,
    Fallback,
    FewSamples,
    Filter,
    FirstCall,
    Floor,
    HostBound,
    InProgress,
    Interval,
    Invalid,
    Kernels,
    KernelsMissing,
    Killed,
    LabelCap,
    NoHistogram,
    OptionPanicked,
    Overlap,
    Panicked,
    RowCap,
    SeparateRuns,
    SharedRank,
    SlowestRank,
    StreamCap,
    TimerCost,
    TraceCap,
    Unfinished,
    UnknownStream,
    Unsubmitted,
    Unsupported,
    UntimedFuture,
}

impl NoteKind {
    fn word(self) -> String {
        let word = serde_json::to_value(self).unwrap_or_default();
        word.as_str().unwrap_or_default().into()
    }
}

impl Note {
    pub(crate) fn new(kind: NoteKind, text: impl Into<String>) -> Self {
        Self {
            kind: kind.word(),
            text: text.into(),
        }
    }

    pub(crate) fn is(&self, kind: NoteKind) -> bool {
        self.kind == kind.word()
    }
}
