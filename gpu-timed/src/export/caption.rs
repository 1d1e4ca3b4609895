//! The words above and below the rows, the same in every format that people read.

use std::collections::BTreeMap;

use super::sheet::clocks;
use super::text::plain;
use crate::report::tree::Tree;
use crate::report::{NoteKind, Report, Row, units};

/// What stands in place of an empty table.
pub(super) fn no_rows(report: &Report) -> &'static str {
    match report.notes.iter().any(|note| note.is(NoteKind::Excerpt)) {
        true => "No row matches.",
        false => "No timed call was made.",
    }
}

/// The program, its devices and its wall time.
pub(super) fn heading(report: &Report) -> Vec<String> {
    let mut parts = vec![report.program.clone()];
    parts.extend(report.rank.map(|rank| format!("rank {rank}")));
    if !report.ranks.is_empty() {
        parts.push(units::counted(report.ranks.len() as u64, "rank"));
    }
    let clocks = clocks(report);
    let mut by_model = BTreeMap::<_, Vec<_>>::new();
    for &clock in clocks.iter().filter(|clock| !clock.is_host()) {
        let device = report.devices.iter().find(|device| device.clock() == clock);
        let named = device.filter(|device| device.name != clock.backend.as_str());
        let model = named.map_or("", |device| &device.name);
        by_model
            .entry((clock.backend, model))
            .or_default()
            .push(clock);
    }
    for ((_, model), clocks) in &by_model {
        let others = clocks[1..].iter().filter_map(|clock| clock.device);
        let others: String = others.map(|device| format!(",{device}")).collect();
        parts.push(
            format!("{}{others} {}", clocks[0], plain(model))
                .trim_end()
                .into(),
        );
    }
    if by_model.is_empty() && !clocks.is_empty() {
        parts.push("host clock".into());
    }
    if report.wall_ns > 0 {
        parts.push(format!("wall {}", units::duration(report.wall_ns)));
    }
    let ranks_wall: f64 = report.ranks.iter().map(|rank| rank.wall_ns as f64).sum();
    let wall = ranks_wall.max(report.wall_ns as f64);
    if report.timer_cost_ns > 0 && wall > 0.0 {
        let share = units::percent(report.timer_cost_ns as f64 / wall);
        parts.push(format!(
            "timer cost {} ({share})",
            units::duration(report.timer_cost_ns)
        ));
    }
    parts
        .iter()
        .filter(|part| !part.is_empty())
        .map(|part| plain(part))
        .collect()
}

/// Compute and transfer time of each clock, if there is any transfer.
pub(super) fn totals(report: &Report, tree: &Tree) -> Vec<String> {
    if !report.excerpt_of.is_empty() || !report.rows.iter().any(|row| row.transfer) {
        return Vec::new();
    }
    let sums = tree.compute_and_transfer().into_iter();
    sums.filter(|&(clock, [_, transfer])| !clock.is_host() || transfer > 0)
        .map(|(clock, [compute, transfer])| {
            let estimates = || {
                report
                    .rows
                    .iter()
                    .filter(|row| row.clock() == clock && row.is_estimated())
            };
            let text = |ns, estimated| match (ns, estimated) {
                (0, _) => "none".into(),
                (_, true) => format!("~{}", units::duration(ns)),
                (_, false) => units::duration(ns),
            };
            // Compute is what remains of its callers, so any estimate may be in it.
            let compute = text(compute, estimates().next().is_some());
            let transfer = text(transfer, estimates().any(|row| row.transfer));
            plain(&format!("{clock}  compute {compute}, transfer {transfer}"))
        })
        .collect()
}

/// The meaning of each mark that the rows use.
pub(super) fn legend(report: &Report) -> Vec<&'static str> {
    let any = |applies: fn(&Row) -> bool| report.rows.iter().any(applies);
    let (host, device) = (
        any(|row| row.clock().is_host()),
        any(|row| !row.clock().is_host()),
    );
    let entries = [
        (
            any(|row| {
                row.time
                    .as_ref()
                    .is_some_and(|it| it.estimated || it.self_estimated)
            }),
            match any(|row| row.time.as_ref().is_some_and(|it| it.margin_ns.is_some())) {
                true => {
                    "~ estimated from samples; the true total is likely to be within the margin"
                }
                false => "~ estimated from samples",
            },
        ),
        (
            any(|row| row.stream_source.is_guess() && row.time.is_some()),
            "? the stream is a guess, and was seen to hold work",
        ),
        (
            any(|row| row.is_async),
            "* async: first poll to completion, so other tasks' work is included",
        ),
        (
            any(|row| row.overlapped_ns > 0),
            "‖ ran beside another call on its stream, and may hold that call's work",
        ),
        (any(|row| row.transfer), "⇄ transfer"),
        (
            any(|row| {
                row.kernel_ns.is_none() && row.host_bound.is_some_and(|share| share >= 0.005)
            }),
            "by host: the share of calls whose time the host may have set",
        ),
        (
            any(|row| row.kernel_ns.is_some()),
            match device {
                true => {
                    "kernels: all that the calls launched, on any stream. busy: that as a share of the total"
                }
                false => "kernels: the device's time for all that the calls launched",
            },
        ),
        (
            any(|row| row.rates().iter().any(|rate| rate.assumes_equal_calls)),
            "Rates take the first call's work to be the mean, since the report does not have it.",
        ),
        (
            host && device,
            "on host: the CPU's clock, not device time. A share is of its own clock",
        ),
        (
            host && !device,
            match any(|row| row.kernel_ns.is_some()) {
                true => "The other times are on the CPU's clock.",
                false => "All times are on the CPU's clock; none is device time.",
            },
        ),
        (
            report.ranks.len() > 1,
            "Each device number adds up its ranks. slowest: that rank and its distance from the median rank",
        ),
    ];
    entries
        .into_iter()
        .filter(|&(applies, _)| applies)
        .map(|(_, text)| text)
        .collect()
}

pub(super) fn notes(report: &Report) -> Vec<String> {
    report.notes.iter().map(|note| plain(&note.text)).collect()
}
