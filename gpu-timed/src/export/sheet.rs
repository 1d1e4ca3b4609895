//! What the table says, line by line, before it is laid out for a terminal or as Markdown.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use anstyle::Style;

use super::columns::{Column, marked};
use super::kernels::{Kernels, TOP};
use super::text::plain;
use super::{KernelView, View};
use crate::report::straggler::LEAST_EXCESS;
use crate::report::tree::{Node, ROOT, Tree, add};
use crate::report::{ClockId, Kernel, Reason, Report, Row, units};

/// This many of the largest call paths are shown however small they are.
const ALWAYS_SHOWN: usize = 40;
/// Beyond those, a call path with a smaller share is folded.
const SMALL_SHARE: f64 = 0.01;
/// Callees below this depth are indented no further, and carry their depth instead.
const DEEPEST_INDENT: usize = 6;

pub(super) struct Sheet {
    /// The heading of the names.
    pub title: &'static str,
    /// The columns that are not empty.
    pub columns: Vec<Column>,
    pub lines: Vec<Line>,
}

#[derive(Default)]
pub(super) struct Line {
    pub kind: Kind,
    /// The tree's lines, up to the name.
    pub indent: String,
    /// The tree's lines for anything that continues this line.
    pub below: String,
    pub name: String,
    /// The marks after the name, which shortening it must not remove.
    pub marks: String,
    /// Which of the row's labels is the slowest, in a few words to go after the name.
    pub aside: String,
    pub style: Style,
    cells: [String; Column::COUNT],
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Row,
    /// Stands in for rows that are folded or missing.
    Filler,
    /// A sentence about the line above, with no cells.
    Remark,
}

impl Line {
    pub fn named(kind: Kind, name: String) -> Self {
        Self {
            kind,
            name,
            ..Self::default()
        }
    }

    pub fn set(&mut self, column: Column, text: String) {
        self.cells[column as usize] = text;
    }

    pub fn cell(&self, column: Column) -> &str {
        &self.cells[column as usize]
    }
}

impl Sheet {
    /// The table of calls and the list of kernels, as far as the report has them and `view` wants them.
    pub fn all(report: &Report, tree: &Tree, view: View) -> Vec<Self> {
        let kernels = Kernels::of(report);
        let calls = |listed| {
            Some(Self::of_calls(report, tree, !view.unfolded, listed))
                .filter(|it| !it.lines.is_empty())
        };
        let sheets = match view.kernels {
            KernelView::Top => [
                calls(None),
                kernels.list(if view.unfolded { usize::MAX } else { TOP }),
            ],
            KernelView::ByFunction => [calls(Some(&kernels)), None],
            KernelView::List => [None, kernels.list(usize::MAX)],
        };
        sheets.into_iter().flatten().collect()
    }

    fn of_calls(report: &Report, tree: &Tree, fold: bool, kernels: Option<&Kernels>) -> Self {
        let shown = if fold {
            largest(tree)
        } else {
            vec![true; tree.nodes.len()]
        };
        let mut builder = Builder {
            tree,
            fold,
            kernels,
            shown,
            lines: Vec::new(),
        };
        builder.callees(ROOT, "", 0);
        let lines = builder.lines;
        let has_text = |&column: &Column| match column {
            Column::Clock => {
                clocks(report).len() > 1 || kernels.is_some_and(|it| it.has_several_devices)
            }
            // Kernels' names need the room.
            _ if kernels.is_some() => {
                matches!(column, Column::Calls | Column::Total | Column::Kernels)
            }
            _ => lines.iter().any(|line| !line.cell(column).is_empty()),
        };
        Self {
            title: "function",
            columns: Column::ALL.into_iter().filter(has_text).collect(),
            lines,
        }
    }
}

pub(super) fn clocks(report: &Report) -> Vec<ClockId> {
    Vec::from_iter(BTreeSet::from_iter(report.rows.iter().map(Row::clock)))
}

/// Which nodes escape folding. No caller has a smaller extent than its callee, so they form a tree.
fn largest(tree: &Tree) -> Vec<bool> {
    let share = |node: &Node| {
        let shares = node
            .extent
            .iter()
            .filter_map(|(&clock, &ns)| tree.share(clock, ns));
        shares.fold(
            node.kernel_ns as f64 / tree.nodes[ROOT].kernel_ns.max(1) as f64,
            f64::max,
        )
    };
    let shares: Vec<_> = tree.nodes.iter().map(share).collect();
    let mut ranking: Vec<_> = (1..shares.len()).collect();
    ranking.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
    let mut shown = vec![false; shares.len()];
    for (place, id) in ranking.into_iter().enumerate() {
        shown[id] = place < ALWAYS_SHOWN || shares[id] >= SMALL_SHARE;
    }
    shown
}

