//! What a report says about sites: their names, and which were never called.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Site;
use crate::config::Filter;

/// An entry in the list of all annotations in the program.
pub struct Listed(pub &'static Site);

inventory::collect!(Listed);

pub(crate) struct Identity {
    pub function: String,
    pub name: String,
    /// Tells the site from others of its name. It is the same in every run and survives edits that
    /// move lines, so that reports can be merged and compared.
    pub fingerprint: u32,
}

fn listed() -> impl Iterator<Item = &'static Site> {
    inventory::iter::<Listed>.into_iter().map(|listed| listed.0)
}

/// The identity of each of `sites`, by its id.
pub(crate) fn identify(sites: impl Iterator<Item = &'static Site>) -> FxHashMap<usize, Identity> {
    let mut twins = FxHashMap::<_, Vec<_>>::default();
    let position = |site: &'static Site| (site.file, site.line, site.id());
    listed().for_each(|site| {
        twins
            .entry(site.signature())
            .or_default()
            .push(position(site))
    });

    let mut identities = FxHashMap::default();
    for site in sites {
        identities.entry(site.id()).or_insert_with(|| {
            let (function, name) = site.function_and_name();
            let twins = twins.get(&site.signature()).into_iter().flatten();
            let rank = twins.filter(|&&twin| twin < position(site)).count();
            let fingerprint = fnv1a(&format!(
                "{} {name} {rank} {}",
                site.signature().0,
                site.transfer
            ));
            Identity {
                function,
                name,
                fingerprint,
            }
        });
    }
    identities
}

/// A hash that is the same in every release and on every machine.
pub(crate) fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

pub(crate) fn never_called(filter: &Filter) -> Vec<String> {
    let unused = listed()
        .filter(|site| !site.was_called())
        .filter_map(|site| {
            let function = site.function_and_name().0;
            filter.keeps(&function).then(|| match site.name {
                Some(name) => format!("{function} ({name})"),
                None => function,
            })
        });
    Vec::from_iter(BTreeSet::from_iter(unused))
}
