//! The labels, call paths and rows, each known by a number. Reading one by its number takes no lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard, RwLock};
use rustc_hash::FxHashMap;

use super::site::{self, OTHER_NAME, Site};
use super::stats::Stats;
use crate::backend::{DeviceId, nvtx};
use crate::base::caps::{LABELS_PER_SITE, MAX_DEPTH, MAX_NAMES, MAX_ROWS};
use crate::base::state::lock_unless_stuck;
use crate::report::{Backend, StreamSource};

/// How many rows there may be before each of [`CallTree::coarser_keys`] is no longer given one.
const ROW_LIMITS: [usize; 5] = [
    MAX_ROWS,
    MAX_ROWS + MAX_ROWS / 4,
    2 * MAX_ROWS,
    2 * MAX_ROWS + 1024,
    ROW_IDS,
];
/// No row has a number this high.
pub(super) const ROW_IDS: usize = 2 * MAX_ROWS + 1024 + Backend::MAX_COUNT;

/// Declares a number that stands for one entry of a [`CallTree`], and by default for none.
macro_rules! id {
    ($name:ident, $none:ident, $meaning:literal) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) struct $name(u32);

        impl $name {
            #[doc = $meaning]
            pub const $none: Self = Self(u32::MAX);

            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::$none
            }
        }
    };
}

id!(LabelId, NONE, "The call has no label.");
id!(PathId, ROOT, "Above the outermost calls.");
id!(RowId, NONE, "What is added to this row is dropped.");

/// The last call of a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub site: &'static Site,
    pub caller: PathId,
    pub label: LabelId,
}

/// What tells the rows of one path apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowKind {
    pub device: DeviceId,
    pub source: StreamSource,
    pub is_async: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowKey {
    pub step: Step,
    pub kind: RowKind,
}

/// Where in the tree a call is counted.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub row: RowId,
    pub path: PathId,
    /// A cap has put the call elsewhere than under its caller.
    pub is_moved: bool,
}

/// A call and its callers. It outlives a reset without keeping the rest of the tree.
pub(crate) struct Path {
    pub id: PathId,
    pub step: Step,
    pub label: Option<Arc<str>>,
    caller: Option<Arc<Path>>,
    resets: u32,
}

pub(super) struct RowData {
    pub path: Arc<Path>,
    pub kind: RowKind,
    stats: Mutex<Stats>,
    /// The exit report has given up on the lock, and need not wait for it again.
    is_stuck: AtomicBool,
}

#[derive(Default)]
struct Label {
    text: Arc<str>,
    range: OnceLock<nvtx::Name>,
    /// This is the site's `(other)`, and has stood in for a label past the cap on labels.
    is_past_cap: AtomicBool,
}

#[derive(Default)]
struct Index {
    labels: FxHashMap<&'static Site, FxHashMap<Arc<str>, LabelId>>,
    paths: FxHashMap<Step, PathId>,
    rows: FxHashMap<RowKey, RowId>,
}

#[derive(Default)]
pub(crate) struct CallTree {
    labels: boxcar::Vec<Label>,
    paths: boxcar::Vec<Arc<Path>>,
    rows: boxcar::Vec<RowData>,
    /// Threads remember what they find here, and a report does not use it.
    index: RwLock<Index>,
    /// How many resets came before. Each makes a new tree, with new numbers for rows and paths.
    pub resets: u32,
    pub(super) has_met_row_cap: AtomicBool,
    pub(super) has_met_depth_cap: AtomicBool,
}

impl RowKey {
    /// The key of a plain call with no caller, label or stream of its own.
    #[inline(always)]
    pub fn outermost(site: &'static Site, device: DeviceId) -> Self {
        let step = Step {
            site,
            caller: PathId::ROOT,
            label: LabelId::NONE,
        };
        let kind = RowKind {
            device,
            source: StreamSource::None,
            is_async: false,
        };
        Self { step, kind }
    }

