//! Turns the registry into a [`Report`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::counts::CountTable;
use super::guess::{self, Evidence};
use super::self_time::{Nesting, subtract_callees};
use super::site::{self, Identities};
use super::{Registry, RowId, Step, kernel_rows, notes, tree};
use crate::backend::{DeviceId, DeviceInfo, devices};
use crate::base::{Cause, clock};
use crate::report::{Device, Reason, Report, Row};

/// A time up to this many times that of an empty pair of events says nothing about the work.
const NEAR_FLOOR: f64 = 1.5;
/// What a pair of events takes from a busy device, in floors.
const DEVICE_COST: f64 = 2.0;

/// What a report says that the registry does not hold.
pub(crate) struct Circumstances<'a> {
    pub timeout: Duration,
    pub has_budget: bool,
    /// Whether the filter keeps a function, if there is a filter.
    pub filter: Option<&'a dyn Fn(&str) -> bool>,
    /// On each stream that outlasted the timeout: the call that it is stuck in, if any has begun.
    pub unfinished: &'a [Option<RowId>],
}

/// A row that has calls, with what the notes and its callers need to know of it.
pub(super) struct Summary {
    pub row: Row,
    pub step: Step,
    pub causes: BTreeMap<Cause, u64>,
    pub nesting: Nesting,
    pub evidence: Evidence,
    pub device: DeviceId,
    marked: u64,
}

type Devices = BTreeMap<DeviceId, devices::Device>;

impl Registry {
    pub fn report(&self, circumstances: &Circumstances<'_>) -> Report {
        let logs = || self.logs.iter().map(|(_, log)| log);
        logs().for_each(|log| _ = log.read(self));
        // First, so that the tree has every row that they name.
        let kernels = self.kernels.sums();
        let tree_rows = Vec::from_iter(self.tree.rows());
        let identities = Identities::of(tree_rows.iter().map(|(_, row)| &*row.path));
        let devices = devices::all();
        let summary =
            |&(id, row): &(RowId, &tree::RowData)| self.summary(id, row, &identities, &devices);
        let has_calls = |it: &Summary| it.row.calls + it.row.recursive_calls > 0;
        let summaries = tree_rows.iter().map(summary);
        let mut rows = Vec::from_iter(summaries.map(|it| Some(it).filter(has_calls)));
        subtract_callees(&mut rows);
        kernel_rows::add(&kernels, &self.tree, &tree_rows, &mut rows, |index| {
            summary(&tree_rows[index])
        });

        drop(identities);
        let driver_ns: u64 = logs().map(|log| log.driver_ns.get() as u64).sum();
        let own_cost = |row: &Summary| row.estimated_cost(&devices);
        let own_ns: f64 = rows.iter().flatten().map(own_cost).sum();
        guess::withhold_times(&mut rows);
        let mut report = Report {
            resets: self.tree.resets,
            wall_ns: self.began.get().map_or(0, |began| began.elapsed()),
            timer_cost_ns: driver_ns + own_ns as u64,
            devices: devices_of(&rows, &devices),
            ..Report::default()
        };
        (report.annotated, report.never_called) = site::annotated(circumstances.filter);
        report.notes = notes::write(self, &rows, &report, circumstances, kernels.has_met_cap);
        #[expect(
            clippy::filter_map_identity,
            reason = "unlike `flatten`, it reuses the memory"
        )]
        let rows = rows.into_iter().filter_map(|it| it);
        report.rows = rows.map(|summary| summary.row).collect();
        report.rows.shrink_to_fit();
        report.rows.sort_unstable_by(|a, b| {
            let [a_steps, b_steps] = [a, b].map(|row| row.path.iter().zip(&row.sites));
            let kind = |row: &Row| (row.clock(), row.stream_source, row.is_async);
            a_steps.cmp(b_steps).then_with(|| kind(a).cmp(&kind(b)))
        });
        report
    }

    /// The statistics are copied, so that the row is locked only for that long. The counts are read
    /// after them, so that no call is seen to end before it began.
    fn summary(
        &self,
        id: RowId,
        row: &tree::RowData,
        identities: &Identities,
        devices: &Devices,
    ) -> Summary {
        let stats = (self.tree.stats(id).map(|stats| stats.clone())).unwrap_or_default();
        let counts = CountTable::sum(self.logs.iter().map(|(_, log)| &log.counts), id);
        let (path, kind, site) = (&row.path, row.kind, row.path.step.site);
        let figures = stats.figures(&counts, kind.device == DeviceId::HOST);
        let mut steps = Vec::from_iter(path.upwards().map(|path| identities.get(path)));
        steps.reverse();
        let floor = floor_ns(devices, kind.device).filter(|_| stats.marked > 0);
        let row = Row {
            path: steps.iter().map(|step| step.name.clone()).collect(),
            sites: steps.iter().map(|step| step.fingerprint).collect(),
            function: identities.get(path).function.clone(),
            name: site.name.map(String::from),
            file: site.file.into(),
            line: site.line,
            label: (path.label.as_deref().filter(|_| !site.is_named_by_label())).map(String::from),
            backend: kind.device.backend(),
            device: kind.device.ordinal(),
            stream_source: kind.source,
            is_async: kind.is_async,
            transfer: site.transfer,
            at_floor: (floor.zip(figures.time.as_ref()))
                .is_some_and(|(floor, time)| time.p90_ns as f64 <= NEAR_FLOOR * floor as f64),
            ..figures
        };
        Summary {
            row,
            step: path.step,
            causes: stats.causes,
            nesting: stats.nesting,
            device: kind.device,
            evidence: stats.evidence,
            marked: stats.marked,
        }
    }
}

impl Summary {
    /// What timing the row took besides the time in the driver, which is measured. Measuring the
    /// rest would double it.
    fn estimated_cost(&self, devices: &Devices) -> f64 {
        let row = &self.row;
        let skipped = row.untimed.get(&Reason::Sampling).unwrap_or(&0) + row.recursive_calls;
        let on_streams = (row.timed + skipped) * u64::from(!row.clock().is_host());
        let floor = floor_ns(devices, self.device).unwrap_or(0);
        row.timed as f64 * clock::timed_call_cost()
            + skipped as f64 * clock::counted_call_cost()
            + on_streams as f64 * clock::stream_cost()
            + self.marked as f64 * floor as f64 * DEVICE_COST
    }
}

fn floor_ns(devices: &Devices, id: DeviceId) -> Option<u64> {
    devices.get(&id)?.floor_ns()
}

fn devices_of(rows: &[Option<Summary>], devices: &Devices) -> Vec<Device> {
    let ids = BTreeSet::from_iter(rows.iter().flatten().map(|summary| summary.device));
    let device = |id: DeviceId| {
        let info = (devices.get(&id)).map_or_else(DeviceInfo::default, |it| it.info.clone());
        let host = (id == DeviceId::HOST).then(|| std::env::consts::ARCH.into());
        Device {
            backend: id.backend(),
            device: id.ordinal(),
            name: host.unwrap_or(info.name),
            driver: info.driver,
            floor_ns: floor_ns(devices, id),
        }
    };
    ids.into_iter().map(device).collect()
}
