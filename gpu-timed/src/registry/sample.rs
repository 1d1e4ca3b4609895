//! What the timed path hands to the registry.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::Fault;
use crate::clock::Tick;
use crate::report::Reason;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowId(pub u32);

impl RowId {
    pub const NONE: Self = Self(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The `bytes`, `flops` and `items` of a call.
#[derive(Clone, Copy)]
pub(crate) struct Work(pub [f64; 3]);

impl Work {
    /// NaN stands for an option that was not given.
    pub const NONE: Self = Self([f64::NAN; 3]);
}

/// What is known of a call when it begins.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub row: RowId,
    /// The caller's row, if the caller is timed on the same stream.
    pub within: RowId,
    /// How many resets came before the call.
    pub epoch: u32,
    /// The inverse of the call's chance to be timed.
    pub weight: u32,
    /// How many streams of this row's device the call is on. The slowest gives the row its time.
    pub parts: u16,
    /// The call's host time is already in the row of another device.
    pub secondary: bool,
    pub began: Tick,
    pub work: Work,
}

/// The ticket comes first, so that a copy reads it in the pieces that it was written in. The
/// processor stalls otherwise.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Sample {
    pub ticket: Ticket,
    pub outcome: Outcome,
}

/// The sample of a timed call on the host clock that has no options: a third of the size.
#[derive(Clone, Copy)]
pub(crate) struct Brief {
    pub kind: BriefKind,
    pub began: Tick,
    pub ns: u64,
}

/// What successive calls of one function have in common. The fields are the [`Ticket`]'s.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct BriefKind {
    pub row: RowId,
    pub within: RowId,
    pub epoch: u32,
    pub weight: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Timed(Measured),
    Untimed(Cause),
    /// The call became part of a graph, and counts once per replay instead.
    Withdrawn,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Measured {
    pub ns: u64,
    /// Host time, where that is measured apart from `ns`.
    pub host_ns: Option<u64>,
    /// Host time spent in the driver on this call's behalf.
    pub cost_ns: u32,
    pub ran_dry: Option<bool>,
}

/// Why a call has no time. Each cause has its own note.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Driver(&'static str),
    Unsupported(&'static str),
    Capture,
    StreamFull,
    Overwritten,
    StreamCap,
    RowCap,
    DepthCap,
    Panicked,
    NotLaunched,
    OutOfOrder,
    StreamChanged,
    Impossible,
}

impl Brief {
    pub fn in_full(self) -> Sample {
        let BriefKind {
            row,
            within,
            epoch,
            weight,
        } = self.kind;
        let ticket = Ticket {
            row,
            within,
            epoch,
            weight,
            parts: 1,
            secondary: false,
            began: self.began,
            work: Work::NONE,
        };
        ticket.timed(Measured {
            ns: self.ns,
            ..Measured::default()
        })
    }
}

impl Ticket {
    #[inline(always)]
    pub fn brief(&self, ns: u64) -> Brief {
        let &Self {
            row,
            within,
            epoch,
            weight,
            began,
            ..
        } = self;
        Brief {
            kind: BriefKind {
                row,
                within,
                epoch,
                weight,
            },
            began,
            ns,
        }
    }

    #[inline]
    pub fn timed(self, measured: Measured) -> Sample {
        self.with(Outcome::Timed(measured))
    }

    pub fn untimed(self, cause: Cause) -> Sample {
        self.with(Outcome::Untimed(cause))
    }

    #[inline]
    pub fn with(self, outcome: Outcome) -> Sample {
        Sample {
            ticket: self,
            outcome,
        }
    }
}

impl Cause {
    pub fn reason(self) -> Reason {
        match self {
            Self::Capture => Reason::Capture,
            Self::Unsupported(_) => Reason::Unsupported,
            Self::Driver(_) | Self::Panicked | Self::NotLaunched => Reason::Error,
            Self::OutOfOrder | Self::StreamChanged | Self::Impossible => Reason::Invalid,
            Self::StreamFull
            | Self::Overwritten
            | Self::StreamCap
            | Self::RowCap
            | Self::DepthCap => Reason::Backlog,
        }
    }
}

impl From<Fault> for Cause {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Capture => Self::Capture,
            Fault::NotReady => Self::Impossible,
            Fault::Unsupported(text) => Self::Unsupported(text),
            Fault::Failed(text) | Fault::Lost(text) | Fault::Unread(text) => Self::Driver(text),
        }
    }
}

/// One thread's calls in one row. On a cache line of its own, so that threads do not slow each other.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Tally {
    /// Calls that have a sample, or will.
    pub started: Counter,
    /// Calls that sampling left out.
    pub skipped: Counter,
    pub recursive: Counter,
}

/// A count that one thread writes and any may read.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn add(&self, count: u64) {
        self.0.store(self.get() + count, Ordering::Relaxed);
    }
}

impl Tally {
    pub fn add(&self, other: &Self) {
        self.started.add(other.started.get());
        self.skipped.add(other.skipped.get());
        self.recursive.add(other.recursive.get());
    }
}
