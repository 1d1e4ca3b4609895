//! The sites of things that are timed under a name and have no annotation: spans, ops and recorded
//! times. They last for good, and so are capped.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use rustc_hash::FxBuildHasher;

use super::{Function, OTHER, Site};
use crate::base::caps::NAMED_SITES;
use crate::base::table::Table;

static SITES: LazyLock<Table<(Named<'static>, &'static Site)>> =
    LazyLock::new(|| Table::new(NAMED_SITES));

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Named<'a> {
    pub name: &'a str,
    pub transfer: bool,
    /// The module, file and line of a span, which tell it from others of its name.
    pub origin: Option<(&'static str, &'static str, u32)>,
}

impl Named<'_> {
    /// The site of this name, or the overflow's once there are too many.
    pub fn site(self) -> &'static Site {
        let hash = FxBuildHasher.hash_one((self.name, self.origin.map(|(.., line)| line)));
        let make = || {
            let name: &str = self.name.to_owned().leak();
            let (function, file, line) = match self.origin {
                Some((module, file, line)) => (&*format!("{module}::{name}").leak(), file, line),
                None => (name, "", 0),
            };
            let site = Site {
                transfer: self.transfer,
                ..Site::at(Function::Known(function), file, line).name(name)
            };
            Some((
                Named {
                    name,
                    transfer: self.transfer,
                    origin: self.origin,
                },
                &*Box::leak(Box::new(site)),
            ))
        };
        let found = SITES.intern(hash, |(known, _)| *known == self, make);
        found.map_or(&OTHER, |(_, &(_, site))| site)
    }
}

/// The sites of spans, each with its module.
pub(super) fn spans() -> impl Iterator<Item = (&'static Site, &'static str)> {
    SITES
        .iter()
        .filter_map(|(named, site)| Some((*site, named.origin?.0)))
}
