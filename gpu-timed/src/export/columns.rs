//! The columns that the table, Markdown and HTML share.

use super::text::plain;
use crate::report::straggler::Straggler;
use crate::report::tree::{Node, Tree};
use crate::report::{Reason, Row, units};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Clock,
    Calls,
    Timed,
    Total,
    Kernels,
    Busy,
    Mean,
    Margin,
    Share,
    SelfTime,
    P50,
    P99,
    First,
    HostP50,
    HostBound,
    SlowestRank,
    Rate,
    // Only a comparison has these.
    Verdict,
    Old,
    New,
    Change,
}

/// A figure as it is shown, and as it is sorted.
pub(super) struct Cell {
    pub text: String,
    #[cfg_attr(
        not(feature = "html"),
        expect(dead_code, reason = "only the page sorts cells")
    )]
    pub value: f64,
}

/// What stands for the total of a row in which no call was timed.
pub(super) const ABSENT: &str = "-";

impl Column {
    pub const COUNT: usize = Self::Change as usize + 1;

    /// Those of a report.
    pub const ALL: [Self; 17] = [
        Self::Clock,
        Self::Calls,
        Self::Timed,
        Self::Total,
        Self::Kernels,
        Self::Busy,
        Self::Mean,
        Self::Margin,
        Self::Share,
        Self::SelfTime,
        Self::P50,
        Self::P99,
        Self::First,
        Self::HostP50,
        Self::HostBound,
        Self::SlowestRank,
        Self::Rate,
    ];

    /// The columns that give way where there is no room, in that order.
    pub const OPTIONAL: [Self; 11] = [
        Self::Timed,
        Self::First,
        Self::HostP50,
        Self::P99,
        Self::HostBound,
        Self::SelfTime,
        Self::Rate,
        Self::Busy,
        Self::P50,
        Self::Margin,
        Self::SlowestRank,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Clock => "on",
            Self::Calls => "calls",
            Self::Timed => "timed",
            Self::Total => "total",
            Self::Kernels => "kernels",
            Self::Busy => "busy",
            Self::Mean => "mean",
            Self::Margin => "margin",
            Self::Share => "share",
            Self::SelfTime => "self",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::First => "first",
            Self::HostP50 => "host p50",
            Self::HostBound => "by host",
            Self::SlowestRank => "slowest",
            Self::Rate => "rate",
            Self::Verdict => "verdict",
            Self::Old => "old",
            Self::New => "new",
            Self::Change => "change",
        }
    }

    pub fn is_left_aligned(self) -> bool {
        matches!(
            self,
            Self::Clock | Self::SlowestRank | Self::Rate | Self::Verdict
        )
    }

    /// The cell of `row`, one of the rows of `node`.
    pub fn cell(self, tree: &Tree, node: &Node, row: &Row) -> Option<Cell> {
        let cell = |text, value| Cell { text, value };
        let count = |n| cell(units::count(n), n as f64);
        let duration = |ns| cell(units::duration(ns), ns as f64);
        let sum = |estimated, ns| cell(marked(estimated, units::duration(ns)), ns as f64);
        let time = row.time.as_ref();
        Some(match self {
            Self::Clock => cell(plain(&row.clock().to_string()), 0.0),
            Self::Calls => count(row.calls),
            Self::Timed if row.timed == row.calls => return None,
            Self::Timed => count(row.timed),
            Self::Total => time.map_or(cell(ABSENT.into(), -1.0), |time| {
                sum(time.estimated, time.total_ns)
            }),
            Self::Kernels => duration(row.kernel_ns?),
            Self::Busy => {
                // Kernel time is that of all the calls, so the total must be too.
                let is_in_total = |reason| matches!(reason, &Reason::Sampling | &Reason::Backlog);
                let time = time.filter(|it| {
                    it.total_ns > 0 && !row.clock().is_host() && row.untimed.keys().all(is_in_total)
                })?;
                let share = row.kernel_ns? as f64 / time.total_ns as f64;
                cell(marked(time.estimated, units::percent(share)), share)
            }
            // Only a list of kernels or a comparison has these.
            Self::Mean | Self::Verdict | Self::Old | Self::New | Self::Change => return None,
            Self::Margin => {
                let ns = time?.margin_ns?;
                cell(format!("±{}", units::duration(ns)), ns as f64)
            }
            Self::Share => {
                let share = tree.share(row.clock(), time?.total_ns)?;
                cell(marked(row.is_estimated(), units::percent(share)), share)
            }
            Self::SelfTime => sum(tree.self_is_estimate(node, row), time?.self_ns),
            Self::P50 => duration(time?.p50_ns),
            // Of one call, these would only repeat the median.
            Self::P99 | Self::First if row.timed < 2 => return None,
            Self::P99 => duration(time?.p99_ns),
            Self::First => duration(time?.first()?),
            Self::HostP50 if row.clock().is_host() && !row.is_async && time.is_some() => {
                return None;
            }
            Self::HostP50 => duration(row.host.as_ref().filter(|it| it.has_statistics())?.p50_ns),
            Self::HostBound => {
                let share = row.host_bound.filter(|_| row.kernel_ns.is_none())?;
                cell(format!("{:.0}%", share * 100.0), share)
            }
            Self::SlowestRank => {
                let slowest = slowest_rank(row, &node.rows)?;
                let text = format!("#{} {}", slowest.rank, units::excess(slowest.excess()));
                cell(text, slowest.excess())
            }
            Self::Rate => {
                let rates = row.rates();
                let texts: Vec<_> = rates
                    .iter()
                    .map(|rate| units::rate(rate.per_second, rate.unit))
                    .collect();
                cell(texts.join(", "), rates.first()?.per_second)
            }
        })
    }
}

/// `figure` with the mark of an estimate, if it is one.
pub(super) fn marked(estimated: bool, figure: String) -> String {
    if estimated {
        format!("~{figure}")
    } else {
        figure
    }
}

/// Ranks mostly use a device each, so they are compared across all the devices of a call path.
fn slowest_rank(row: &Row, peers: &[&Row]) -> Option<Straggler> {
    let alike = |peer: &&&Row| peer.clock().is_host() == row.clock().is_host();
    let first = peers.iter().find(alike)?;
    if !std::ptr::eq(*first, row) {
        return None;
    }
    let peers = Vec::from_iter(peers.iter().filter(alike).copied());
    Straggler::of_ranks(&peers).filter(|it| it.among > 2)
}
