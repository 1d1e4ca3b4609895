//! The kernels of a report, as lines of a table.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::columns::Column;
use super::sheet::{Kind, Line, Sheet};
use super::text::plain;
use crate::report::{Kernel, Report, kernel_names, units};

/// How many kernels are listed below the table.
pub(super) const TOP: usize = 10;

pub(super) struct Kernels<'a> {
    /// Summed over all rows, longest first.
    pub all: Vec<Kernel>,
    names: FxHashMap<&'a str, String>,
    pub has_several_devices: bool,
}

impl<'a> Kernels<'a> {
    pub fn of(report: &'a Report) -> Self {
        let kernels = || report.rows.iter().flat_map(|row| &row.kernels);
        Self {
            all: Kernel::sum(kernels()),
            names: kernel_names::shorten(kernels().map(|kernel| &*kernel.name)),
            has_several_devices: BTreeSet::from_iter(kernels().map(Kernel::clock)).len() > 1,
        }
    }

    pub fn short_name(&self, kernel: &Kernel) -> String {
        plain(&self.names[&*kernel.name])
    }

    /// A line with the kernel's time in the column `time`.
    pub fn line(&self, kernel: &Kernel, time: Column) -> Line {
        let mut line = Line::named(Kind::Row, self.short_name(kernel));
        line.set(Column::Clock, plain(&kernel.clock().to_string()));
        line.set(Column::Calls, units::count(kernel.calls));
        line.set(time, units::duration(kernel.total_ns));
        line
    }

    /// The longest kernels of the whole report, or `None` if it has none.
    pub fn list(&self, most: usize) -> Option<Sheet> {
        let sum = |kernels: &[Kernel]| {
            kernels
                .iter()
                .map(|it| it.total_ns)
                .fold(0, u64::saturating_add)
        };
        let whole = sum(&self.all).max(1);
        let share = |ns| units::percent(ns as f64 / whole as f64);
        let (shown, rest) = self.all.split_at(most.min(self.all.len()));
        let mut lines = Vec::from_iter(shown.iter().map(|kernel| {
            let mut line = self.line(kernel, Column::Total);
            line.set(
                Column::Mean,
                units::duration(kernel.total_ns / kernel.calls.max(1)),
            );
            line.set(Column::Share, share(kernel.total_ns));
            line
        }));
        if !rest.is_empty() {
            let mut line = Line::named(Kind::Filler, format!("… {} more", rest.len()));
            line.set(Column::Total, units::duration(sum(rest)));
            line.set(Column::Share, share(sum(rest)));
            lines.push(line);
        }
        let columns = [
            Column::Clock,
            Column::Calls,
            Column::Total,
            Column::Mean,
            Column::Share,
        ];
        (!lines.is_empty()).then(|| Sheet {
            title: "kernel",
            columns: columns[usize::from(!self.has_several_devices)..].to_vec(),
            lines,
        })
    }
}
