//! The views of a report as the page's script reads them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::export::columns::Column;
use crate::export::sheet;
use crate::export::text::{differences, plain};
use crate::report::straggler::later_calls_by_rank;
use crate::report::tree::{Node, ROOT, Tree};
use crate::report::{ClockId, Row, Time, units};

/// Views have most of their rows in common, so each distinct row is written once.
pub(super) struct Data<'a> {
    /// The script knows a clock by its position here, since its name may be any text.
    clocks: &'a [ClockId],
    /// The same for a kernel, whose name is long.
    kernels: &'a FxHashMap<(&'a str, ClockId), usize>,
    rows: FxHashMap<String, usize>,
    views: Vec<String>,
}

#[derive(Serialize)]
struct PageNode<'a> {
    name: String,
    /// What tells the name from those beside it, for a narrow bar.
    #[serde(skip_serializing_if = "String::is_empty")]
    short: String,
    children: &'a [usize],
    /// What a search looks in, if the name has words of ours such as `30 labels`.
    #[serde(skip_serializing_if = "Option::is_none")]
    words: Option<String>,
    /// By clock: the nanoseconds that its bar has room for, its total, and whether that is an estimate.
    extent: BTreeMap<usize, (u64, u64, bool)>,
    rows: Vec<usize>,
    /// The call paths that it sums, by which the script finds it in another view.
    paths: BTreeSet<usize>,
}

#[derive(Serialize)]
struct PageRow<'a> {
    clock: usize,
    /// The row before it stands for it, unless the reader has chosen a device.
    repeats: bool,
    /// The remarks that it has while it stands for others.
    #[serde(skip_serializing_if = "Option::is_none")]
    devices: Option<[Option<String>; 3]>,
    marks: String,
    source: String,
    remarks: Vec<String>,
    /// The reasons that a figure lacks calls, with their counts.
    untimed: Vec<(String, u64)>,
    cells: [Option<(String, f64)>; Column::ALL.len()],
    histogram: &'a [(u64, u64)],
    /// Which calls the histogram holds.
    caption: Option<String>,
    ranks: BTreeMap<u32, u64>,
    /// Each kernel's position, calls and nanoseconds.
    kernels: Vec<(usize, u64, u64)>,
}

