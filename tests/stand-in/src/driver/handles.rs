//! Objects behind opaque handles.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::forbidden;

pub type Handle = usize;

/// The live objects of one kind. Looking up any other handle is forbidden.
pub struct Table<T> {
    kind: &'static str,
    live: BTreeMap<Handle, T>,
    next: Handle,
    /// The handles to give out again, latest first; `None` if none ever is.
    freed: Option<Vec<Handle>>,
}

impl<T> Table<T> {
    /// Each kind has its own `range`, so that a handle of one is never valid as another.
    pub fn new(kind: &'static str, range: usize, reuse: bool) -> Self {
        Self {
            kind,
            live: BTreeMap::new(),
            next: range << 40,
            freed: reuse.then(Vec::new),
        }
    }

    pub fn insert(&mut self, object: T) -> Handle {
        let handle = self.freed.as_mut().and_then(Vec::pop).unwrap_or_else(|| {
            self.next += 64;
            self.next
        });
        self.live.insert(handle, object);
        handle
    }

    pub fn remove(&mut self, handle: Handle) -> T {
        if let Some(freed) = &mut self.freed {
            freed.push(handle);
        }
        self.live
            .remove(&handle)
            .unwrap_or_else(|| dead(self.kind, handle))
    }

    pub fn remove_where(&mut self, doomed: impl Fn(&T) -> bool) {
        let handles: Vec<_> = self
            .iter()
            .filter(|(_, object)| doomed(object))
            .map(|(handle, _)| handle)
            .collect();
        for handle in handles {
            self.remove(handle);
        }
    }

    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.live.get(&handle)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.live.iter().map(|(&handle, object)| (handle, object))
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }
}

impl<T> Index<Handle> for Table<T> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        self.get(handle).unwrap_or_else(|| dead(self.kind, handle))
    }
}

impl<T> IndexMut<Handle> for Table<T> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.live
            .get_mut(&handle)
            .unwrap_or_else(|| dead(self.kind, handle))
    }
}

fn dead(kind: &str, handle: Handle) -> ! {
    forbidden(&format!("{handle:#x} is not a live {kind}"))
}
