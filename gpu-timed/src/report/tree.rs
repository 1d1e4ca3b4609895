//! A report's rows arranged by caller, and what each subtree adds up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::labels::natural;
use super::{ClockId, Report, Row};

/// The index of the nameless node above the outermost calls.
pub(crate) const ROOT: usize = 0;

pub(crate) struct Tree<'a> {
    /// A caller comes before its callees.
    pub nodes: Vec<Node<'a>>,
    /// What a share of 100% is on each clock.
    pub wholes: BTreeMap<ClockId, u64>,
}

/// One call path.
#[derive(Default)]
pub(crate) struct Node<'a> {
    /// With its label.
    pub name: &'a str,
    pub label: Option<&'a str>,
    /// Tells apart functions of the same name.
    pub site: u32,
    pub parent: usize,
    /// Device rows before host rows, then longest first. Empty for a caller that the report lacks.
    pub rows: Vec<&'a Row>,
    /// Longest first.
    pub children: Vec<usize>,
    /// On each clock, the node's total or that of its callees if greater. Callees can outlast
    /// their caller on another stream, as async tasks, or through a sampling error.
    pub extent: BTreeMap<ClockId, u64>,
    /// The time of the kernels that it and its callees launched.
    pub kernel_ns: u64,
}

impl<'a> Node<'a> {
    /// The name without its label, and the site.
    pub fn function(&self) -> (&'a str, u32) {
        let brackets = self.label.map_or(0, |label| label.len() + " []".len());
        (&self.name[..self.name.len() - brackets], self.site)
    }

    fn find_label(&self) -> Option<&'a str> {
        let inner = self.name.strip_suffix(']')?;
        match self.rows.first() {
            Some(&row) => {
                let label = row.label.as_deref()?;
                inner.strip_suffix(label)?.ends_with(" [").then_some(label)
            }
            None => Some(inner.split_once(" [")?.1),
        }
    }

    /// Its own total on `clock`, or that of its callees if it has none.
    #[cfg(feature = "html")]
    pub fn total_ns(&self, clock: ClockId) -> Option<u64> {
        let own = self.rows.iter().filter(|row| row.clock() == clock);
        let own = own
            .filter_map(|row| row.total_ns())
            .reduce(u64::saturating_add);
        own.or(self.extent.get(&clock).copied())
    }

    /// What siblings are ordered by. A call that only launches kernels is short on the host's clock.
    fn length(&self) -> Option<u64> {
        let own = self.rows.first().and_then(|row| row.total_ns());
        let length = own.or(self.extent.values().copied().max());
        length.max(Some(self.kernel_ns).filter(|&ns| ns > 0))
    }
}

