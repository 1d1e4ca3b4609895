//! The labels and rows that a thread has used, so that a call takes no lock to find its own.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::registry::site::Site;
use crate::registry::{CallTree, CountPage, LabelId, Place, RowId, RowKey, Writer};

/// As many as fit in 4,096 buckets. A thread that uses more starts again.
const CAPACITY: usize = 3584;

#[derive(Default)]
pub(super) struct Cache {
    rows: Vec<Known>,
    index: FxHashMap<KeyBits, usize>,
    /// The row of the latest call.
    latest: usize,
    /// By the site's id and a number, or by the id's complement and a text's hash.
    labels: FxHashMap<(usize, u64), LabelId>,
}

type KeyBits = (u64, u64, u64);

/// A row that the thread has used.
pub(super) struct Known {
    key: KeyBits,
    pub place: Place,
    pub counts: Arc<CountPage>,
    /// It is neither a repeat nor past a cap, so a call can go there whatever else is open.
    pub is_plain: bool,
    /// The row of the call that came next the last time. Programs loop, so it mostly does again.
    next: usize,
}

impl Cache {
    #[inline(always)]
    pub fn find(&mut self, key: &RowKey) -> Option<&Known> {
        let (key, latest): (KeyBits, _) = (key.bits().into(), self.latest);
        self.latest = self.rows.get(latest)?.next;
        if self.rows.get(self.latest)?.key == key {
            return self.rows.get(self.latest);
        }
        self.look_up(key.0, key.1, key.2, latest)
    }

    #[inline(never)]
    fn look_up(&mut self, site: u64, step: u64, kind: u64, after: usize) -> Option<&Known> {
        self.latest = *self.index.get(&(site, step, kind))?;
        self.rows[after].next = self.latest;
        self.rows.get(self.latest)
    }

    /// The row of `key`, if this thread has used it.
    pub fn row(&self, key: &RowKey) -> Option<RowId> {
        Some(self.rows[*self.index.get(&key.bits().into())?].place.row)
    }

    pub fn place(&mut self, key: RowKey, log: &Writer) -> Place {
        if let Some(&known) = self.index.get(&key.bits().into()) {
            return self.rows[known].place;
        }
        let tree = &log.registry.tree;
        let place = tree.place(&key);
        let is_repeat =
            (tree.upwards(key.step.caller)).any(|path| path.step.is_same_function(&key.step));
        if self.rows.len() == CAPACITY {
            self.rows.clear();
            self.index.clear();
        }
        self.latest = self.rows.len();
        self.index.insert(key.bits().into(), self.latest);
        self.rows.push(Known {
            key: key.bits().into(),
            place,
            counts: log.counts(place.row).clone(),
            is_plain: !is_repeat && !place.is_moved,
            next: self.latest,
        });
        place
    }

    /// The label that is a number's text.
    #[inline(always)]
    pub fn numbered_label(&mut self, site: &'static Site, number: u64, tree: &CallTree) -> LabelId {
        let key = (site.id(), number);
        let known = self.labels.get(&key).copied();
        known.unwrap_or_else(|| {
            self.add_label(key, tree.label(site, itoa::Buffer::new().format(number)))
        })
    }

    #[inline]
    pub fn label(&mut self, site: &'static Site, text: &str, tree: &CallTree) -> LabelId {
        let key = (!site.id(), FxBuildHasher.hash_one(text.as_bytes()));
        let known =
            (self.labels.get(&key).copied()).filter(|&it| tree.label_text(it) == Some(text));
        known.unwrap_or_else(|| self.add_label(key, tree.label(site, text)))
    }

    #[cold]
    fn add_label(&mut self, key: (usize, u64), label: LabelId) -> LabelId {
        if self.labels.len() == CAPACITY {
            self.labels.clear();
        }
        self.labels.insert(key, label);
        label
    }
}