    /// Three words that tell it from any other key.
    #[inline(always)]
    pub fn bits(&self) -> [u64; 3] {
        let Self { step, kind } = self;
        [
            step.site.id() as u64,
            u64::from(step.caller.0) << 32 | u64::from(step.label.0),
            kind.device.bits() << 8 | (kind.source as u64) << 1 | u64::from(kind.is_async),
        ]
    }
}

impl Step {
    /// Whether the two are calls of one function, whatever their labels.
    pub fn is_same_function(&self, other: &Self) -> bool {
        self.site == other.site && (!self.site.is_named_by_label() || self.label == other.label)
    }
}

impl Path {
    /// This path, and then that of each of its callers.
    pub fn upwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |path| path.caller.as_deref())
    }
}

impl RowData {
    #[cold]
    fn wait_for_stats(&self) -> Option<MutexGuard<'_, Stats>> {
        let stats = (!self.is_stuck.load(Relaxed)).then(|| lock_unless_stuck(&self.stats))?;
        self.is_stuck.store(stats.is_none(), Relaxed);
        stats
    }
}

impl CallTree {
    /// The number of a site's label, or that of its `(other)` past the cap.
    #[cold]
    pub fn label(&self, site: &'static Site, text: &str) -> LabelId {
        let find = |index: &Index| {
            let labels = index.labels.get(site);
            let get = |text| labels?.get(text).copied();
            let count = labels.map_or(0, |it| it.len() - usize::from(get(OTHER_NAME).is_some()));
            let is_full = match site.is_named_by_label() {
                true => count >= MAX_NAMES,
                false => count >= LABELS_PER_SITE || self.labels.count() >= MAX_ROWS + MAX_NAMES,
            };
            (get(text), is_full && text != OTHER_NAME)
        };
        let mut found = find(&self.index.read());
        if let (None, false) = found {
            let mut index = self.index.write();
            found = find(&index);
            if let (None, false) = found {
                let (text, mut label) = (Arc::<str>::from(text), Label::default());
                label.text = text.clone();
                let label = LabelId(self.labels.push(label) as u32);
                index.labels.entry(site).or_default().insert(text, label);
                return label;
            }
        }
        found.0.unwrap_or_else(|| {
            let other = self.label(site, OTHER_NAME);
            self.labels[other.index()].is_past_cap.store(true, Relaxed);
            other
        })
    }

    #[inline]
    pub fn label_text(&self, label: LabelId) -> Option<&str> {
        Some(&self.labels.get(label.index())?.text)
    }

    pub(super) fn is_past_cap(&self, label: LabelId) -> bool {
        (self.labels.get(label.index())).is_some_and(|it| it.is_past_cap.load(Relaxed))
    }

    /// The registered name of a call's NVTX range.
    pub fn range(&self, site: &'static Site, label: LabelId) -> nvtx::Name {
        let label = self.labels.get(label.index());
        let register = || site.register_range(label.map(|it| &*it.text));
        *(label.map_or(&site.range, |it| &it.range)).get_or_init(register)
    }

    /// `None` for the root.
    pub fn path(&self, path: PathId) -> Option<&Arc<Path>> {
        self.paths.get(path.index())
    }

    pub fn upwards(&self, path: PathId) -> impl Iterator<Item = &Path> {
        self.path(path).into_iter().flat_map(|path| path.upwards())
    }

    pub fn row_path(&self, row: RowId) -> Option<(&Path, RowKind)> {
        self.rows.get(row.index()).map(|row| (&*row.path, row.kind))
    }

    /// The row of `key`, or past a cap the row that it shares with the fewest others.
    #[cold]
    pub fn place(&self, key: &RowKey) -> Place {
        key.step.site.was_called.store(true, Relaxed);
        let is_too_deep = self.upwards(key.step.caller).count() >= MAX_DEPTH;
        if !is_too_deep && let Some(place) = self.row(key, ROW_LIMITS[0]) {
            return place;
        }
        let (cap, first) = match is_too_deep {
            true => (&self.has_met_depth_cap, 2),
            false => (&self.has_met_row_cap, 1),
        };
        cap.store(true, Relaxed);
        let keys = self.coarser_keys(key).into_iter().zip(ROW_LIMITS);
        let found = keys.skip(first).find_map(|(it, limit)| {
            let mut place = self.row(&it, limit)?;
            place.is_moved = (it.step.caller, it.step.site) != (key.step.caller, key.step.site);
            Some(place)
        });
        found.expect("there is room for a row of each backend")
    }

