//! The labels, call paths and rows, each known by a small number. Finding one takes no lock.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxBuildHasher;

use super::site::{self, Site};
use crate::backend::{DeviceId, nvtx};
use crate::base::Cause;
use crate::base::caps::{LABELS_PER_SITE, MAX_DEPTH, MAX_ROWS};
use crate::base::table::Table;
use crate::report::StreamSource;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LabelId(u16);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PathId(u16);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RowId(u16);

impl LabelId {
    pub const NONE: Self = Self(u16::MAX);
    /// Stands for the labels past a cap.
    const OTHER: Self = Self(u16::MAX - 1);

    #[inline]
    pub fn bits(self) -> u64 {
        self.0.into()
    }
}

impl PathId {
    /// Above the outermost calls.
    pub const ROOT: Self = Self(u16::MAX);
    /// Where calls are counted that a cap keeps from a path of their own.
    pub const OVERFLOW: Self = Self(0);

    #[inline]
    pub fn bits(self) -> u64 {
        self.0.into()
    }

    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

impl RowId {
    pub const NONE: Self = Self(u16::MAX);
    pub const OVERFLOW: Self = Self(0);

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The last call of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Step {
    pub site: &'static Site,
    pub caller: PathId,
    pub label: LabelId,
}

/// What the calls of one row have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RowKey {
    pub step: Step,
    pub device: DeviceId,
    pub source: StreamSource,
    pub is_async: bool,
}

/// One of a site's labels, or with no text the site itself.
struct Label {
    site: &'static Site,
    text: Option<Box<str>>,
    /// In the site's own entry, how many labels it has.
    count: AtomicUsize,
    range: OnceLock<nvtx::Name>,
}

pub(crate) struct Tree {
    labels: Table<Label>,
    /// A caller's path has a lower number than its callees'.
    paths: Table<Step>,
    rows: Table<(RowKey, PathId)>,
}

impl Step {
    #[inline]
    fn hash(&self) -> u64 {
        self.site.id() as u64 ^ self.caller.bits() << 20 ^ self.label.bits() << 36
    }
}

impl RowKey {
    #[inline]
    fn hash(&self) -> u64 {
        self.step.hash() ^ u64::from(self.device.ordinal.unwrap_or(0)) << 52
    }
}

impl Tree {
    pub(super) fn new() -> Self {
        let tree = Self {
            labels: Table::new(MAX_ROWS + LABELS_PER_SITE / 4),
            paths: Table::new(MAX_ROWS + 1),
            rows: Table::new(MAX_ROWS + 1),
        };
        // The first path and the first row are those of the overflow.
        let key = RowKey {
            step: Step {
                site: &site::OTHER,
                caller: PathId::ROOT,
                label: LabelId::NONE,
            },
            device: DeviceId::HOST,
            source: StreamSource::None,
            is_async: false,
        };
        tree.intern_row(&key);
        tree
    }

    /// The number of a site's label, or that of `(other)` past the cap.
    pub fn label(&self, site: &'static Site, text: &str) -> LabelId {
        let (hash, is_it) = Self::label_key(site, Some(text));
        let intern = || {
            let count = &self
                .site_entry(site)
                .filter(|_| text != site::OTHER_NAME)?
                .count;
            let has_room = || count.load(Ordering::Acquire) < LABELS_PER_SITE;
            let make = || {
                has_room().then(|| {
                    count.fetch_add(1, Ordering::Release);
                    Label::new(site, Some(text))
                })
            };
            has_room().then(|| self.labels.intern(hash, is_it, make))?
        };
        let found = self.labels.find(hash, is_it).or_else(intern);
        found.map_or(LabelId::OTHER, |(number, _)| LabelId(number))
    }

    fn label_key(site: &'static Site, text: Option<&str>) -> (u64, impl Fn(&Label) -> bool + Copy) {
        let is_it = move |label: &Label| label.site == site && label.text.as_deref() == text;
        (FxBuildHasher.hash_one((site.id(), text)), is_it)
    }

