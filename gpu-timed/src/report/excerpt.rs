//! Smaller reports cut from a complete one, for `gpu-timed show`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::regroup::Merge;
use super::tree::{Node, ROOT, Tree};
use super::{Kernel, Note, NoteKind, Report, Row, units};

impl Report {
    /// Keeps the rows that `keep` accepts. Shares stay those of the complete report.
    pub(crate) fn filter(
        &mut self,
        description: &str,
        with_callers: bool,
        keep: impl Fn(&Row) -> bool,
    ) {
        let callers = if with_callers {
            " and their callers"
        } else {
            ""
        };
        let text = format!("Only the rows that match {description}{callers} are here.");
        self.become_excerpt(text, |tree| {
            let has_match =
                |&id: &usize| with_callers && tree.nodes[id].rows.iter().any(|row| keep(row));
            let callers = (0..tree.nodes.len())
                .filter(has_match)
                .flat_map(|id| tree.callers(id));
            let callers = callers
                .flat_map(|id| &tree.nodes[id].rows)
                .map(|&row| std::ptr::from_ref(row));
            let callers = FxHashSet::from_iter(callers);
            rows_where(tree, |row| {
                keep(row) || callers.contains(&std::ptr::from_ref(row))
            })
        });
    }

    /// Keeps the outermost `depth` levels. A row's time still holds its callees', and the last
    /// level takes over their kernels.
    pub(crate) fn limit_depth(&mut self, depth: usize) {
        if self.rows.iter().any(|row| row.path.len() > depth) {
            let text = format!("Calls deeper than level {depth} are left out.");
            let mut deeper = FxHashMap::<_, Vec<_>>::default();
            for row in self.rows.iter_mut().filter(|row| row.path.len() > depth) {
                let caller = (
                    row.path[..depth].to_vec(),
                    Vec::from_iter(row.sites.iter().copied().take(depth)),
                );
                deeper.entry(caller).or_default().append(&mut row.kernels);
            }
            self.become_excerpt(text, |tree| rows_where(tree, |row| row.path.len() <= depth));
            for row in &mut self.rows {
                let callees = deeper.remove(&(row.path.clone(), row.sites.clone()));
                row.kernels = Kernel::sum(row.kernels.iter().chain(callees.iter().flatten()));
            }
        }
    }

    /// Keeps the calls that `path` names and their callees. Shares become shares of those calls.
    pub(crate) fn keep_subtree(&mut self, path: &str) {
        let tops = find(&Tree::new(self), path);
        let text = match tops.len() {
            0 => format!("No call path matches `{path}`."),
            1 => format!("Only `{path}` and its callees are here, and shares are of its time."),
            count => format!(
                "Only the {} that match `{path}` and their callees are here, and shares are of their time.",
                units::counted(count as u64, "call path")
            ),
        };
        self.become_excerpt(text, |tree| tree.subtrees(tops, Merge::Nothing));
        self.excerpt_of.clear();
        // Callees on other streams can add up to more than the calls themselves.
        let tree = Tree::new(self);
        let tops = || tree.nodes[ROOT].children.iter().map(|&id| &tree.nodes[id]);
        let whole = |&clock| {
            (
                clock,
                tops()
                    .filter_map(|top| top.total_ns(clock))
                    .fold(0, u64::saturating_add),
            )
        };
        self.excerpt_of = tree.wholes.keys().map(whole).collect();
    }

    /// Leaves one row for each function and clock, whatever called it.
    pub(crate) fn flatten(&mut self, merge: Merge) {
        let text = "Each row sums a function over all its callers, so totals overlap.";
        self.become_excerpt(text.into(), |tree| tree.flat(merge));
    }

    /// Leaves one row for each function under each caller, whatever its label.
    pub(crate) fn merge_labels(&mut self) {
        let text = "Each row sums a function over all its labels.";
        self.become_excerpt(text.into(), |tree| {
            tree.subtrees(tree.nodes[ROOT].children.clone(), Merge::All)
        });
    }

    fn become_excerpt(&mut self, text: String, rows: impl FnOnce(&Tree) -> Vec<Row>) {
        let tree = Tree::new(self);
        (self.rows, self.excerpt_of) = (rows(&tree), tree.wholes.into_iter().collect());
        self.notes.push(Note::new(NoteKind::Excerpt, text));
    }
}

fn rows_where(tree: &Tree, keep: impl Fn(&Row) -> bool) -> Vec<Row> {
    let mut rows = Vec::new();
    for node in &tree.nodes {
        for &row in node.rows.iter().filter(|row| keep(row)) {
            let mut kept = row.clone();
            // The callee that makes it an estimate may be among those that go.
            if let Some(time) = &mut kept.time {
                time.self_estimated = tree.self_is_estimate(node, row);
            }
            rows.push(kept);
        }
    }
    rows
}

/// The outermost nodes that `path` names. Each of its parts is looked for below the one before.
fn find(tree: &Tree, path: &str) -> Vec<usize> {
    let path = path.to_lowercase();
    // A `>` without spaces may belong to a name such as `Cache<T>::get`, so that is tried first.
    let along = |separator| {
        let parts = path.split(separator).map(str::trim);
        parts.fold(vec![ROOT], |callers, part| find_below(tree, &callers, part))
    };
    let found = along(" > ");
    if found.is_empty() { along(">") } else { found }
}

/// A whole name, function or label comes before a part of one, so that `1` does not find `21`.
fn find_below(tree: &Tree, callers: &[usize], wanted: &str) -> Vec<usize> {
    let outermost = |matches: &dyn Fn(&Node) -> bool| {
        let callees = |&id: &usize| tree.nodes[id].children.iter().copied();
        let (mut found, mut stack) = (Vec::new(), Vec::from_iter(callers.iter().flat_map(callees)));
        while let Some(id) = stack.pop() {
            match matches(&tree.nodes[id]) {
                true => found.push(id),
                false => stack.extend(callees(&id)),
            }
        }
        found
    };
    let whole = outermost(&|node| {
        let mut names = [node.name, node.function().0].into_iter().chain(node.label);
        names.any(|name| name.to_lowercase() == wanted)
    });
    match whole.is_empty() {
        true => outermost(&|node| node.name.to_lowercase().contains(wanted)),
        false => whole,
    }
}
