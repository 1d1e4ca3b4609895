//! Turns the registry into a [`Report`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::log::{Counts, Log};
use super::site::{self, Identity};
use super::stats::Within;
use super::{PathId, Registry, RowId, RowKey, notes};
use crate::backend::{DeviceId, devices};
use crate::base::state::lock_unless_stuck;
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
    pub key: RowKey,
    pub causes: BTreeMap<Cause, u64>,
    pub overlapped_ns: u128,
    within: Vec<Within>,
    callees_ns: u128,
    marked: u64,
}

/// The name of the last step of each path.
pub(super) struct PathNames {
    identities: FxHashMap<usize, Identity>,
    pub names: Vec<String>,
}

type Devices = BTreeMap<DeviceId, devices::Device>;

impl Registry {
    pub fn report(&self, circumstances: &Circumstances<'_>) -> Report {
        let mut logs = self.logs();
        logs.iter().for_each(|log| log.read(self));
        // Rows before paths, so that every row's path has a name.
        let rows: Vec<_> = self.tree.row_ids().zip(self.tree.rows()).collect();
        let (names, devices) = (self.path_names(), devices::all());
        let summarise = |(id, &(key, path)): (RowId, &(RowKey, PathId))| {
            let summary = self.summary(id, key, &mut logs)?;
            Some(self.named(summary, path, &names, &devices))
        };
        let mut rows: Vec<_> = rows.into_iter().map(summarise).collect();
        subtract_callees(&mut rows);

        let driver_ns: u64 = logs.iter().map(|log| log.driver_ns()).sum();
        let own_ns: f64 = rows
            .iter()
            .flatten()
            .map(|row| row.estimated_cost(&devices))
            .sum();
        let mut report = Report {
            resets: self.resets,
            wall_ns: self.began.get().map_or(0, |began| began.elapsed()),
            timer_cost_ns: driver_ns + own_ns as u64,
            devices: devices_of(&rows, &devices),
            never_called: site::never_called(circumstances.filter),
            ..Report::default()
        };
        report.notes = notes::write(self, &rows, &report, circumstances);
        report.rows = rows
            .into_iter()
            .flatten()
            .map(|summary| summary.row)
            .collect();
        report.rows.sort_by(|a, b| {
            let [a_steps, b_steps] = [a, b].map(|row| row.path.iter().zip(&row.sites));
            (a_steps.cmp(b_steps))
                .then((a.clock(), a.stream_source).cmp(&(b.clock(), b.stream_source)))
        });
        report
    }

    fn logs(&self) -> Vec<Arc<Log>> {
        lock_unless_stuck(&self.logs).map_or_else(Vec::new, |logs| logs.clone())
    }

    /// The statistics are copied, so that the row is locked only for that long. The counts are read
    /// after them, so that no call is seen to end before it began.
    fn summary(&self, id: RowId, key: RowKey, logs: &mut Vec<Arc<Log>>) -> Option<Summary> {
        let stats = self
            .with_stats(id, |stats| stats.clone())
            .unwrap_or_default();
        if !logs.is_empty() && self.log_count.load(Ordering::Acquire) > logs.len() {
            *logs = self.logs();
        }
        let sum = Counts::default();
        for counts in logs.iter().filter_map(|log| log.counts(id)) {
            sum.started.add(counts.started.get());
            sum.skipped.add(counts.skipped.get());
        }
        let recursive_calls = logs.iter().map(|log| log.recursive_calls(id)).sum();
        Some(Summary {
            row: stats.figures(&sum, recursive_calls, key.device == DeviceId::HOST)?,
            key,
            causes: stats.causes,
            overlapped_ns: stats.overlapped_ns,
            within: stats.within,
            callees_ns: stats.callees_ns,
            marked: stats.marked,
        })
    }

    pub(super) fn path_names(&self) -> PathNames {
        let steps: Vec<_> = self.tree.steps().collect();
        let identities = site::identify(steps.iter().map(|step| step.site));
        let name = |step: &&super::Step| {
            site::with_label(
                &identities[&step.site.id()].name,
                self.tree.label_text(step.label),
            )
        };
        let names = steps.iter().map(name).collect();
        PathNames { identities, names }
    }

