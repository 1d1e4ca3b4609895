//! The process's call tree and its statistics. A warm call never needs this lock: it counts in its
//! thread's [`Tally`] and leaves its [`Sample`] in a [`Log`] or with its stream.

mod log;
mod notes;
mod sample;
mod series;
mod stats;
mod summary;

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard};

use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;

use crate::backend::DeviceId;
use crate::clock::Tick;
use crate::path::{MAX_DEPTH, PathId, Paths, Step};
use crate::report::StreamSource;
use crate::site::OTHER;
use crate::state;
pub(crate) use log::Log;
use log::LogReader;
pub(crate) use sample::{Brief, Cause, Measured, Outcome, RowId, Sample, Tally, Ticket, Work};
use stats::Stats;
pub(crate) use summary::Circumstances;

pub(crate) const MAX_ROWS: usize = 16_384;

static REGISTRY: Lazy<Mutex<Registry>> = Lazy::new(|| Mutex::new(Registry::new()));

pub(crate) fn lock() -> MutexGuard<'static, Registry> {
    state::lock(&REGISTRY)
}

pub(crate) fn try_lock() -> Option<MutexGuard<'static, Registry>> {
    state::try_lock(&REGISTRY)
}

/// What sets a row apart from the others of its path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub device: DeviceId,
    pub source: StreamSource,
    pub is_async: bool,
}

impl Place {
    /// That of a plain call with no stream.
    pub const NOWHERE: Self = Self {
        device: DeviceId::HOST,
        source: StreamSource::None,
        is_async: false,
    };
}

/// Where one thread counts one kind of call.
pub(crate) struct Account {
    pub path: PathId,
    pub row: RowId,
    pub epoch: u32,
    /// Why the calls have no row of their own, if they have none.
    pub folded: Option<Fold>,
    pub tally: Arc<Tally>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    /// The function is already running, in the account's row.
    Recursive,
    TooDeep,
    NoRoom,
}

/// Something to tell the user that belongs to no row's count.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remark {
    OptionPanicked(String),
    OverBudget,
    AssumptionEnded,
    /// Calls have gone into a graph, and no replay has been seen since.
    NotReplayed,
}

#[derive(Default)]
struct Device {
    name: String,
    driver: Option<String>,
    /// The times of a few empty pairs of events.
    floors: Vec<u64>,
}

struct RowEntry {
    path: PathId,
    place: Place,
    stats: Stats,
}

pub(crate) struct Registry {
    epoch: u32,
    /// The first timed call or the last reset.
    began: Option<Tick>,
    paths: Paths,
    rows: Vec<RowEntry>,
    row_ids: FxHashMap<(PathId, Place), RowId>,
    /// The row that each path was last given an account in, which counts its recursive calls.
    latest_rows: FxHashMap<PathId, RowId>,
    logs: FxHashMap<u64, LogReader>,
    logs_opened: u64,
    /// Calls on several streams of one device: how many parts are in, and the one that decides.
    partial: FxHashMap<(RowId, Tick), (u16, Sample)>,
    devices: FxHashMap<DeviceId, Device>,
    remarks: BTreeSet<Remark>,
}

