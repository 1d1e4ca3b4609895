//! What a report says about sites: their names, and which were never called.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::{Site, tracing, with_label};
use crate::base::fnv1a;
use crate::registry::Path;
use crate::report::Annotation;

/// An entry in the list of all annotations in the program.
pub struct Listed(pub &'static Site);

inventory::collect!(Listed);

#[derive(Clone)]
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

fn fingerprint(signature: &str, name: &str, rank: usize, site: &Site) -> u32 {
    fnv1a(&format!("{signature} {name} {rank} {}", site.transfer))
}

/// The identity of the last call of each of some paths and of their callers, with its label.
pub(crate) struct Identities(FxHashMap<usize, Identity>);

impl Identities {
    pub fn of<'a>(paths: impl Iterator<Item = &'a Path>) -> Self {
        let paths =
            FxHashMap::from_iter(paths.flat_map(Path::upwards).map(|it| (it.id.index(), it)));
        let sites = identify(paths.values().map(|path| path.step.site));
        let identity = |path: &Path| match (path.step.site, path.label.as_deref()) {
            (site, Some(name)) if site.is_named_by_label() => Identity {
                function: name.into(),
                name: name.into(),
                fingerprint: fingerprint(name, name, 0, site),
            },
            (site, label) => Identity {
                name: with_label(&sites[&site.id()].name, label),
                ..sites[&site.id()].clone()
            },
        };
        let identities = paths.into_iter().map(|(id, path)| (id, identity(path)));
        Self(identities.collect())
    }

    pub fn get(&self, path: &Path) -> &Identity {
        &self.0[&path.id.index()]
    }
}

/// The identity of each of `sites`, by its id.
fn identify(sites: impl Iterator<Item = &'static Site>) -> FxHashMap<usize, Identity> {
    let mut twins = FxHashMap::<_, Vec<_>>::default();
    let position = |site: &'static Site| (site.file, site.line, site.id());
    for site in listed().chain(tracing::all().map(|(site, _)| site)) {
        (twins.entry(site.signature()).or_default()).push(position(site));
    }

    let mut identities = FxHashMap::default();
    for site in sites {
        identities.entry(site.id()).or_insert_with(|| {
            let (function, name) = site.function_and_name();
            let twins = twins.get(&site.signature()).into_iter().flatten();
            let rank = twins.filter(|&&twin| twin < position(site)).count();
            let fingerprint = fingerprint(site.signature().0, &name, rank, site);
            Identity {
                function,
                name,
                fingerprint,
            }
        });
    }

    let mut namesakes = FxHashMap::<_, Vec<_>>::default();
    for span in tracing::all().filter(|(site, _)| identities.contains_key(&site.id())) {
        namesakes.entry(span.0.name).or_default().push(span);
    }
    for spans in namesakes.values().filter(|spans| spans.len() > 1) {
        for &(site, module) in spans {
            (identities.entry(site.id())).and_modify(|it| it.name = span_name(site, module, spans));
        }
    }
    identities
}

/// A span's name, with as much of its origin as tells it from the other spans of that name.
fn span_name(site: &Site, module: &str, namesakes: &[(&Site, &str)]) -> String {
    let (name, file) = (site.name.unwrap_or_default(), site.file);
    fn last<'a>(path: &'a str, separators: &[char]) -> &'a str {
        path.rsplit(separators).next().unwrap_or(path)
    }
    let is_only = |is_alike: &dyn Fn(&Site, &str) -> bool| {
        namesakes
            .iter()
            .all(|&(other, module)| other == site || !is_alike(other, module))
    };
    let (short_module, short_file) = (last(module, &[':']), last(file, &['/', '\\']));
    if is_only(&|_, other| last(other, &[':']) == short_module) {
        format!("{short_module}::{name}")
    } else if is_only(&|other, _| other.line == site.line && other.file.ends_with(short_file)) {
        format!("{name} ({short_file}:{})", site.line)
    } else {
        format!("{module}::{name} ({file}:{})", site.line)
    }
}

/// The annotations that `filter` keeps, and the names of those that were never called.
pub(crate) fn annotated(filter: Option<&dyn Fn(&str) -> bool>) -> (Vec<Annotation>, Vec<String>) {
    let (mut all, mut unused) = (BTreeSet::new(), BTreeSet::new());
    for (site, function) in listed().map(|site| (site, site.function_and_name().0)) {
        if filter.is_none_or(|keeps| keeps(&function)) {
            let name = (site.name).map_or(function.clone(), |name| format!("{function} ({name})"));
            unused.extend((!site.was_called.load(Relaxed)).then_some(name));
            all.insert((function, site.name.map(String::from)));
        }
    }
    (Vec::from_iter(all), Vec::from_iter(unused))
}
