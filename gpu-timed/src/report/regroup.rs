//! The views that put several call paths into one row. Each takes a tree and gives new rows.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::straggler::Straggler;
use super::sum::RowSum;
use super::tree::{Node, ROOT, Tree};
use super::{Row, labels};

/// What a view knows about a row that it made. No file holds it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Origin {
    /// A number for each call path of the complete report that is in the row, in ascending order.
    pub paths: Vec<usize>,
    pub slowest_label: Option<SlowestLabel>,
    pub sums_labels: bool,
}

/// Of the labels in one row, that with the longest mean call. First calls do not count, or the
/// layer that happens to compile the kernels would always be named.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SlowestLabel {
    pub label: String,
    pub among: usize,
    pub mean_ns: u64,
    /// The distance from the median label, as a share of it.
    pub excess: f64,
}

/// Which of a function's labels become one row.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merge {
    #[cfg(feature = "html")]
    Nothing,
    /// Each long numbered series.
    Many,
    #[cfg(feature = "html")]
    All,
}

impl Tree<'_> {
    /// The tree with many labels as one row and their callees summed beneath it, or `None` if no
    /// function has many.
    pub fn with_labels_folded(&self) -> Option<Vec<Row>> {
        let groups = Groups::below(self, self.nodes[ROOT].children.clone(), Merge::Many);
        let changes = groups.groups.iter().any(|group| group.merges_labels);
        changes.then(|| groups.into_rows())
    }

    /// The subtrees of `tops` as the outermost calls. Paths that become the same are summed.
    #[cfg(feature = "cli")]
    pub fn subtrees(&self, tops: Vec<usize>, merge: Merge) -> Vec<Row> {
        Groups::below(self, tops, merge).into_rows()
    }

    /// One row for each function and clock, whatever called it.
    #[cfg(feature = "html")]
    pub fn flat(&self, merge: Merge) -> Vec<Row> {
        let mut groups = Groups::new(self);
        groups.place(ROOT, &Vec::from_iter(1..self.nodes.len()), merge);
        groups.into_rows()
    }
}

/// The call paths of a view, each made of nodes of the tree.
struct Groups<'a> {
    tree: &'a Tree<'a>,
    groups: Vec<Group>,
    /// The group of each node.
    places: Vec<usize>,
}

#[derive(Default)]
struct Group {
    steps: Vec<(String, u32)>,
    members: Vec<usize>,
    merges_labels: bool,
}

impl<'a> Groups<'a> {
    fn new(tree: &'a Tree<'a>) -> Self {
        Self {
            tree,
            groups: vec![Group::default()],
            places: vec![ROOT; tree.nodes.len()],
        }
    }

    fn below(tree: &'a Tree<'a>, tops: Vec<usize>, merge: Merge) -> Self {
        let mut groups = Self::new(tree);
        groups.place(ROOT, &tops, merge);
        let mut next = ROOT + 1;
        while let Some(group) = groups.groups.get(next) {
            let callees = group
                .members
                .iter()
                .flat_map(|&id| &tree.nodes[id].children);
            groups.place(next, &Vec::from_iter(callees.copied()), merge);
            next += 1;
        }
        groups
    }

    /// Makes `ids` the callees of the group `parent`.
    fn place(&mut self, parent: usize, ids: &[usize], merge: Merge) {
        let nodes = &self.tree.nodes;
        let mut labels = FxHashMap::<_, BTreeSet<_>>::default();
        for node in ids.iter().map(|&id| &nodes[id]) {
            labels
                .entry(node.function())
                .or_default()
                .extend(node.label);
        }
        let summaries: FxHashMap<_, _> = labels
            .into_iter()
            .map(|(function, labels)| (function, labels::summaries(&labels)))
            .collect();
        let merged_name = |node: &Node| {
            let (function @ (name, _), label) = (node.function(), node.label?);
            match merge {
                #[cfg(feature = "html")]
                Merge::Nothing => None,
                Merge::Many => Some(format!(
                    "{name} [{}]",
                    summaries.get(&function)?.get(label)?
                )),
                #[cfg(feature = "html")]
                Merge::All => Some(name.to_owned()),
            }
        };
        let mut index = FxHashMap::default();
        for &id in ids {
            let merged = merged_name(&nodes[id]);
            let merges_labels = merged.is_some();
            let name = merged.unwrap_or_else(|| nodes[id].name.into());
            let place = *index
                .entry((name, nodes[id].site))
                .or_insert_with_key(|step| {
                    let mut steps = self.groups[parent].steps.clone();
                    steps.push(step.clone());
                    self.groups.push(Group {
                        steps,
                        ..Group::default()
                    });
                    self.groups.len() - 1
                });
            self.groups[place].members.push(id);
            self.groups[place].merges_labels |= merges_labels;
            self.places[id] = place;
        }
    }