impl<'a> Data<'a> {
    pub fn new(clocks: &'a [ClockId], kernels: &'a FxHashMap<(&'a str, ClockId), usize>) -> Self {
        Self {
            clocks,
            kernels,
            rows: FxHashMap::default(),
            views: Vec::new(),
        }
    }

    /// Adds a view, and gives its position.
    pub fn add(&mut self, tree: &Tree) -> serde_json::Result<usize> {
        let mut nodes = Vec::new();
        for ((id, node), short) in tree.nodes.iter().enumerate().zip(short_names(tree)) {
            let calls = node.rows.chunk_by(|a, b| sheet::are_one_call(a, b));
            let rows = calls.flat_map(|rows| (0..rows.len()).map(move |at| (rows, at)));
            let rows = rows.map(|(rows, at)| self.row(tree, node, rows, at));
            let rows = rows.collect::<Result<_, _>>()?;
            let extent = node.extent.iter().map(|(&clock, &ns)| {
                let (total_ns, is_estimate) = match id {
                    ROOT => (tree.wholes.get(&clock).copied(), None),
                    _ => {
                        let own = node
                            .rows
                            .iter()
                            .filter(|it| it.clock() == clock && it.time.is_some());
                        (node.total_ns(clock), own.map(|it| it.is_estimated()).max())
                    }
                };
                let is_estimate =
                    is_estimate.unwrap_or_else(|| tree.extent_is_estimate(node, clock));
                (
                    self.position(clock),
                    (ns, total_ns.unwrap_or(ns), is_estimate),
                )
            });
            let is_sum = node.rows.iter().any(|row| row.origin.sums_labels);
            let counted = node.name.strip_suffix(" labels]").filter(|_| is_sum);
            nodes.push(PageNode {
                name: plain(node.name),
                short: plain(short),
                words: counted
                    .and_then(|it| it.rsplit_once(" ["))
                    .map(|it| plain(it.0)),
                children: &node.children,
                extent: extent.collect(),
                rows,
                paths: node
                    .rows
                    .iter()
                    .flat_map(|row| row.original_paths(id))
                    .collect(),
            });
        }
        self.views.push(serde_json::to_string(&nodes)?);
        Ok(self.views.len() - 1)
    }

    /// Two arrays with a comma between them: the rows and the views.
    pub fn into_json(self) -> String {
        let mut rows = vec![""; self.rows.len()];
        for (row, &position) in &self.rows {
            rows[position] = row;
        }
        format!("[{}],[{}]", rows.join(","), self.views.join(","))
    }

    fn position(&self, clock: ClockId) -> usize {
        let position = self.clocks.iter().position(|&it| it == clock);
        position.unwrap_or(0)
    }

    /// Adds one of `rows`, which are the same calls on several devices.
    fn row(
        &mut self,
        tree: &Tree,
        node: &Node,
        rows: &[&Row],
        at: usize,
    ) -> serde_json::Result<usize> {
        let row = rows[at];
        let slowest = row.origin.slowest_label.as_ref().map(|slowest| {
            format!(
                "slowest of {}: [{}], {} a call ({} from the median)",
                slowest.among,
                plain(&slowest.label),
                units::duration(slowest.mean_ns),
                units::excess(slowest.excess),
            )
        });
        let remarks = [slowest, sheet::untimed([row]), sheet::recursion(row)];
        let untimed = row.untimed.iter().map(|(it, &n)| (plain(it.as_str()), n));
        let cell = |column: Column| column.cell(tree, node, row).map(|it| (it.text, it.value));
        let json = serde_json::to_string(&PageRow {
            clock: self.position(row.clock()),
            repeats: at > 0,
            devices: (at == 0 && rows.len() > 1).then(|| {
                [
                    sheet::device_gap(rows),
                    sheet::untimed(rows.iter().copied()),
                    sheet::recursion(row),
                ]
            }),
            marks: sheet::marks(row),
            source: plain(&format!(
                "{} at {}:{}, stream source: {}",
                row.function,
                row.file,
                row.line,
                row.stream_source.as_str(),
            )),
            remarks: remarks.into_iter().flatten().collect(),
            untimed: untimed.collect(),
            cells: Column::ALL.map(cell),
            histogram: row.time.as_ref().map_or(&[], |time| &time.histogram),
            caption: row.time.as_ref().map(|time| histogram_caption(row, time)),
            ranks: later_calls_by_rank(&[row]),
            kernels: Vec::from_iter(row.kernels.iter().map(|it| {
                (
                    self.kernels[&(&*it.name, it.clock())],
                    it.calls,
                    it.total_ns,
                )
            })),
        })?;
        let next = self.rows.len();
        Ok(*self.rows.entry(json).or_insert(next))
    }
}

fn histogram_caption(row: &Row, time: &Time) -> String {
    let (first, all) = (
        units::duration(time.first_ns),
        units::counted(row.calls, "call"),
    );
    let shown = u64::try_from(time.weight()).unwrap_or(u64::MAX);
    if shown == 0 {
        return match row.timed {
            1 => format!("One call was timed, and took {first}."),
            _ => "The file has no histogram of this row.".into(),
        };
    }
    let left_out = match time.first_calls_ns() {
        ns if ns == 0 || ns == time.total_ns && shown == row.timed => String::new(),
        ns if ns == time.first_ns => format!(" The first call ({first}) is left out."),
        _ => format!(" The first call of each row in this sum (up to {first}) is left out."),
    };
    match time.estimated {
        true => format!(
            "Estimated from the {} timed of {all}.{left_out}",
            units::count(row.timed)
        ),
        false => format!("{} of {all}.{left_out}", units::count(shown)),
    }
}

/// For each node, the part of its name that differs from the function's other labels under its
/// caller or, with no label, from the caller's other functions. Empty if that is the whole name.
fn short_names<'a>(tree: &Tree<'a>) -> Vec<&'a str> {
    let mut siblings = FxHashMap::<_, Vec<_>>::default();
    for (id, node) in tree.nodes.iter().enumerate().skip(1) {
        let function = node.label.map(|_| node.function());
        siblings
            .entry((node.parent, function))
            .or_default()
            .push(id);
    }
    let mut short = vec![""; tree.nodes.len()];
    for ids in siblings.into_values() {
        let names = Vec::from_iter(ids.iter().map(|&id| tree.nodes[id].name));
        for (id, [_, own, _]) in ids.into_iter().zip(differences(&names)) {
            if own != tree.nodes[id].name {
                short[id] = own;
            }
        }
    }
    short
}
