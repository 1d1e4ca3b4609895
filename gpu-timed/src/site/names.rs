//! Text that arrives at run time (labels, and the names of spans, ops and commands), interned for
//! good and therefore capped. Each thread keeps a copy of what it has used, and locks only on a miss.

use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Function, Site};
use crate::nvtx::{self, Color};
use crate::state::lock;

pub(crate) const LABELS_PER_SITE: usize = 256;
pub(crate) const LABEL_BYTES: usize = 128;
pub(crate) const NAMED_SITES: usize = 4096;
pub(crate) static OTHER: &str = "(other)";

static SHARED: Mutex<Names> = Mutex::new(Names::new());

/// An interned label, or none. Within one site, its address is its identity.
#[derive(Clone, Copy)]
pub(crate) struct Label(pub Option<&'static str>);

impl Label {
    pub const NONE: Self = Self(None);

    #[inline]
    pub fn id(self) -> usize {
        self.0.map_or(0, |text| text.as_ptr().addr())
    }

    /// `name`, or `name [label]`.
    pub fn after(self, name: &str) -> String {
        self.0
            .map_or_else(|| name.to_owned(), |label| format!("{name} [{label}]"))
    }
}

/// Something that is timed under a name and has no annotation.
#[derive(Clone, Copy, Default)]
pub(crate) struct Named<'a> {
    pub name: &'a str,
    pub transfer: bool,
    /// The module, file and line, of the first to use this name.
    pub origin: Option<(&'static str, &'static str, u32)>,
}

pub(crate) struct Names {
    labels: FxHashMap<usize, FxHashSet<&'static str>>,
    /// Compute first, then transfers.
    sites: [FxHashMap<&'static str, &'static Site>; 2],
    ranges: FxHashMap<(usize, usize), nvtx::Name>,
}

impl Names {
    pub const fn new() -> Self {
        Self {
            labels: FxHashMap::with_hasher(FxBuildHasher),
            sites: [const { FxHashMap::with_hasher(FxBuildHasher) }; 2],
            ranges: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    pub fn label(&mut self, site: &'static Site, text: &str) -> Label {
        let own = self.labels.entry(site.id()).or_default();
        if !own.contains(text) && own.len() < LABELS_PER_SITE && text != OTHER {
            let mut shared = lock(&SHARED);
            let all = shared.labels.entry(site.id()).or_default();
            if !all.contains(text) && all.len() < LABELS_PER_SITE {
                all.insert(text.to_owned().leak());
            }
            match all.get(text) {
                Some(text) => drop(own.insert(text)),
                // With the full set here, this thread need not ask again.
                None => own.clone_from(all),
            }
        }
        Label(Some(own.get(text).copied().unwrap_or(OTHER)))
    }

    /// The site of this name, or `None` once there are too many names.
    pub fn site(&mut self, named: Named<'_>) -> Option<&'static Site> {
        let kind = usize::from(named.transfer);
        let own = &mut self.sites[kind];
        if !own.contains_key(named.name) && own.len() < NAMED_SITES {
            let all = &mut lock(&SHARED).sites[kind];
            if !all.contains_key(named.name) && all.len() < NAMED_SITES {
                let name: &str = named.name.to_owned().leak();
                all.insert(name, Box::leak(Box::new(named.site(name))));
            }
            match all.get_key_value(named.name) {
                Some((name, site)) => drop(own.insert(name, site)),
                None => own.clone_from(all),
            }
        }
        own.get(named.name).copied()
    }

    /// The registered string for a call's NVTX range.
    pub fn range(&mut self, site: &'static Site, label: Label) -> nvtx::Name {
        let key = (site.id(), label.id());
        *self.ranges.entry(key).or_insert_with(|| {
            *lock(&SHARED).ranges.entry(key).or_insert_with(|| {
                let name = site.function_and_name().1;
                let color = site.color.unwrap_or_else(|| Color::from_name(&name));
                nvtx::register(&label.after(&name), color)
            })
        })
    }
}

impl Named<'_> {
    fn site(self, name: &'static str) -> Site {
        let (function, file, line) = match self.origin {
            Some((module, file, line)) => (&*format!("{module}::{name}").leak(), file, line),
            None => (name, "", 0),
        };
        Site {
            transfer: self.transfer,
            ..Site::at(Function::Known(function), file, line).name(name)
        }
    }
}
