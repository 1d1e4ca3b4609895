//! Puts the kernels into a report's rows.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::kernels::KernelSums;
use super::summary::Summary;
use super::tree::RowData;
use super::{CallTree, Path, PathId, RowId};
use crate::backend::{DeviceId, kernels};
use crate::report::Kernel;

/// `summaries` has an entry for each of `rows`. `blank` makes one for a row that has kernels and no calls.
pub(super) fn add(
    sums: &KernelSums,
    tree: &CallTree,
    rows: &[(RowId, &RowData)],
    summaries: &mut [Option<Summary>],
    blank: impl Fn(usize) -> Summary,
) {
    let mut by_path = FxHashMap::<PathId, Vec<usize>>::default();
    for (index, (_, row)) in rows.iter().enumerate().filter(|_| !sums.totals.is_empty()) {
        by_path.entry(row.path.id).or_default().push(index);
    }
    let has_calls = Vec::from_iter(summaries.iter().map(Option::is_some));
    // A call on several devices has a row on each, and a caller is known only by its path.
    let row_of = |path: &Path, device: DeviceId, own: usize| {
        let rank = |&row: &usize| {
            let on = rows[row].1.kind.device;
            (
                !has_calls[row],
                row != own || on != DeviceId::HOST && on != device,
                on != device,
                row != own,
            )
        };
        by_path.get(&path.id)?.iter().copied().min_by_key(rank)
    };
    for &(key, (calls, total_ns)) in &sums.totals {
        let (launcher, device, own) = (key.launcher, key.device, key.launcher.row.index());
        let Some((_, row)) = rows.get(own) else {
            continue;
        };
        let paths = row.path.upwards().chain(tree.upwards(launcher.path));
        for index in BTreeSet::from_iter(paths.filter_map(|path| row_of(path, device, own))) {
            let summary = &mut summaries[index].get_or_insert_with(|| blank(index)).row;
            summary.kernel_ns = Some(summary.kernel_ns.unwrap_or(0).saturating_add(total_ns));
            if rows[index].1.path.id == row.path.id {
                let name = &sums.names[key.name as usize];
                summary.kernels.push(Kernel {
                    name: name.text().to_string(),
                    kind: name.kind,
                    backend: device.backend(),
                    device: device.ordinal(),
                    calls,
                    total_ns,
                });
            }
        }
    }
    let seen = BTreeSet::from_iter(sums.totals.iter().map(|(key, _)| key.device.backend()));
    for Summary { row, .. } in summaries.iter_mut().flatten() {
        row.kernels = Kernel::sum(&row.kernels);
        if (seen.iter()).any(|&seen| kernels::sees_all(row.backend, seen)) {
            row.kernel_ns.get_or_insert(0);
        }
    }
}
