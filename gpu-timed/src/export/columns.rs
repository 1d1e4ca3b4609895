//! The columns that the table, Markdown and HTML share.

use super::caption::is_estimated;
use crate::report::tree::{Node, Straggler, Tree, add};
use crate::report::{Row, units};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Clock,
    Calls,
    Timed,
    Total,
    Share,
    SelfTime,
    P50,
    P99,
    First,
    HostP50,
    Idle,
    SlowestRank,
    Rate,
}

/// A figure as it is shown, and as it is sorted.
#[derive(Clone, serde::Serialize)]
pub(super) struct Cell {
    pub text: String,
    pub value: f64,
}

/// What stands for the total of a row in which no call was timed.
pub(super) const ABSENT: &str = "-";

impl Column {
    pub const ALL: [Self; 13] = [
        Self::Clock,
        Self::Calls,
        Self::Timed,
        Self::Total,
        Self::Share,
        Self::SelfTime,
        Self::P50,
        Self::P99,
        Self::First,
        Self::HostP50,
        Self::Idle,
        Self::SlowestRank,
        Self::Rate,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Clock => "on",
            Self::Calls => "calls",
            Self::Timed => "timed",
            Self::Total => "total",
            Self::Share => "share",
            Self::SelfTime => "self",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::First => "first",
            Self::HostP50 => "host p50",
            Self::Idle => "idle",
            Self::SlowestRank => "slowest",
            Self::Rate => "rate",
        }
    }

    pub fn is_left_aligned(self) -> bool {
        matches!(self, Self::Clock | Self::SlowestRank | Self::Rate)
    }

    /// The cell of `row`, one of the rows of `node`.
    pub fn cell(self, tree: &Tree, node: &Node, row: &Row) -> Option<Cell> {
        let cell = |text, value| Cell { text, value };
        let count = |n| cell(units::count(n), n as f64);
        let share = |share| cell(units::percent(share), share);
        let duration = |ns| cell(units::duration(ns), ns as f64);
        let sum = |estimated, ns| {
            let mark = if estimated { "~" } else { "" };
            cell(format!("{mark}{}", units::duration(ns)), ns as f64)
        };
        let time = row.time.as_ref();
        Some(match self {
            Self::Clock => cell(row.clock().to_string(), 0.0),
            Self::Calls => count(row.calls),
            Self::Timed if row.timed == row.calls => return None,
            Self::Timed => count(row.timed),
            Self::Total => time.map_or(cell(ABSENT.into(), -1.0), |time| {
                sum(time.estimated, time.total_ns)
            }),
            Self::Share => share(tree.share(row.clock(), time?.total_ns)?),
            Self::SelfTime => {
                let callees = node.children.iter().flat_map(|&id| &tree.nodes[id].rows);
                let mut subtracted = callees.filter(|it| it.clock() == row.clock() && !it.is_async);
                sum(
                    is_estimated(row) || subtracted.any(|it| is_estimated(it)),
                    time?.self_ns,
                )
            }
            Self::P50 => duration(time?.p50_ns),
            // Of one call, these would only repeat the median.
            Self::P99 | Self::First if row.timed < 2 => return None,
            Self::P99 => duration(time?.p99_ns),
            Self::First => duration(time?.first_ns),
            Self::HostP50 if row.clock().is_host() && !row.is_async => return None,
            Self::HostP50 => duration(row.host.as_ref().filter(|it| it.has_statistics())?.p50_ns),
            Self::Idle => {
                let idle = row.host_bound?;
                cell(format!("{:.0}%", idle * 100.0), idle)
            }
            Self::SlowestRank => {
                let slowest = slowest_rank(row, &node.rows)?;
                let text = format!("#{} +{}", slowest.rank, units::percent(slowest.excess()));
                cell(text.replace("+<", "<"), slowest.excess())
            }
            Self::Rate => {
                let rates = rates(row);
                let texts: Vec<_> = rates
                    .iter()
                    .map(|&(n, unit)| units::rate(n, unit))
                    .collect();
                cell(texts.join(", "), rates.first()?.0)
            }
        })
    }
}

/// Ranks mostly use a device each, so they are compared across all the devices of a call path.
fn slowest_rank(row: &Row, peers: &[&Row]) -> Option<Straggler> {
    let alike = |peer: &&&Row| peer.clock().is_host() == row.clock().is_host();
    let first = peers.iter().find(alike)?;
    if !std::ptr::eq(*first, row) {
        return None;
    }
    let mut totals = Default::default();
    for (&rank, &ns) in peers
        .iter()
        .filter(alike)
        .flat_map(|peer| &peer.rank_totals_ns)
    {
        add(&mut totals, rank, ns);
    }
    Straggler::among(totals)
}

/// Work per second, with its unit.
fn rates(row: &Row) -> Vec<(f64, &'static str)> {
    let seconds = row.total_ns().filter(|_| !row.at_floor).unwrap_or(0) as f64 / 1e9;
    let work = [(row.flops, "FLOP"), (row.bytes, "B"), (row.items, "items")];
    let rates = work
        .into_iter()
        .filter_map(|(amount, unit)| Some((amount? / seconds, unit)));
    rates
        .filter(|(rate, _)| rate.is_finite() && *rate >= 0.0)
        .collect()
}
