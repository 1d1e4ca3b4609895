//! A report's rows arranged by caller, and what each subtree adds up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Clock, Report, Row};

/// The index of the nameless node above the outermost calls.
pub(crate) const ROOT: usize = 0;

pub(crate) struct Tree<'a> {
    /// A caller comes before its callees.
    pub nodes: Vec<Node<'a>>,
    /// What a share of 100% is on each clock.
    pub wholes: BTreeMap<Clock, u64>,
}

/// One call path.
#[derive(Default)]
pub(crate) struct Node<'a> {
    pub name: &'a str,
    pub parent: usize,
    /// Device rows before host rows, then longest first. Empty for a caller that the report lacks.
    pub rows: Vec<&'a Row>,
    /// Longest first.
    pub children: Vec<usize>,
    /// On each clock, the node's total or that of its callees if greater. Callees can outlast
    /// their caller on another stream, as async tasks, or through a sampling error.
    pub extent: BTreeMap<Clock, u64>,
}

impl<'a> Tree<'a> {
    pub fn new(report: &'a Report) -> Self {
        let mut nodes = vec![Node::default()];
        let mut index = FxHashMap::default();
        for row in &report.rows {
            let mut parent = ROOT;
            for (depth, name) in row.path.iter().enumerate() {
                parent = *index
                    .entry((parent, name, row.sites.get(depth)))
                    .or_insert_with(|| {
                        let child = nodes.len();
                        nodes[parent].children.push(child);
                        nodes.push(Node {
                            name,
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
            nodes[id]
                .rows
                .sort_by_key(|row| (row.clock().is_host(), Reverse(row.total_ns()), row.clock()));
        }
        let mut wholes = nodes[ROOT].extent.clone();
        wholes.extend(report.excerpt_of.iter().copied());
        let mut tree = Self { nodes, wholes };
        tree.sort_by_key(|node| {
            let own = node.rows.first().and_then(|row| row.total_ns());
            (
                Reverse(own.or(node.extent.values().copied().max())),
                node.name,
            )
        });
        tree
    }

    /// Reorders siblings. Equal ones keep their order.
    pub fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&Node<'a>) -> K) {
        for id in 0..self.nodes.len() {
            let mut children = std::mem::take(&mut self.nodes[id].children);
            children.sort_by_key(|&child| key(&self.nodes[child]));
            self.nodes[id].children = children;
        }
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

    pub fn share(&self, clock: Clock, ns: u64) -> Option<f64> {
        let whole = *self.wholes.get(&clock)?;
        (whole > 0).then(|| ns as f64 / whole as f64)
    }

    /// Each clock's `[compute, transfer]` time. What a transfer calls is transfer too.
    pub fn compute_and_transfer(&self) -> BTreeMap<Clock, [u64; 2]> {
        let mut sums = BTreeMap::<_, [u64; 2]>::new();
        for (id, node) in self.nodes.iter().enumerate() {
            for row in &node.rows {
                let Some(time) = &row.time else { continue };
                let callers = self.callers(id).flat_map(|caller| &caller.rows);
                let callers: Vec<_> = callers.filter(|it| it.clock() == row.clock()).collect();
                if callers.iter().any(|caller| caller.transfer) {
                    continue;
                }
                // An async call is not subtracted from its caller, whose own time so holds it.
                let inner = callers.iter().rev().skip(1).copied();
                let in_caller = !callers.is_empty() && inner.chain([row]).any(|it| it.is_async);
                let [compute, transfer] = sums.entry(row.clock()).or_default();
                if row.transfer {
                    *transfer = transfer.saturating_add(time.total_ns);
                } else if !in_caller {
                    *compute = compute.saturating_add(time.self_ns);
                }
            }
        }
        sums
    }

    /// Innermost first.
    fn callers(&self, id: usize) -> impl Iterator<Item = &Node<'a>> {
        let parent = |&id: &usize| (id != ROOT).then(|| self.nodes[id].parent);
        std::iter::successors(parent(&id), parent).map(|id| &self.nodes[id])
    }
}

/// Sums saturate, since a file may hold any numbers.
pub(crate) fn add<K: Ord>(sums: &mut BTreeMap<K, u64>, key: K, amount: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(amount);
}

/// How far the slowest of several ranks is from the others.
pub(crate) struct Straggler {
    pub rank: u32,
    pub ns: u64,
    pub median_ns: u64,
}

impl Straggler {
    /// `None` for fewer than two ranks.
    pub fn among(totals: impl IntoIterator<Item = (u32, u64)>) -> Option<Self> {
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|&(rank, ns)| (ns, Reverse(rank)));
        let &(rank, ns) = totals.last().filter(|_| totals.len() > 1)?;
        let median_ns = totals[(totals.len() - 1) / 2]
            .1
            .midpoint(totals[totals.len() / 2].1);
        Some(Self {
            rank,
            ns,
            median_ns,
        })
    }

    /// The distance from the median, as a share of it.
    pub fn excess(&self) -> f64 {
        (self.ns - self.median_ns) as f64 / self.median_ns.max(1) as f64
    }
}
