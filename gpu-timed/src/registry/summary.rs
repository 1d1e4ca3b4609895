//! Turns the registry into a [`Report`].

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Registry, RowId, notes};
use crate::backend::DeviceId;
use crate::clock;
use crate::config::Settings;
use crate::path::PathId;
use crate::report::{Backend, Device, Reason, Report, Row};
use crate::site::{self, Identity};

/// A time up to this many times that of an empty pair of events says nothing about the work.
const NEAR_FLOOR: f64 = 1.5;

/// What a report says that the registry does not hold.
pub(crate) struct Circumstances<'a> {
    pub settings: &'a Settings,
    /// On each stream that outlasted the timeout: the call that it is stuck in, if any has begun.
    pub unfinished: &'a [Option<RowId>],
    pub slices_dropped: u64,
}

/// The name of each step of each path.
struct PathNames {
    identities: FxHashMap<usize, Identity>,
    names: Vec<String>,
}

impl Registry {
    pub fn report(&mut self, circumstances: &Circumstances<'_>) -> Report {
        // Samples first and counts after, so that no call is seen to end before it began.
        self.read_logs(|_| true);
        let names = self.path_names();
        let mut rows: Vec<_> = (0..self.rows.len())
            .map(|row| self.figures(row, &names))
            .collect();
        self.subtract_callees(&mut rows);
        self.subtract_callees_on_host(&mut rows);

        let mut report = Report {
            wall_ns: self.began.map_or(0, |began| began.elapsed()),
            timer_cost_ns: self.timer_cost(&rows),
            devices: self.devices_of(&rows),
            never_called: site::never_called(&circumstances.settings.filter),
            rank: circumstances.settings.rank,
            ..Report::default()
        };
        report.notes = notes::write(self, &rows, &report, circumstances);
        report.rows = rows.into_iter().flatten().collect();
        report.rows.sort_by(|a, b| {
            let [a_steps, b_steps] = [a, b].map(|row| row.path.iter().zip(&row.sites));
            (a_steps.cmp(b_steps))
                .then((a.clock(), a.stream_source).cmp(&(b.clock(), b.stream_source)))
        });
        report
    }

    /// The name of each row's function, with its label.
    pub fn row_names(&self) -> Vec<std::sync::Arc<str>> {
        let names = self.path_names().names;
        self.rows
            .iter()
            .map(|row| names[row.path.index()].as_str().into())
            .collect()
    }

    fn path_names(&self) -> PathNames {
        let steps = self.paths.steps();
        let identities = site::identify(steps.iter().map(|step| step.site));
        let names = steps
            .iter()
            .map(|step| step.label.after(&identities[&step.site.id()].name))
            .collect();
        PathNames { identities, names }
    }

    fn figures(&self, row: usize, PathNames { identities, names }: &PathNames) -> Option<Row> {
        let entry = &self.rows[row];
        let (place, step) = (entry.place, &self.paths.steps()[entry.path.index()]);
        let figures = entry.stats.figures(place.device == DeviceId::HOST)?;
        let mut steps: Vec<_> = self.paths.upwards(entry.path).collect();
        steps.reverse();
        // A tracked command has its own times, with no pair of events round it.
        let is_tracked = place.device.backend == Backend::OpenCl && figures.host.is_none();
        let floor = self.floor(place.device).filter(|_| !is_tracked);
        let at_floor = floor.zip(figures.time.as_ref());
        Some(Row {
            path: steps
                .iter()
                .map(|(path, _)| names[path.index()].clone())
                .collect(),
            sites: steps
                .iter()
                .map(|(_, step)| identities[&step.site.id()].fingerprint)
                .collect(),
            function: identities[&step.site.id()].function.clone(),
            file: step.site.file.into(),
            line: step.site.line,
            label: step.label.0.map(String::from),
            backend: place.device.backend,
            device: place.device.ordinal,
            stream_source: place.source,
            is_async: place.is_async,
            transfer: step.site.transfer,
            at_floor: at_floor
                .is_some_and(|(floor, time)| time.p90_ns as f64 <= NEAR_FLOOR * floor as f64),
            ..figures
        })
    }

    fn floor(&self, device: DeviceId) -> Option<u64> {
        let floors = &self.devices.get(&device)?.floors;
        floors.get(floors.len() / 2).copied()
    }

    fn subtract_callees(&self, rows: &mut [Option<Row>]) {
        for (callee, entry) in self.rows.iter().enumerate() {
            let Some(total) = rows[callee].as_ref().and_then(Row::total_ns) else {
                continue;
            };
            for (caller, share) in entry.stats.shares_within() {
                if let Some(Row {
                    time: Some(time), ..
                }) = &mut rows[caller.index()]
                {
                    time.self_ns = time.self_ns.saturating_sub(part(total, share));
                }
            }
        }
    }

    /// On the host every callee runs inside its caller, whatever their streams.
    fn subtract_callees_on_host(&self, rows: &mut [Option<Row>]) {
        let mut own_and_callees = FxHashMap::<PathId, [f64; 2]>::default();
        for (entry, row) in self.rows.iter().zip(&*rows) {
            let Some(Row {
                host: Some(host),
                is_async,
                ..
            }) = row
            else {
                continue;
            };
            let ns = host.total_ns as f64 * entry.stats.primary_share();
            own_and_callees.entry(entry.path).or_default()[0] += ns;
            if !is_async {
                own_and_callees
                    .entry(self.paths.steps()[entry.path.index()].parent)
                    .or_default()[1] += ns;
            }
        }
        for (entry, row) in self.rows.iter().zip(rows) {
            let Some(Row {
                host: Some(host), ..
            }) = row
            else {
                continue;
            };
            let [own, callees] = own_and_callees[&entry.path];
            host.self_ns = host
                .total_ns
                .saturating_sub(part(host.total_ns, callees / own.max(1.0)));
        }
    }

    /// Time in the driver is measured. The rest is estimated, since measuring would double it.
    fn timer_cost(&self, rows: &[Option<Row>]) -> u64 {
        let cost = |(entry, row): (&super::RowEntry, &Option<Row>)| {
            let row = row.as_ref()?;
            let skipped = row.untimed.get(&Reason::Sampling).unwrap_or(&0) + row.recursive_calls;
            let own = row.timed as f64 * clock::timed_call_cost()
                + skipped as f64 * clock::counted_call_cost();
            let on_streams = if row.clock().is_host() {
                0
            } else {
                row.timed + skipped
            };
            Some(entry.stats.cost_ns + (own + on_streams as f64 * clock::stream_cost()) as u64)
        };
        self.rows.iter().zip(rows).filter_map(cost).sum()
    }

    fn devices_of(&self, rows: &[Option<Row>]) -> Vec<Device> {
        let shown = self.rows.iter().zip(rows).filter(|(_, row)| row.is_some());
        let ids = Vec::from_iter(BTreeSet::from_iter(
            shown.map(|(entry, _)| entry.place.device),
        ));
        let device = |id: DeviceId| {
            let known = self.devices.get(&id);
            let host = (id.backend == Backend::Host).then(|| std::env::consts::ARCH.to_owned());
            Device {
                backend: id.backend,
                device: id.ordinal,
                name: host
                    .or(known.map(|device| device.name.clone()))
                    .unwrap_or_default(),
                driver: known.and_then(|device| device.driver.clone()),
                floor_ns: self.floor(id),
            }
        };
        ids.into_iter().map(device).collect()
    }
}

/// Exact for a whole share, however large the total.
fn part(total: u64, share: f64) -> u64 {
    if share >= 1.0 {
        total
    } else {
        (total as f64 * share).round() as u64
    }
}
