//! Writes one page that loads nothing. Its script draws the data below, always as text.

mod data;

use std::io::{self, Write};

use serde_json::json;

use super::columns::Column;
use super::kernels::Kernels;
use super::text::plain;
use super::{View, caption, sheet};
use crate::report::regroup::Merge;
use crate::report::straggler::later_calls_by_rank;
use crate::report::tree::{ROOT, Tree};
use crate::report::{Rank, Report};
use data::Data;

const SCRIPT: &str = concat!(
    include_str!("report.js"),
    include_str!("charts.js"),
    include_str!("flame.js"),
    include_str!("table.js"),
    include_str!("kernels.js"),
    include_str!("page.js"),
);

pub(super) fn write(report: &Report, view: View, out: &mut dyn Write) -> io::Result<()> {
    let mut clocks = sheet::clocks(report);
    clocks.sort_by_key(|clock| clock.is_host());
    let kernels = Kernels::of(report);
    let positions = kernels
        .all
        .iter()
        .enumerate()
        .map(|(at, it)| ((&*it.name, it.clock()), at))
        .collect();
    let mut data = Data::new(&clocks, &positions);

    let tree = Tree::new(report);
    let folding = View {
        unfolded: false,
        ..view
    };
    let mut add = |rows: Vec<_>| data.add(&folding.arrange(tree.view(&rows)));
    let has_labels = tree.nodes.iter().any(|node| node.label.is_some());
    let folded = tree.with_labels_folded().map(&mut add).transpose()?;
    let labelled_functions = add(tree.flat(Merge::Nothing))?;
    let functions = match has_labels {
        true => add(tree.flat(Merge::All))?,
        false => labelled_functions,
    };
    let whole = View {
        unfolded: folded.is_some() || view.unfolded,
        ..view
    };
    let tree = whole.arrange(tree);
    let whole = data.add(&tree)?;

    let column = |column: Column| {
        let optional = Column::OPTIONAL.iter().position(|&it| it == column);
        json!({ "title": column.title(), "left": column.is_left_aligned(), "givesWay": optional })
    };
    let clock = |clock: &crate::report::ClockId| {
        let is_timed = tree.nodes[ROOT].extent.get(clock).is_some_and(|&ns| ns > 0);
        json!({
            "name": plain(&clock.to_string()), "isHost": clock.is_host(), "isTimed": is_timed,
            "whole": tree.wholes.get(clock),
        })
    };
    let rank = |rank: &Rank| json!([rank.rank, plain(&rank.host), rank.device_ns, rank.host_ns]);
    let slowest = tree.slowest_rank().map(|(_, rows)| {
        let is_estimate = rows.iter().any(|row| row.is_estimated());
        json!([
            plain(&rows[0].path.join(" > ")),
            later_calls_by_rank(&rows),
            is_estimate
        ])
    });
    let page = json!({
        "heading": caption::heading(report),
        "totals": caption::totals(report, &tree),
        "legend": caption::legend(report),
        "notes": caption::notes(report),
        "neverCalled": Vec::from_iter(report.never_called.iter().map(|name| plain(name))),
        "clocks": Vec::from_iter(clocks.iter().map(clock)),
        "columns": Column::ALL.map(column),
        "ranks": Vec::from_iter(report.ranks.iter().map(rank)),
        // The call path in which one rank is furthest behind.
        "slowest": slowest,
        "kernels": Vec::from_iter(kernels.all.iter().map(|it| [kernels.short_name(it), plain(&it.name), plain(&it.clock().to_string())])),
        "hasLabels": has_labels,
        "allLabels": view.unfolded,
        // Each is the position of a view without and with every label.
        "trees": [folded.unwrap_or(whole), whole],
        "functions": [functions, labelled_functions],
    });
    write!(
        out,
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = SCRIPT,
        // With no `<` in it, no name can end the element that holds the data.
        data = format!("[{page},{}]", data.into_json()).replace('<', "\\u003c"),
    )
}
