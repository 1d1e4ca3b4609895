//! Makes each kernel a callee of the row that launched it, so that it is judged as any row is.

use crate::report::{Kernel, Report, Row, Time, kernel_names};

/// The runs of both sides with a row for each kernel. `None` unless every run has kernels, since
/// they would otherwise all look new or vanished.
pub(super) fn as_rows(sides: [&[Report]; 2]) -> Option<[Vec<Report>; 2]> {
    fn kernels(run: &Report) -> impl Iterator<Item = (&Row, &Kernel)> {
        run.rows
            .iter()
            .flat_map(|row| row.kernels.iter().map(move |kernel| (row, kernel)))
    }
    let runs = || sides.into_iter().flatten();
    if runs().any(|run| kernels(run).next().is_none()) {
        return None;
    }
    let names = kernel_names::shorten(runs().flat_map(kernels).map(|(_, kernel)| &*kernel.name));
    let extended = |run: &Report| {
        let mut extended = run.clone();
        extended.rows.extend(
            kernels(run).map(|(caller, kernel)| row(caller, kernel, &names[&*kernel.name])),
        );
        extended
    };
    Some(sides.map(|runs| runs.iter().map(extended).collect()))
}

/// A report has only a kernel's total, so every run is taken to be the mean one.
fn row(caller: &Row, kernel: &Kernel, name: &str) -> Row {
    let ns = kernel.total_ns / kernel.calls.max(1);
    let mut time = Time {
        total_ns: kernel.total_ns,
        self_ns: kernel.total_ns,
        first_ns: ns,
        mean_ns: ns,
        min_ns: ns,
        max_ns: ns,
        histogram: Vec::from_iter((kernel.calls > 1).then(|| (ns, kernel.calls - 1))),
        ..Time::default()
    };
    (time.p50_ns, time.p90_ns, time.p99_ns) = (ns, ns, ns);
    Row {
        path: [
            &caller.path[..],
            &[format!("{} {name}", kernel.kind.as_str())],
        ]
        .concat(),
        sites: [&caller.sites[..], &[0]].concat(),
        function: kernel.name.clone(),
        file: caller.file.clone(),
        line: caller.line,
        backend: kernel.backend,
        device: kernel.device,
        calls: kernel.calls,
        timed: kernel.calls,
        time: Some(time),
        ..Row::default()
    }
}