impl<'a> Tree<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self::of(&report.rows, report.excerpt_of.iter().copied())
    }

    /// The tree of `rows`, which a view made from this one. Shares keep their meaning.
    pub fn view<'b>(&self, rows: &'b [Row]) -> Tree<'b> {
        Tree::of(rows, self.wholes.clone())
    }

    fn of(rows: &'a [Row], known_wholes: impl IntoIterator<Item = (ClockId, u64)>) -> Self {
        let mut nodes = vec![Node::default()];
        let mut index = FxHashMap::default();
        for row in rows {
            let mut parent = ROOT;
            for (depth, name) in row.path.iter().enumerate() {
                parent = *index
                    .entry((parent, name, row.sites.get(depth)))
                    .or_insert_with(|| {
                        let child = nodes.len();
                        nodes[parent].children.push(child);
                        nodes.push(Node {
                            name,
                            site: row.sites.get(depth).copied().unwrap_or(0),
                            parent,
                            ..Node::default()
                        });
                        child
                    });
            }
            nodes[parent].rows.push(row);
        }
        for id in (0..nodes.len()).rev() {
            let mut extent = std::mem::take(&mut nodes[id].extent);
            let mut own = BTreeMap::new();
            for row in &nodes[id].rows {
                if let Some(ns) = row.total_ns() {
                    add(&mut own, row.clock(), ns);
                }
            }
            for (clock, ns) in own {
                let longest = extent.entry(clock).or_default();
                *longest = ns.max(*longest);
            }
            let parent = nodes[id].parent;
            for (&clock, &ns) in extent.iter().filter(|_| id != ROOT) {
                add(&mut nodes[parent].extent, clock, ns);
            }
            nodes[id].extent = extent;
            let own = nodes[id].rows.iter().filter_map(|row| row.kernel_ns);
            nodes[id].kernel_ns = own.fold(0, u64::saturating_add).max(nodes[id].kernel_ns);
            if id != ROOT {
                nodes[parent].kernel_ns =
                    nodes[parent].kernel_ns.saturating_add(nodes[id].kernel_ns);
            }
            nodes[id]
                .rows
                .sort_by_key(|row| (row.clock().is_host(), Reverse(row.total_ns()), row.clock()));
            nodes[id].label = nodes[id].find_label();
        }
        let mut wholes = nodes[ROOT].extent.clone();
        wholes.extend(known_wholes);
        let mut tree = Self { nodes, wholes };
        tree.sort_by_key(|node| (Reverse(node.length()), natural(node.name)));
        tree
    }

    /// Reorders siblings. Equal ones keep their order.
    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&Node<'a>) -> K) {
        for id in 0..self.nodes.len() {
            let mut children = std::mem::take(&mut self.nodes[id].children);
            children.sort_by_cached_key(|&child| key(&self.nodes[child]));
            self.nodes[id].children = children;
        }
    }

    /// Puts the labels of each function side by side and in natural order, longest function first.
    pub fn sort_by_label(&mut self) {
        let mut lengths = BTreeMap::new();
        for node in &self.nodes {
            let length = node.length().unwrap_or(0);
            add(&mut lengths, (node.parent, node.function()), length);
        }
        self.sort_by_key(|node| {
            let length = lengths[&(node.parent, node.function())];
            (Reverse(length), node.function(), node.label.map(natural))
        });
    }

    /// The nodes from `top` down, each followed by its callees.
    pub fn walk(&self, top: usize) -> impl Iterator<Item = &Node<'a>> {
        let mut stack = vec![top];
        std::iter::from_fn(move || {
            let node = &self.nodes[stack.pop()?];
            stack.extend(node.children.iter().rev());
            Some(node)
        })
    }

    pub fn share(&self, clock: ClockId, ns: u64) -> Option<f64> {
        let whole = *self.wholes.get(&clock)?;
        (whole > 0).then(|| ns as f64 / whole as f64)
    }

    /// Whether the extent of `node` on `clock` rests on an estimate.
    pub fn extent_is_estimate(&self, node: &Node, clock: ClockId) -> bool {
        let own = || node.rows.iter().filter(|row| row.clock() == clock);
        let total = own().filter_map(|row| row.total_ns());
        let Some(&extent) = node.extent.get(&clock) else {
            return false;
        };
        let mut callees = node.children.iter().map(|&id| &self.nodes[id]);
        own().any(|row| row.is_estimated())
            || total.fold(0, u64::saturating_add) < extent
                && callees.any(|callee| self.extent_is_estimate(callee, clock))
    }

    /// Whether the self time of `row`, one of the rows of `node`, rests on an estimate.
    pub fn self_is_estimate(&self, node: &Node, row: &Row) -> bool {
        let Some(time) = &row.time else { return false };
        // A file from before `running` does not say, so any callee on the same clock may be in it.
        let callees = node.children.iter().flat_map(|&id| &self.nodes[id].rows);
        let mut subtracted = callees.filter(|it| it.clock() == row.clock() && !it.is_async);
        time.self_estimated
            || time.estimated
            || row.running.is_none() && subtracted.any(|it| it.is_estimated())
    }

    /// Each clock's `[compute, transfer]` time. What a transfer calls is transfer too.
    pub fn compute_and_transfer(&self) -> BTreeMap<ClockId, [u64; 2]> {
        let mut sums = BTreeMap::<_, [u64; 2]>::new();
        for (id, node) in self.nodes.iter().enumerate() {
            for row in &node.rows {
                let Some(time) = &row.time else { continue };
                let callers = self.callers(id).flat_map(|id| &self.nodes[id].rows);
                if callers
                    .filter(|it| it.clock() == row.clock())
                    .any(|caller| caller.transfer)
                {
                    continue;
                }
                let [compute, transfer] = sums.entry(row.clock()).or_default();
                if row.transfer {
                    *transfer = transfer.saturating_add(time.total_ns);
                } else {
                    *compute = compute.saturating_add(time.self_ns);
                }
            }
        }
        sums
    }

    /// Innermost first.
    pub fn callers(&self, id: usize) -> impl Iterator<Item = usize> {
        let parent = |&id: &usize| (id != ROOT).then(|| self.nodes[id].parent);
        std::iter::successors(parent(&id), parent)
    }
}

impl Row {
    /// The total without first calls, unless there is nothing else.
    pub(crate) fn later_calls_ns(&self) -> Option<u64> {
        let time = self.time.as_ref()?;
        time.total_ns
            .checked_sub(time.first_calls_ns())
            .filter(|&ns| ns > 0)
    }

    pub(crate) fn is_estimated(&self) -> bool {
        self.time.as_ref().is_some_and(|time| time.estimated)
    }
}

/// Sums saturate, since a file may hold any numbers.
pub(crate) fn add<K: Ord>(sums: &mut BTreeMap<K, u64>, key: K, amount: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(amount);
}