    fn site_entry(&self, site: &'static Site) -> Option<&Label> {
        let (hash, is_it) = Self::label_key(site, None);
        Some(
            self.labels
                .intern(hash, is_it, || Some(Label::new(site, None)))?
                .1,
        )
    }

    pub fn label_text(&self, label: LabelId) -> Option<&str> {
        match label {
            LabelId::OTHER => Some(site::OTHER_NAME),
            LabelId(number) => self.labels.get(number)?.text.as_deref(),
        }
    }

    /// The registered name of a call's NVTX range.
    pub fn range(&self, site: &'static Site, label: LabelId) -> nvtx::Name {
        let register = || site.register_range(self.label_text(label));
        let entry = match label {
            LabelId::NONE => self.site_entry(site),
            LabelId(number) => self.labels.get(number),
        };
        entry.map_or_else(register, |entry| *entry.range.get_or_init(register))
    }

    /// The row of `key` and its path, or the cap that leaves no room for them.
    pub fn row(&self, key: &RowKey) -> Result<(RowId, PathId), Cause> {
        match self.rows.find(key.hash(), |row| row.0 == *key) {
            Some((row, &(_, path))) if row != RowId::OVERFLOW.0 => Ok((RowId(row), path)),
            _ => self.add_row(key),
        }
    }

    #[cold]
    fn add_row(&self, key: &RowKey) -> Result<(RowId, PathId), Cause> {
        key.step.site.mark_called();
        if key.step.caller == PathId::OVERFLOW || *key.step.site == site::OTHER {
            return Err(Cause::RowCap);
        }
        if self.upwards(key.step.caller).count() >= MAX_DEPTH {
            return Err(Cause::DepthCap);
        }
        self.intern_row(key).ok_or(Cause::RowCap)
    }

    fn intern_row(&self, key: &RowKey) -> Option<(RowId, PathId)> {
        let make = || Some((*key, self.path(key.step)?));
        let (row, &(_, path)) = self.rows.intern(key.hash(), |row| row.0 == *key, make)?;
        Some((RowId(row), path))
    }

    fn path(&self, step: Step) -> Option<PathId> {
        let (path, _) = self
            .paths
            .intern(step.hash(), |known| *known == step, || Some(step))?;
        Some(PathId(path))
    }

    /// The row here that is `row` in the tree from before a reset, with its path and label.
    pub fn import(&self, old: &Self, row: RowId) -> Option<(RowId, PathId, LabelId)> {
        let &(key, _) = old.rows.get(row.0)?;
        let step = self.import_step(old, key.step)?;
        let (row, path) = self.intern_row(&RowKey { step, ..key })?;
        Some((row, path, step.label))
    }

    fn import_step(&self, old: &Self, step: Step) -> Option<Step> {
        let caller = match old.paths.get(step.caller.0) {
            Some(&caller) => self.path(self.import_step(old, caller)?)?,
            None => PathId::ROOT,
        };
        let label = old
            .label_text(step.label)
            .map_or(LabelId::NONE, |text| self.label(step.site, text));
        Some(Step {
            caller,
            label,
            ..step
        })
    }

    /// The last step of `path`, and then that of each of its callers.
    pub fn upwards(&self, path: PathId) -> impl Iterator<Item = (PathId, &Step)> {
        let step = |path: PathId| Some((path, self.paths.get(path.0)?));
        std::iter::successors(step(path), move |(_, last)| step(last.caller))
    }

    pub(super) fn row_ids(&self) -> impl Iterator<Item = RowId> + use<> {
        (0..self.rows.len() as u16).map(RowId)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &(RowKey, PathId)> {
        self.rows.iter()
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.paths.iter()
    }
}

impl Label {
    fn new(site: &'static Site, text: Option<&str>) -> Self {
        Self {
            site,
            text: text.map(Box::from),
            count: AtomicUsize::new(0),
            range: OnceLock::new(),
        }
    }
}
