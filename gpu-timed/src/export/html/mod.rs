//! Writes one page that loads nothing. Its script draws the data below, always as text.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::columns::{Cell, Column};
use super::text::plain;
use super::{caption, sheet};
use crate::report::tree::{Node, Tree};
use crate::report::{Report, Row};

pub(super) fn write(report: &Report, tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let mut clocks: Vec<_> = tree.nodes[0]
        .extent
        .iter()
        .filter(|&(_, &ns)| ns > 0)
        .collect();
    clocks.sort_by_key(|(clock, _)| clock.is_host());
    let column =
        |column: Column| json!({ "title": column.title(), "left": column.is_left_aligned() });
    let rank = |rank: &crate::report::Rank| {
        json!([rank.rank, plain(&rank.host), rank.device_ns, rank.host_ns])
    };
    let page = json!({
        "heading": caption::heading(report),
        "totals": caption::totals(report, tree),
        "legend": caption::legend(report),
        "notes": caption::notes(report),
        "neverCalled": Vec::from_iter(report.never_called.iter().map(|name| plain(name))),
        "clocks": Vec::from_iter(clocks.iter().map(|(clock, _)| clock.to_string())),
        "columns": Column::ALL.map(column),
        "ranks": Vec::from_iter(report.ranks.iter().map(rank)),
    });
    let nodes: Vec<_> = tree
        .nodes
        .iter()
        .map(|node| PageNode::new(tree, node))
        .collect();
    // With no `<` in it, no name can end the element that holds the data.
    let data = serde_json::to_string(&(page, nodes))?.replace('<', "\\u003c");
    write!(
        out,
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        data = data,
    )
}

#[derive(Serialize)]
struct PageNode<'a> {
    name: String,
    children: &'a [usize],
    extent: BTreeMap<String, u64>,
    rows: Vec<PageRow<'a>>,
}

#[derive(Serialize)]
struct PageRow<'a> {
    clock: String,
    marks: String,
    source: String,
    remarks: Vec<String>,
    cells: [Option<Cell>; Column::ALL.len()],
    histogram: &'a [(u64, u64)],
    ranks: &'a BTreeMap<u32, u64>,
}

impl<'a> PageNode<'a> {
    fn new(tree: &Tree, node: &'a Node) -> Self {
        let row = |&row: &&'a Row| PageRow {
            clock: row.clock().to_string(),
            marks: sheet::marks(row),
            source: plain(&format!(
                "{} at {}:{}, stream source: {}",
                row.function,
                row.file,
                row.line,
                row.stream_source.as_str(),
            )),
            remarks: sheet::untimed([row])
                .into_iter()
                .chain(sheet::recursion(row))
                .collect(),
            cells: Column::ALL.map(|column| column.cell(tree, node, row)),
            histogram: row.time.as_ref().map_or(&[], |time| &time.histogram),
            ranks: &row.rank_totals_ns,
        };
        Self {
            name: plain(node.name),
            children: &node.children,
            extent: node
                .extent
                .iter()
                .map(|(clock, &ns)| (clock.to_string(), ns))
                .collect(),
            rows: node.rows.iter().map(row).collect(),
        }
    }
}
