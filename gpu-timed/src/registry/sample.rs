//! What a finished call hands to the registry.

use super::RowId;
use crate::base::Cause;
use crate::base::clock::Tick;

/// The `bytes`, `flops` and `items` of a call.
#[derive(Clone, Copy)]
pub(crate) struct Work(pub [f64; 3]);

impl Work {
    /// NaN stands for an option that was not given.
    pub const NONE: Self = Self([f64::NAN; 3]);

    #[inline]
    pub fn is_given(&self) -> bool {
        self.0.iter().any(|amount| !amount.is_nan())
    }

    #[inline]
    pub fn amounts(self) -> [Option<f64>; 3] {
        self.0
            .map(|amount| Some(amount).filter(|amount| !amount.is_nan()))
    }
}

/// What is known of a timed call on one stream when it begins.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub row: RowId,
    /// The caller's row, if this call's time is part of the caller's on the same stream.
    pub within: RowId,
    /// The caller is itself being timed, and reports this call's time when it has its own. Until
    /// then the time is not taken off the caller's self time.
    pub caller_reports: bool,
    /// Its work is far above the usual, so it stands for no other call.
    pub is_outlier: bool,
    /// How many streams of this row's device the call is on. The slowest gives the row its time.
    pub parts: u16,
    /// With `began`, tells the parts of one call from those of another.
    pub serial: u32,
    /// The inverse of the call's chance to be timed.
    pub weight: u32,
    pub began: Tick,
    pub work: Work,
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Timed(Measured),
    Untimed(Cause),
    /// It was no call after all: it became part of a graph, or it only dropped a future.
    Withdrawn,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Measured {
    pub ns: u64,
    /// Host time, where that is measured apart from `ns`.
    pub host_ns: Option<u64>,
    /// The weighted time of the callees on the same stream.
    pub callees_ns: u64,
    /// The weighted host time of the callees on any stream.
    pub callees_host_ns: u64,
    /// Whether the call was open on the host for over half of `ns`.
    pub was_open_long: bool,
    /// Whether the device had started the call when it returned, if it was asked.
    pub had_started: Option<bool>,
    /// How many calls such an answer stands for.
    pub asked_one_in: u8,
    /// `ns` is the time between two marks on the device.
    pub has_floor: bool,
    /// A call that is not among its callers was open on its stream when it began.
    pub overlapped: bool,
}

/// A timed call on the host's clock, on its way through a thread's log.
#[derive(Clone, Copy)]
pub(crate) struct HostSample {
    pub call: Call,
    pub ns: u64,
    pub callees_ns: u64,
    pub callees_host_ns: u64,
}

impl HostSample {
    /// Whether the two count in the same way towards the same row.
    #[inline]
    pub fn is_like(&self, other: &Self) -> bool {
        let kind = |call: &Call| (call.row, call.within, call.weight, call.caller_reports);
        kind(&self.call) == kind(&other.call)
    }

    #[inline]
    pub fn measured(&self) -> Measured {
        Measured {
            ns: self.ns,
            callees_ns: self.callees_ns,
            callees_host_ns: self.callees_host_ns,
            ..Measured::default()
        }
    }
}
