//! Which of several ranks or labels is the slowest. First calls never count, or whichever happens to
//! compile the kernels would be named.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Row;
use super::tree::{Node, Tree, add};

/// Times that differ by less than this share are equal.
pub(crate) const LEAST_EXCESS: f64 = 0.005;

pub(crate) struct Straggler {
    pub rank: u32,
    pub among: usize,
    pub ns: u64,
    /// Of two, this is the other.
    pub median_ns: u64,
}

impl Straggler {
    /// `None` if the longest is no longer than the median.
    pub fn among(totals: impl IntoIterator<Item = (u32, u64)>) -> Option<Self> {
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|&(rank, ns)| (ns, Reverse(rank)));
        let (&(rank, ns), among) = (totals.last()?, totals.len());
        let upper = if among == 2 { 0 } else { among / 2 };
        let median_ns = totals[(among - 1) / 2].1.midpoint(totals[upper].1);
        Some(Self {
            rank,
            among,
            ns,
            median_ns,
        })
        .filter(|it| it.excess() >= LEAST_EXCESS)
    }

    /// The slowest rank in the rows of one call path. Ranks mostly use a device each.
    pub fn of_ranks(rows: &[&Row]) -> Option<Self> {
        Self::among(later_calls_by_rank(rows))
    }

    /// The distance from the median, as a share of it.
    pub fn excess(&self) -> f64 {
        self.lead_ns() as f64 / self.median_ns.max(1) as f64
    }

    fn lead_ns(&self) -> u64 {
        self.ns - self.median_ns
    }
}

/// Each rank's time in `rows`, without its first calls.
pub(crate) fn later_calls_by_rank(rows: &[&Row]) -> BTreeMap<u32, u64> {
    let mut totals = BTreeMap::new();
    for row in rows {
        for (&rank, &ns) in &row.rank_totals_ns {
            let first_ns = row.rank_first_ns.get(&rank).copied().unwrap_or(0);
            add(&mut totals, rank, ns.saturating_sub(first_ns));
        }
    }
    totals
}

impl<'a> Tree<'a> {
    /// The rank that is furthest behind the others in any one call path, with that path's rows.
    ///
    /// Ranks that wait for each other have equal totals. But the others wait alike, so only the slow
    /// one stands out from the median, in the function in which it is slow.
    pub fn slowest_rank(&self) -> Option<(Straggler, Vec<&'a Row>)> {
        let rows = || {
            self.nodes
                .iter()
                .flat_map(|node| &node.rows)
                .filter(|row| row.time.is_some())
        };
        let is_host = rows().all(|row| row.clock().is_host());
        let has_later_calls = rows().any(|row| !row.rank_first_ns.is_empty());
        let counts = |row: &&Row| {
            let is_warm = !has_later_calls || !row.rank_first_ns.is_empty();
            row.clock().is_host() == is_host && !row.transfer && is_warm
        };
        let straggler = |node: &Node<'a>| {
            let rows = Vec::from_iter(node.rows.iter().copied().filter(counts));
            Some((Straggler::of_ranks(&rows)?, rows))
        };
        let all = Vec::from_iter(self.nodes.iter().filter_map(straggler));
        let most_ns = all.iter().map(|it| it.0.lead_ns()).max()?;
        // Of those that show nearly as much, the outermost says most.
        let near = all
            .into_iter()
            .filter(|it| it.0.lead_ns() >= most_ns - most_ns / 10);
        near.min_by_key(|(it, rows)| (rows[0].path.len(), Reverse(it.lead_ns())))
    }
}