struct Builder<'a> {
    tree: &'a Tree<'a>,
    fold: bool,
    /// Given if each row's kernels are listed below it.
    kernels: Option<&'a Kernels<'a>>,
    shown: Vec<bool>,
    lines: Vec<Line>,
}

impl Builder<'_> {
    fn callees(&mut self, parent: usize, stem: &str, depth: usize) {
        let nodes = &self.tree.nodes;
        let (mut shown, mut folded): (Vec<usize>, Vec<usize>) = nodes[parent]
            .children
            .iter()
            .partition(|&&id| self.shown[id]);
        if matches!(folded[..], [only] if nodes[only].children.is_empty()) {
            (shown, folded) = (nodes[parent].children.clone(), Vec::new());
        }
        let indents = |is_last: bool| match (depth, is_last) {
            (0, _) => (String::new(), String::new()),
            (1..=DEEPEST_INDENT, true) => (format!("{stem}└─ "), format!("{stem}   ")),
            (1..=DEEPEST_INDENT, false) => (format!("{stem}├─ "), format!("{stem}│  ")),
            _ => (format!("{stem}{}› ", depth + 1), stem.to_owned()),
        };
        for (position, &id) in shown.iter().enumerate() {
            let (branch, stem) = indents(position + 1 == shown.len() && folded.is_empty());
            let continues = !nodes[id].children.is_empty() && depth < DEEPEST_INDENT;
            let below = format!("{stem}{}", if continues { "│  " } else { "   " });
            self.node(&nodes[id], branch, &below);
            self.callees(id, &stem, depth + 1);
        }
        if !folded.is_empty() {
            let (branch, stem) = indents(true);
            self.fold(&folded, branch, &format!("{stem}   "));
        }
    }

    fn node(&mut self, node: &Node, branch: String, below: &str) {
        let mut line = Line {
            indent: branch,
            name: plain(node.name),
            ..Line::default()
        };
        if node.rows.is_empty() {
            return self.lines.push(Line {
                kind: Kind::Filler,
                ..line
            });
        }
        let fold = self.fold;
        let calls = node.rows.chunk_by(|a, b| fold && are_one_call(a, b));
        for (position, rows) in calls.enumerate() {
            let row = rows[0];
            if position > 0 {
                let same_clock = node
                    .rows
                    .iter()
                    .filter(|it| it.clock() == row.clock())
                    .count();
                line.indent = below.into();
                line.name = match same_clock {
                    1 => "(also)".into(),
                    _ => format!("(also, by {})", row.stream_source.as_str()),
                };
            }
            line.below = below.into();
            line.marks = marks(row);
            line.aside = slowest_label(row).unwrap_or_default();
            for column in Column::ALL {
                let cell = column.cell(self.tree, node, row);
                line.set(column, cell.map(|it| it.text).unwrap_or_default());
            }
            self.lines.push(std::mem::take(&mut line));
            self.remark(below, device_gap(rows));
            self.remark(below, untimed(rows.iter().copied()));
            self.remark(below, recursion(row));
            if let Some(kernels) = self.kernels {
                for kernel in Kernel::sum(rows.iter().flat_map(|row| &row.kernels)) {
                    let mut line = kernels.line(&kernel, Column::Kernels);
                    (line.indent, line.below) = (format!("{below}• "), below.into());
                    self.lines.push(line);
                }
            }
        }
    }

    fn fold(&mut self, ids: &[usize], branch: String, below: &str) {
        let tree = self.tree;
        let rows = ids
            .iter()
            .flat_map(|&id| tree.walk(id))
            .flat_map(|node| &node.rows);
        let rows: Vec<&Row> = rows.copied().collect();
        let name = format!("… {}", units::counted(rows.len() as u64, "smaller row"));
        let mut line = Line {
            kind: Kind::Filler,
            indent: branch,
            name,
            ..Line::default()
        };
        let mut extent = BTreeMap::new();
        for (&clock, &ns) in ids.iter().flat_map(|&id| &tree.nodes[id].extent) {
            add(&mut extent, clock, ns);
        }
        let busiest = extent
            .into_iter()
            .max_by_key(|&(clock, ns)| (!clock.is_host(), ns));
        if let Some((clock, ns)) = busiest {
            let estimated = ids
                .iter()
                .any(|&id| tree.extent_is_estimate(&tree.nodes[id], clock));
            line.cells[Column::Clock as usize] = plain(&clock.to_string());
            line.cells[Column::Total as usize] = marked(estimated, units::duration(ns));
            line.cells[Column::Share as usize] = tree
                .share(clock, ns)
                .map(|share| marked(estimated, units::percent(share)))
                .unwrap_or_default();
        }
        let kernel_ns = ids
            .iter()
            .map(|&id| tree.nodes[id].kernel_ns)
            .fold(0, u64::saturating_add);
        if kernel_ns > 0 {
            line.set(Column::Kernels, units::duration(kernel_ns));
        }
        self.lines.push(line);
        self.remark(below, untimed(rows));
    }

    fn remark(&mut self, indent: &str, text: Option<String>) {
        let line = |name| Line {
            kind: Kind::Remark,
            indent: indent.into(),
            name,
            ..Line::default()
        };
        self.lines.extend(text.map(line));
    }
}