    fn into_rows(mut self) -> Vec<Row> {
        let mut groups = std::mem::take(&mut self.groups);
        groups.sort_by(|a, b| a.steps.cmp(&b.steps));
        let mut rows = Vec::new();
        for group in &groups {
            let mut alike = BTreeMap::<_, Vec<_>>::new();
            for &id in &group.members {
                for row in &self.tree.nodes[id].rows {
                    let key = (&row.function, row.clock());
                    alike.entry(key).or_default().push((id, *row));
                }
            }
            rows.extend(alike.values().map(|parts| self.sum(group, parts)));
        }
        rows
    }

    /// `parts` are rows of one function on one clock, each with its node.
    fn sum(&self, group: &Group, parts: &[(usize, &Row)]) -> Row {
        let tree = self.tree;
        // A call inside another call of the same row is recursion: its time is in the total already.
        let (nested, outer): (Vec<_>, Vec<_>) = parts.iter().partition(|&&(id, row)| {
            let callers = tree.callers(id);
            let in_group = callers.filter(|&caller| self.places[caller] == self.places[id]);
            let mut rows = in_group.flat_map(|caller| &tree.nodes[caller].rows);
            rows.any(|it| {
                (&it.function, it.clock()) == (&row.function, row.clock())
                    && (it.timed > 0 || it.kernel_ns.is_some())
            })
        });
        let mut sum = match outer[..] {
            [&(_, only)] => only.clone(),
            _ => {
                let mut sum = RowSum::new(parts[0].1);
                outer.iter().for_each(|(_, row)| sum.add(row));
                sum.finish()
            }
        };
        for &(_, row) in nested {
            let calls = row.calls.saturating_add(row.recursive_calls);
            sum.recursive_calls = sum.recursive_calls.saturating_add(calls);
            sum.add_kernels(row);
            if let Some((sum, time)) = sum.time.as_mut().zip(row.time.as_ref()) {
                sum.self_ns = sum.self_ns.saturating_add(time.self_ns);
            }
            let sums = [&mut sum.bytes, &mut sum.flops, &mut sum.items];
            for (sum, amount) in sums.into_iter().zip([row.bytes, row.flops, row.items]) {
                *sum = amount.map(|amount| sum.unwrap_or(0.0) + amount).or(*sum);
            }
        }
        if let Some(time) = &mut sum.time {
            let is_estimate = |&(id, row): &(_, _)| tree.self_is_estimate(&tree.nodes[id], row);
            time.self_estimated = parts.iter().any(is_estimate);
        }
        (sum.path, sum.sites) = group.steps.iter().cloned().unzip();
        let paths = parts.iter().flat_map(|&(id, row)| row.original_paths(id));
        sum.origin.paths = Vec::from_iter(BTreeSet::from_iter(paths));
        if group.merges_labels {
            (sum.label, sum.origin.sums_labels) = (None, true);
            sum.origin.slowest_label = slowest_label(outer.iter().map(|&&(_, row)| row));
        }
        sum
    }
}

impl Row {
    /// The numbers of [`Origin::paths`], for a row of the node `id`.
    pub(crate) fn original_paths(&self, id: usize) -> Vec<usize> {
        match self.origin.paths.is_empty() {
            true => vec![id],
            false => self.origin.paths.clone(),
        }
    }
}

fn slowest_label<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<SlowestLabel> {
    let mut sums = BTreeMap::new();
    for (label, row) in rows.filter_map(|row| Some((row.label.as_deref()?, row))) {
        sums.entry(label)
            .or_insert_with(|| RowSum::new(row))
            .add(row);
    }
    // A label's only call is its first.
    let mean = |(label, sum): (_, RowSum)| {
        Some(sum.finish())
            .filter(|it| it.timed > 1)?
            .time
            .map(|it| (label, it.mean_ns))
    };
    let mut sums = Vec::from_iter(sums.into_iter().filter_map(mean));
    sums.sort_by_cached_key(|&(label, _)| labels::natural(label));
    let slowest =
        Straggler::among((0..).zip(sums.iter().map(|it| it.1))).filter(|it| it.among > 2)?;
    Some(SlowestLabel {
        label: sums[slowest.rank as usize].0.into(),
        among: sums.len(),
        mean_ns: slowest.ns,
        excess: slowest.excess(),
    })
}
