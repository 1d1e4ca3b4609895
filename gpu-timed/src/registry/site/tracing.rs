//! The sites of `tracing` spans, which have no annotation. Like their call sites, they last for good.

use super::Site;

/// Each with its module.
static SITES: boxcar::Vec<(Site, &str)> = boxcar::Vec::new();

/// The site of the span with this name and origin, or that of `(other)` once there are too many.
#[cfg(feature = "tracing")]
pub(crate) fn of_span(span: &'static tracing_core::Metadata<'static>) -> &'static Site {
    use rustc_hash::FxHashMap;
    use std::cell::RefCell;
    use tracing_core::Metadata;

    type Key = (&'static str, &'static str, &'static str, u32);
    static INDEX: parking_lot::Mutex<FxHashMap<Key, &Site>> =
        parking_lot::Mutex::new(FxHashMap::with_hasher(rustc_hash::FxBuildHasher));
    thread_local!(static KNOWN: RefCell<FxHashMap<*const Metadata<'static>, &'static Site>> = RefCell::default());

    let find = || {
        let (name, module) = (span.name(), span.module_path().unwrap_or(span.target()));
        let (file, line) = (span.file().unwrap_or(""), span.line().unwrap_or(0));
        let (key, mut index) = ((name, module, file, line), INDEX.lock());
        if index.len() < crate::base::caps::MAX_NAMES && !index.contains_key(&key) {
            let function = super::Naming::Known(format!("{module}::{name}").leak());
            let mut site = Site::at(function, file, line);
            site.name = Some(name);
            index.insert(key, &SITES[SITES.push((site, module))].0);
        }
        index.get(&key).copied()
    };
    let remembered = KNOWN.try_with(|known| {
        let (key, mut known) = (std::ptr::from_ref(span), known.try_borrow_mut().ok()?);
        (known.get(&key).copied()).or_else(|| Some(*known.entry(key).or_insert(find()?)))
    });
    (remembered.ok().flatten().or_else(find)).unwrap_or(&super::OTHER)
}

pub(super) fn all() -> impl Iterator<Item = (&'static Site, &'static str)> {
    SITES.iter().map(|(_, (site, module))| (site, *module))
}
