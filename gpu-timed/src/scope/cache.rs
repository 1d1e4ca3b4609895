//! The labels and rows that a thread has used, so that a call takes no lock to find its own.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::registry::site::Site;
use crate::registry::{LabelId, Place, RowKey, Tree};

/// As many as fit in 4,096 buckets. A thread that uses more starts again.
const CAPACITY: usize = 3584;

#[derive(Default)]
pub(super) struct Cache {
    /// Each with whether a call can go there whatever else is open.
    rows: FxHashMap<Key, (Place, bool)>,
    /// By the hash of the site and the text.
    labels: FxHashMap<u64, LabelId>,
}

/// Few paths have more than one row, so the hash leaves the row's kind out.
#[derive(PartialEq, Eq)]
struct Key(RowKey);

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.step.hash(state);
    }
}

impl Cache {
    /// The place of a call that is known to be neither a repeat nor past a cap.
    #[inline]
    pub fn plain_place(&self, key: RowKey) -> Option<Place> {
        let &(place, is_plain) = self.rows.get(&Key(key))?;
        is_plain.then_some(place)
    }

    pub fn place(&mut self, key: RowKey, tree: &Tree) -> Place {
        if let Some(&(place, _)) = self.rows.get(&Key(key)) {
            return place;
        }
        let place = tree.place(&key);
        let is_repeat =
            (tree.upwards(key.step.caller)).any(|path| path.step.is_same_function(&key.step));
        if self.rows.len() == CAPACITY {
            self.rows.clear();
        }
        self.rows
            .insert(Key(key), (place, !is_repeat && !place.is_moved));
        place
    }

    #[inline]
    pub fn label(&mut self, site: &'static Site, text: &str, tree: &Tree) -> LabelId {
        let hash = FxBuildHasher.hash_one((site, text.as_bytes()));
        match self.labels.get(&hash) {
            Some(&label) if tree.is_label(label, site, text) => label,
            _ => self.add_label(hash, site, text, tree),
        }
    }

    #[cold]
    fn add_label(&mut self, hash: u64, site: &'static Site, text: &str, tree: &Tree) -> LabelId {
        let label = tree.label(site, text);
        if self.labels.len() == CAPACITY {
            self.labels.clear();
        }
        // One that is past the cap has no text of its own to be known by.
        if tree.is_label(label, site, text) {
            self.labels.insert(hash, label);
        }
        label
    }
}