impl Registry {
    fn new() -> Self {
        Self {
            epoch: 0,
            began: None,
            paths: Paths::new(),
            rows: Vec::new(),
            row_ids: FxHashMap::default(),
            latest_rows: FxHashMap::default(),
            logs: FxHashMap::default(),
            logs_opened: 0,
            partial: FxHashMap::default(),
            devices: FxHashMap::default(),
            remarks: BTreeSet::new(),
        }
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn began(&self) -> Option<Tick> {
        self.began
    }

    pub fn reset(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        self.began = Some(Tick::now());
        self.rows
            .iter_mut()
            .for_each(|row| row.stats = Stats::default());
        self.partial.clear();
        self.remarks
            .retain(|remark| *remark == Remark::AssumptionEnded);
    }

    /// Opens an account for the calls that make `step`.
    pub fn account(&mut self, step: Step, place: Place) -> Account {
        self.began.get_or_insert_with(Tick::now);
        step.site.mark_called();
        let callers = || self.paths.upwards(step.parent);
        let running = callers().find(|(_, caller)| caller.site.id() == step.site.id());
        let known = self
            .paths
            .find(step)
            .and_then(|path| self.row_ids.get(&(path, place)));
        let folded = if step.parent == PathId::OVERFLOW || step.site.id() == OTHER.id() {
            Some(Fold::NoRoom)
        } else if running.is_some() {
            Some(Fold::Recursive)
        } else if callers().count() >= MAX_DEPTH {
            Some(Fold::TooDeep)
        } else {
            (known.is_none() && self.rows.len() >= MAX_ROWS).then_some(Fold::NoRoom)
        };
        let row = match (folded, running) {
            (Some(Fold::Recursive), Some((path, _))) => self.latest_rows[&path],
            (Some(_), _) => self.row(PathId::OVERFLOW, Place::NOWHERE),
            (None, _) => {
                let path = self.paths.add(step);
                self.row(path, place)
            }
        };
        let entry = &mut self.rows[row.index()];
        Account {
            path: entry.path,
            row,
            epoch: self.epoch,
            folded,
            tally: entry.stats.new_tally(),
        }
    }

    fn row(&mut self, path: PathId, place: Place) -> RowId {
        let row = *self.row_ids.entry((path, place)).or_insert_with(|| {
            let stats = Stats::default();
            self.rows.push(RowEntry { path, place, stats });
            RowId(self.rows.len() as u32 - 1)
        });
        self.latest_rows.insert(path, row);
        row
    }

    #[inline]
    pub fn add(&mut self, sample: &Sample) {
        if sample.ticket.epoch != self.epoch {
            return;
        }
        if sample.ticket.parts > 1 {
            return self.add_part(sample);
        }
        self.rows[sample.ticket.row.index()].stats.add(sample);
    }

    fn add_briefs(&mut self, briefs: &[Brief]) {
        for run in briefs.chunk_by(|a, b| a.kind == b.kind) {
            let kind = run[0].kind;
            if kind.epoch == self.epoch {
                self.rows[kind.row.index()].stats.add_run(run);
            }
        }
    }

    #[cold]
    fn add_part(&mut self, part: &Sample) {
        let mut entry = match self.partial.entry((part.ticket.row, part.ticket.began)) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry((0, *part)),
        };
        let (parts, deciding) = entry.get_mut();
        *parts += 1;
        match (&deciding.outcome, &part.outcome) {
            (Outcome::Timed(longest), Outcome::Timed(this)) if this.ns <= longest.ns => {}
            (Outcome::Timed(_), _) => *deciding = *part,
            _ => {}
        }
        if *parts == part.ticket.parts {
            self.rows[part.ticket.row.index()]
                .stats
                .add(&entry.remove().1);
        }
    }

    pub fn mean_ns(&self, row: RowId) -> Option<u64> {
        self.rows[row.index()].stats.mean_ns()
    }

    pub fn remark(&mut self, remark: Remark) {
        self.remarks.insert(remark);
    }

    pub fn withdraw(&mut self, remark: &Remark) {
        self.remarks.remove(remark);
    }

    pub fn knows(&self, device: DeviceId) -> bool {
        self.devices.contains_key(&device)
    }

    pub fn describe(&mut self, id: DeviceId, (name, driver): (String, Option<String>)) {
        let device = self.devices.entry(id).or_default();
        (device.name, device.driver) = (name, driver);
    }

    pub fn has_floor(&self, device: DeviceId) -> bool {
        self.devices
            .get(&device)
            .is_some_and(|device| !device.floors.is_empty())
    }

    pub fn add_floor(&mut self, device: DeviceId, ns: u64) {
        let floors = &mut self.devices.entry(device).or_default().floors;
        floors.insert(floors.partition_point(|&floor| floor < ns), ns);
    }

    fn add_log(&mut self, log: LogReader) -> u64 {
        // Otherwise a program that keeps starting threads would pile up the logs of dead ones.
        self.read_logs(LogReader::is_abandoned);
        self.logs_opened += 1;
        self.logs.insert(self.logs_opened, log);
        self.logs_opened
    }

    fn read_log(&mut self, id: u64) {
        let mut logs = std::mem::take(&mut self.logs);
        if let Some(log) = logs.get_mut(&id) {
            log.read(self);
        }
        self.logs = logs;
    }

    fn read_logs(&mut self, wanted: impl Fn(&LogReader) -> bool) {
        let mut logs = std::mem::take(&mut self.logs);
        logs.retain(|_, log| {
            let abandoned = log.is_abandoned();
            if wanted(log) {
                log.read(self);
            }
            !abandoned
        });
        self.logs = logs;
    }
}