    /// `key`, and the keys that stand in for it. They give up in turn its label, its callers, its
    /// function and its device.
    fn coarser_keys(&self, key: &RowKey) -> [RowKey; 5] {
        let RowKey { mut step, mut kind } = *key;
        if step.label != LabelId::NONE && !step.site.is_named_by_label() {
            step.label = self.label(step.site, OTHER_NAME);
        }
        let other = RowKey::outermost(&site::OTHER, kind.device).step;
        let caller = self.intern_path(&mut self.index.write(), other).id;
        let [same, unlabelled, moved, by_device] =
            [key.step, step, Step { caller, ..step }, other].map(|step| RowKey { step, kind });
        kind.device = DeviceId::new(kind.device.backend(), None);
        (kind.source, kind.is_async) = (StreamSource::Option, false);
        let by_backend = RowKey { step: other, kind };
        [same, unlabelled, moved, by_device, by_backend]
    }

    /// Finds the row, or adds it unless there are `limit` already.
    fn row(&self, key: &RowKey, limit: usize) -> Option<Place> {
        let found = self.index.read().rows.get(key).copied();
        let row = found.or_else(|| {
            let mut index = self.index.write();
            if index.rows.len() < limit && !index.rows.contains_key(key) {
                let row = self.rows.push(RowData {
                    path: self.intern_path(&mut index, key.step).clone(),
                    kind: key.kind,
                    stats: Mutex::default(),
                    is_stuck: AtomicBool::new(false),
                });
                index.rows.insert(*key, RowId(row as u32));
            }
            index.rows.get(key).copied()
        })?;
        Some(Place {
            row,
            path: self.rows[row.index()].path.id,
            is_moved: false,
        })
    }

    fn intern_path(&self, index: &mut Index, step: Step) -> &Arc<Path> {
        let id = index.paths.entry(step).or_insert_with(|| {
            let path = |id: usize| Path {
                id: PathId(id as u32),
                step,
                label: (self.labels.get(step.label.index())).map(|label| label.text.clone()),
                caller: self.path(step.caller).cloned(),
                resets: self.resets,
            };
            PathId(self.paths.push_with(|id| Arc::new(path(id))) as u32)
        });
        &self.paths[id.index()]
    }

    /// The number here of a path that may be from before a reset.
    pub fn import(&self, path: &Path) -> PathId {
        if path.resets == self.resets {
            return path.id;
        }
        let caller = (path.caller.as_ref()).map_or(PathId::ROOT, |caller| self.import(caller));
        let step = self.step_under(caller, path);
        self.intern_path(&mut self.index.write(), step).id
    }

    /// The last call of `path`, which may be from before a reset, under another caller.
    pub(super) fn step_under(&self, caller: PathId, path: &Path) -> Step {
        let mut step = path.step;
        let label = path.label.as_ref().map(|text| self.label(step.site, text));
        (step.caller, step.label) = (caller, label.unwrap_or_default());
        step
    }

    /// `None` for no row, or one whose lock is stuck at exit.
    #[inline(always)]
    pub(super) fn stats(&self, row: RowId) -> Option<MutexGuard<'_, Stats>> {
        let row = self.rows.get(row.index())?;
        row.stats.try_lock().or_else(|| row.wait_for_stats())
    }

    /// How a row's calls found their stream.
    pub fn source(&self, row: RowId) -> StreamSource {
        (self.row_path(row)).map_or(StreamSource::None, |(_, kind)| kind.source)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (RowId, &RowData)> {
        (0..self.rows.count()).map_while(|id| Some((RowId(id as u32), self.rows.get(id)?)))
    }
}
