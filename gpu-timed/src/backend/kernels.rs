//! The boundary between a driver's account of its kernels and the layers above.

use super::{DeviceId, cupti};
use crate::report::{Backend, KernelKind, Note, NoteKind, Report};

/// What a call of the driver puts on a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LaunchKind {
    /// Exactly one run.
    Kernel,
    /// One or more runs, each of a node.
    Graph,
    /// A copy or a fill, which the driver may split up or leave out.
    Memory,
}

/// One run of a kernel, copy or fill.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    /// The driver's number for the launch.
    pub launch: u32,
    /// Its node in an executable graph, or zero.
    pub node: u64,
    /// It may be mangled.
    pub name: &'a [u8],
    pub kind: KernelKind,
    pub device: DeviceId,
    pub stream: u32,
    /// `None` if it had not finished, or the driver could not time it.
    pub ns: Option<u64>,
    /// How long before it was handed over it began, if that is known.
    pub age_ns: Option<u64>,
}

/// Is told what the driver does. All but [`Listener::ran`] are called on the thread that does it.
pub(crate) trait Listener {
    fn launching(launch: u32, kind: LaunchKind);

    fn launch_failed(launch: u32);

    fn capture_begins();

    fn capture_ends();

    /// The launch has become a node of a graph, and will not run now.
    fn captured(launch: u32, node: u64);

    /// An executable graph, or a copy of a graph, has `node` for `original`.
    fn cloned(original: u64, node: u64);

    /// Runs come late, in any order and on any thread. `dropped` more had no room in a buffer.
    fn ran<'a>(runs: impl Iterator<Item = Run<'a>>, dropped: u64);
}

/// Starts to record every kernel that a driver can tell of. Only the first call does anything.
pub(crate) fn start<L: Listener>() {
    cupti::start::<L>();
}

pub(crate) use cupti::{Flush, flush_unfinished};

/// Whether a call on `backend` that has no kernel launched none, given a run on `seen`.
pub(crate) fn sees_all(backend: Backend, seen: Backend) -> bool {
    seen == Backend::Cuda && matches!(backend, Backend::Cuda | Backend::Host)
}

/// Says why kernels that were asked for are not in the report.
pub(crate) fn notes(report: &Report) -> Vec<Note> {
    let uses = |backend| report.rows.iter().any(|row| row.backend == backend);
    let mut texts = Vec::new();
    // With no stream named, a CUDA program has only rows on the host's clock.
    if uses(Backend::Cuda) || report.rows.iter().all(|row| row.clock().is_host()) {
        texts.extend(
            cupti::failure().map(|cause| format!("There are no kernels, because {cause}.")),
        );
    }
    for (backend, name) in [(Backend::Hip, "HIP"), (Backend::Wgpu, "wgpu")] {
        texts.extend(uses(backend).then(|| {
            format!("{name} has no kernel view. Put a `scope!` round a kernel to time it.")
        }));
    }
    if uses(Backend::OpenCl) && report.rows.iter().all(|row| row.kernels.is_empty()) {
        texts.push("On OpenCL, the kernels are the commands that are given to `opencl::track`. None has finished.".into());
    }
    Vec::from_iter(
        texts
            .into_iter()
            .map(|text| Note::new(NoteKind::Kernels, text)),
    )
}
