//! What ran on the device under a row's calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Backend, ClockId, Row};

/// All the runs of one kernel, or of one kind of copy or fill, that a row's calls launched on one
/// device. A report has them only with [`Config::kernels`](crate::Config::kernels).
///
/// ```
/// for row in gpu_timed::report().rows {
///     for kernel in &row.kernels {
///         println!("{}: {} ran for {} ns", row.function, kernel.name, kernel.total_ns);
///     }
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The whole name, demangled.
    pub name: String,
    /// Whether it is a kernel, a copy or a fill.
    pub kind: KernelKind,
    /// The API that launched it.
    pub backend: Backend,
    /// The device that it ran on, which need not be the row's.
    pub device: Option<u32>,
    /// How often it ran.
    pub calls: u64,
    /// Its summed durations.
    pub total_ns: u64,
}

/// What a [`Kernel`] does.
///
/// ```
/// use gpu_timed::report::KernelKind;
///
/// let report = gpu_timed::report();
/// let kernels = report.rows.iter().flat_map(|row| &row.kernels);
/// println!("{} kinds of copy", kernels.filter(|it| it.kind == KernelKind::Copy).count());
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KernelKind {
    /// It runs code.
    Kernel,
    /// It copies memory.
    Copy,
    /// It sets memory to a value.
    Fill,
    /// Any other command, or a kind of a later release.
    #[serde(other)]
    Other,
}

impl KernelKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Other => "other",
        }
    }
}

impl Kernel {
    pub(crate) fn clock(&self) -> ClockId {
        ClockId {
            backend: self.backend,
            device: self.device,
        }
    }

    fn key(&self) -> (&str, KernelKind, ClockId) {
        (&self.name, self.kind, self.clock())
    }

    /// One entry for each name and device, longest first.
    pub(crate) fn sum<'a>(kernels: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut sums = BTreeMap::<_, Self>::new();
        for kernel in kernels {
            let add = |sum: &mut Self| {
                sum.calls = sum.calls.saturating_add(kernel.calls);
                sum.total_ns = sum.total_ns.saturating_add(kernel.total_ns);
            };
            sums.entry(kernel.key())
                .and_modify(add)
                .or_insert_with(|| kernel.clone());
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by_key(|kernel| Reverse(kernel.total_ns));
        sums
    }
}

impl Row {
    /// Adds what another row's calls launched themselves.
    pub(crate) fn add_kernels(&mut self, other: &Row) {
        if !other.kernels.is_empty() {
            self.kernels = Kernel::sum(self.kernels.iter().chain(&other.kernels));
        }
    }

    /// Leaves the kernels that have run since `earlier`, the same row in an earlier snapshot.
    pub(super) fn subtract_kernels(&mut self, earlier: &Row) {
        self.kernel_ns =
            (self.kernel_ns).map(|ns| ns.saturating_sub(earlier.kernel_ns.unwrap_or(0)));
        let before = BTreeMap::from_iter(earlier.kernels.iter().map(|it| (it.key(), it)));
        self.kernels.retain_mut(|kernel| {
            let before = before.get(&kernel.key()).map(|it| (it.calls, it.total_ns));
            let (calls, total_ns) = before.unwrap_or_default();
            kernel.calls = kernel.calls.saturating_sub(calls);
            kernel.total_ns = kernel.total_ns.saturating_sub(total_ns);
            kernel.calls > 0
        });
        self.kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
    }
}