/// Whether two rows of a call path are the same calls, seen on two devices. Rows that sum other
/// labels are not: a model may have half its layers on each device.
pub(super) fn are_one_call(a: &Row, b: &Row) -> bool {
    let on_a_device = |row: &Row| !row.clock().is_host() && row.time.is_some();
    a.origin.paths == b.origin.paths
        && (a.stream_source, a.calls) == (b.stream_source, b.calls)
        && on_a_device(a)
        && on_a_device(b)
}

pub(super) fn marks(row: &Row) -> String {
    let marks = [
        (row.stream_source.is_guess() && row.time.is_some(), " ?"),
        (row.is_async, " *"),
        (row.overlapped_ns > 0, " ‖"),
        (row.transfer, " ⇄"),
    ];
    marks
        .into_iter()
        .filter(|&(applies, _)| applies)
        .map(|(_, mark)| mark)
        .collect()
}

fn slowest_label(row: &Row) -> Option<String> {
    let slowest = row.origin.slowest_label.as_ref()?;
    let excess = units::excess(slowest.excess);
    Some(format!("slowest [{}] {excess}", plain(&slowest.label)))
}

/// How the devices of one call compare, without their first calls. The first of `rows` is shown.
pub(super) fn device_gap(rows: &[&Row]) -> Option<String> {
    let later_ns = |row: &&&Row| row.later_calls_ns().or(row.total_ns());
    let slowest = rows
        .iter()
        .rev()
        .max_by_key(later_ns)
        .filter(|_| rows.len() > 1)?;
    let fastest = rows.iter().min_by_key(later_ns)?;
    let (longest, count) = (later_ns(&slowest)?, rows.len());
    let gap = longest - later_ns(&fastest)?;
    let share = gap as f64 / longest.max(1) as f64;
    if share < LEAST_EXCESS {
        return Some(format!("on {count} devices, which took about as long"));
    }
    let [most, least] = if count > 2 {
        ["slowest", "fastest"]
    } else {
        ["slower", "faster"]
    };
    let which = match std::ptr::eq(*slowest, rows[0]) {
        true => String::new(),
        false => format!(
            "after the first call, {} is the ",
            plain(&slowest.clock().to_string())
        ),
    };
    Some(format!(
        "{which}{most} of {count} devices; the {least}, {}, took {} ({}) less",
        plain(&fastest.clock().to_string()),
        marked(
            slowest.is_estimated() || fastest.is_estimated(),
            units::duration(gap)
        ),
        units::percent(share),
    ))
}

/// Sampling alone needs no sentence: the `~` says it.
pub(super) fn untimed<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Option<String> {
    let mut counts = BTreeMap::new();
    // Whether any of the rows has its kernels, and the host's time of those whose stream is unknown.
    let (mut has_kernels, mut on_host) = (false, None::<(u64, bool)>);
    for row in rows {
        row.untimed
            .iter()
            .for_each(|(&reason, &count)| add(&mut counts, reason, count));
        has_kernels |= row.kernel_ns.is_some();
        if let Some(host) = row.host.as_ref().filter(|_| row.time.is_none()) {
            let (ns, estimated) = on_host.unwrap_or_default();
            on_host = Some((
                ns.saturating_add(host.total_ns),
                estimated || host.estimated,
            ));
        }
    }
    if counts.keys().all(|&reason| reason == Reason::Sampling) {
        return None;
    }
    let part = |(&reason, &count): (&Reason, _)| {
        let caveat = match (reason, on_host) {
            (Reason::Capture, _) if !has_kernels => " (graph replays are not in this row)".into(),
            (Reason::UnknownStream, Some((ns, estimated))) => {
                format!(" ({} on the host)", marked(estimated, units::duration(ns)))
            }
            _ => String::new(),
        };
        format!("{} {}{caveat}", units::count(count), plain(reason.as_str()))
    };
    Some(format!(
        "not timed: {}",
        counts.iter().map(part).collect::<Vec<_>>().join(", ")
    ))
}

pub(super) fn recursion(row: &Row) -> Option<String> {
    let calls = row.recursive_calls;
    (calls > 0).then(|| format!("includes {}", units::counted(calls, "recursive call")))
}