    fn named(
        &self,
        summary: Summary,
        path: PathId,
        names: &PathNames,
        devices: &Devices,
    ) -> Summary {
        let (PathNames { identities, names }, key) = (names, summary.key);
        let site = key.step.site;
        let mut steps: Vec<_> = self.tree.upwards(path).collect();
        steps.reverse();
        let floor = floor_ns(devices, key.device).filter(|_| summary.marked > 0);
        let row = Row {
            path: steps
                .iter()
                .map(|(path, _)| names[path.index()].clone())
                .collect(),
            sites: steps
                .iter()
                .map(|(_, step)| identities[&step.site.id()].fingerprint)
                .collect(),
            function: identities[&site.id()].function.clone(),
            file: site.file.into(),
            line: site.line,
            label: self.tree.label_text(key.step.label).map(String::from),
            backend: key.device.backend,
            device: key.device.ordinal,
            stream_source: key.source,
            is_async: key.is_async,
            transfer: site.transfer,
            at_floor: (floor.zip(summary.row.time.as_ref()))
                .is_some_and(|(floor, time)| time.p90_ns as f64 <= NEAR_FLOOR * floor as f64),
            ..summary.row
        };
        Summary { row, ..summary }
    }
}

impl Summary {
    /// What timing the row took besides the time in the driver, which is measured. Measuring the
    /// rest would double it.
    fn estimated_cost(&self, devices: &Devices) -> f64 {
        let row = &self.row;
        let skipped = row.untimed.get(&Reason::Sampling).unwrap_or(&0) + row.recursive_calls;
        let on_streams = if row.clock().is_host() {
            0
        } else {
            row.timed + skipped
        };
        let floor = floor_ns(devices, self.key.device).unwrap_or(0);
        row.timed as f64 * clock::timed_call_cost()
            + skipped as f64 * clock::counted_call_cost()
            + on_streams as f64 * clock::stream_cost()
            + self.marked as f64 * floor as f64 * DEVICE_COST
    }
}

fn floor_ns(devices: &Devices, id: DeviceId) -> Option<u64> {
    devices.get(&id)?.floor_ns()
}

/// The callees' time within one row.
#[derive(Clone, Copy, Default)]
struct Callees {
    weighted_ns: u128,
    unreported_ns: u128,
    /// By the callees' own totals, which is the better estimate of `weighted_ns`.
    total_ns: f64,
    is_estimated: bool,
}

/// Only the callees of calls that count in a row's total are taken off it. Those of an open or
/// failed call are not, and callees that ran side by side count for the time that they covered.
fn subtract_callees(rows: &mut [Option<Summary>]) {
    let mut callees = vec![Callees::default(); rows.len()];
    for Summary { row, within, .. } in rows.iter().flatten() {
        let Some(time) = &row.time else { continue };
        let all_ns: u128 = within.iter().map(|part| part.ns).sum();
        for part in within {
            let Some(sum) = callees.get_mut(part.caller.index()) else {
                continue;
            };
            sum.weighted_ns += part.ns;
            sum.unreported_ns += part.unreported_ns;
            sum.total_ns += time.total_ns as f64 * (part.ns as f64 / all_ns.max(1) as f64);
            sum.is_estimated |= time.estimated;
        }
    }
    for (summary, callees) in rows.iter_mut().zip(callees) {
        let Some(summary) = summary else { continue };
        let mut ns = summary.callees_ns + callees.unreported_ns;
        if callees.is_estimated {
            ns = (callees.total_ns * (ns as f64 / callees.weighted_ns.max(1) as f64)).round()
                as u128;
        }
        if let Some(time) = &mut summary.row.time {
            time.self_ns = u128::from(time.total_ns).saturating_sub(ns) as u64;
            time.self_estimated |= callees.is_estimated;
        }
        if let Some(host) = &mut summary.row.host {
            host.self_estimated |= callees.is_estimated;
        }
    }
}

fn devices_of(rows: &[Option<Summary>], devices: &Devices) -> Vec<Device> {
    let ids = BTreeSet::from_iter(rows.iter().flatten().map(|summary| summary.key.device));
    let device = |id: DeviceId| {
        let mut info = devices
            .get(&id)
            .map(|known| known.info.clone())
            .unwrap_or_default();
        if id == DeviceId::HOST {
            info.name = std::env::consts::ARCH.into();
        }
        Device {
            backend: id.backend,
            device: id.ordinal,
            name: info.name,
            driver: info.driver,
            floor_ns: floor_ns(devices, id),
        }
    };
    ids.into_iter().map(device).collect()
}
