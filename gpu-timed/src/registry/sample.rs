//! What a finished call hands to the registry.

use super::RowId;
use crate::base::Cause;
use crate::base::clock::Tick;

/// The `bytes`, `flops` and `items` of a call, or their sums.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    /// Zero where none was given.
    pub amounts: [f64; 3],
    /// A bit for each amount that was given.
    pub given: u8,
}

impl Work {
    #[inline]
    pub fn is_given(&self) -> bool {
        self.given != 0
    }

    #[inline]
    pub fn set(&mut self, kind: usize, amount: f64) {
        self.amounts[kind] = amount;
        self.given |= 1 << kind;
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.amounts = [0, 1, 2].map(|kind| self.amounts[kind] + other.amounts[kind]);
        self.given |= other.given;
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            amounts: self.amounts.map(|amount| amount * factor),
            ..self
        }
    }

    /// The amounts that a report can show.
    pub(super) fn figures(&self) -> [Option<f64>; 3] {
        let figure = |kind: usize| (self.given >> kind & 1 == 1).then_some(self.amounts[kind]);
        [0, 1, 2].map(|kind| figure(kind).filter(|amount| amount.is_finite()))
    }
}

/// A call that was chosen to be timed, on one of its streams.
#[derive(Clone, Copy, Default)]
#[repr(C)] // The first four fields are then tested and set as one word.
pub(crate) struct Sample {
    /// The inverse of the call's chance to be timed.
    pub weight: u32,
    /// How many streams of this row's device the call is on. The slowest gives the row its time.
    pub parts: u16,
    /// It lies inside another call of its row. So it adds to the row's self time and work, and not
    /// to its calls or total.
    pub is_recursive: bool,
    /// Its work is far above the usual, so it stands for no other call.
    pub is_outlier: bool,
    pub row: RowId,
    /// The row of the call that encloses this one on the same stream, if any.
    pub within: RowId,
    /// With `began`, tells the parts of one call from those of another.
    pub serial: u32,
    /// The enclosing call is timed too, and reports this one's time along with its own. Until then
    /// the time is not taken off its self time.
    pub caller_reports: bool,
    pub began: Tick,
    pub work: Work,
}

impl Sample {
    /// Most are: it stands for itself alone, on one stream, and is no recursion.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.weight == 1 && self.parts == 1 && !self.is_recursive && !self.is_outlier
    }

    /// A time of this call, with that of the calls that it stands for.
    #[inline(always)]
    pub fn weighted(&self, ns: u64) -> u64 {
        ns.saturating_mul(self.weight.into())
    }
}

pub(crate) type Outcome = Result<Measured, Cause>;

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
    /// How much of `ns` the marks themselves took, as far as that is known.
    pub floor_ns: u32,
    /// For some of its time, a call that is neither its caller nor its callee ran on its stream.
    pub overlapped: bool,
}

impl Measured {
    #[inline(always)]
    pub fn on_host([ns, callees_ns, callees_host_ns]: [u64; 3]) -> Self {
        Self {
            ns,
            callees_ns,
            callees_host_ns,
            ..Self::default()
        }
    }

    /// On the row's own clock, and on the host's.
    pub(super) fn pair(&self) -> [u64; 2] {
        [self.ns, self.host_ns.unwrap_or(0)]
    }
}
