//! The kernels' times, summed by the call that launched them.

use std::sync::{Arc, OnceLock};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::site::{self, OTHER_NAME};
use super::{LabelId, Path, PathId, Registry, RowId, RowKey, RowKind, Step, Tree};
use crate::backend::DeviceId;
use crate::backend::kernels::Run;
use crate::base::caps::{MAX_KERNEL_NAMES, MAX_KERNEL_SUMS};
use crate::base::clock::Tick;
use crate::base::state::{State, lock_unless_stuck};
use crate::report::{KernelKind, StreamSource};

/// CUTLASS nests its templates deeper than the demangler allows by default.
const DEMANGLING_DEPTH: u32 = 256;

/// The innermost call that a launch was made in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Launcher {
    /// No row for a call from before a reset, or outside all calls.
    pub row: RowId,
    /// All the calls that it is in. In recursion that is more than the row's own path.
    pub path: PathId,
}

/// The calls that a graph's node was captured in, outermost first.
pub(crate) type CapturedIn = Arc<[(Arc<Path>, RowKind)]>;

/// A kernel's name as the driver gives it.
pub(super) struct KernelName {
    symbol: Box<[u8]>,
    pub kind: KernelKind,
    text: OnceLock<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SumKey {
    pub launcher: Launcher,
    pub name: u32,
    pub device: DeviceId,
}

#[derive(Clone, Default)]
pub(super) struct Sums {
    pub names: Vec<Arc<KernelName>>,
    /// Runs and nanoseconds.
    pub totals: FxHashMap<SumKey, (u64, u64)>,
    pub has_met_cap: bool,
}

#[derive(Default)]
struct Inner {
    sums: Sums,
    by_symbol: FxHashMap<(Box<[u8]>, KernelKind), u32>,
    /// A driver gives a kernel's name at the same address each time, which saves hashing a long one.
    by_address: FxHashMap<usize, u32>,
    /// Where runs go that have no row yet. The value keeps the address in the key from being used again.
    places: FxHashMap<(Launcher, DeviceId, usize), (Launcher, Option<CapturedIn>)>,
}

#[derive(Default)]
pub(super) struct Kernels(Mutex<Inner>);

impl Launcher {
    pub const NONE: Self = Self {
        row: RowId::NONE,
        path: PathId::ROOT,
    };
}

impl KernelName {
    pub fn text(&self) -> &Arc<str> {
        let demangled = || {
            let symbol = Some(&*self.symbol).filter(|it| it.starts_with(b"_Z"))?;
            let symbol = Symbol::new_with_options(
                symbol,
                &ParseOptions::default().recursion_limit(DEMANGLING_DEPTH),
            )
            .ok()?;
            symbol
                .demangle_with_options(&DemangleOptions::new().recursion_limit(DEMANGLING_DEPTH))
                .ok()
        };
        self.text.get_or_init(|| {
            demangled()
                .unwrap_or_else(|| String::from_utf8_lossy(&self.symbol).into())
                .into()
        })
    }
}

impl Kernels {
    pub fn sums(&self) -> Sums {
        lock_unless_stuck(&self.0)
            .map(|inner| inner.sums.clone())
            .unwrap_or_default()
    }

    pub fn clear(&self) {
        let inner = std::mem::take(&mut *self.0.lock());
        drop(inner);
    }
}

impl Registry {
    /// Adds runs that have a time. One of a graph's node also has the calls that it was captured in.
    pub fn add_runs<'a>(
        &self,
        runs: impl Iterator<Item = (&'a Run<'a>, Launcher, Option<&'a CapturedIn>)>,
    ) {
        let Some(mut inner) = lock_unless_stuck(&self.kernels.0) else {
            return;
        };
        let now = State::load().has(State::TRACE).then(Tick::now);
        for (run, mut launcher, captured) in runs {
            if launcher.row == RowId::NONE || captured.is_some() {
                launcher = inner.place(&self.tree, launcher, run.device, captured);
            }
            let name = inner.add(launcher, run);
            if let Some(now) = now {
                self.timeline.add_run(
                    run,
                    launcher.row,
                    inner.sums.names[name as usize].clone(),
                    now,
                );
            }
        }
    }
}

impl Inner {
    /// Gives the number of the run's name.
    #[inline(always)]
    fn add(&mut self, launcher: Launcher, run: &Run<'_>) -> u32 {
        let is_its = |&name: &u32| {
            let known = &self.sums.names[name as usize];
            known.kind == run.kind && *known.symbol == *run.name
        };
        let known = self
            .by_address
            .get(&run.name.as_ptr().addr())
            .copied()
            .filter(is_its);
        let name = known.unwrap_or_else(|| self.name(run.name, run.kind));
        let key = SumKey {
            launcher,
            name,
            device: run.device,
        };
        let (runs, ns) = match self.sums.totals.get_mut(&key) {
            Some(total) => total,
            None => self.new_total(key, run.kind),
        };
        (*runs, *ns) = (*runs + 1, ns.saturating_add(run.ns.unwrap_or(0)));
        name
    }

    #[cold]
    fn new_total(&mut self, mut key: SumKey, kind: KernelKind) -> &mut (u64, u64) {
        if self.sums.totals.len() >= MAX_KERNEL_SUMS {
            key.name = self.other(kind);
        }
        self.sums.totals.entry(key).or_default()
    }

    fn other(&mut self, kind: KernelKind) -> u32 {
        self.sums.has_met_cap = true;
        self.name(OTHER_NAME.as_bytes(), kind)
    }

    #[cold]
    fn name(&mut self, symbol: &[u8], kind: KernelKind) -> u32 {
        let (key, count) = ((Box::from(symbol), kind), self.sums.names.len());
        if count >= MAX_KERNEL_NAMES
            && symbol != OTHER_NAME.as_bytes()
            && !self.by_symbol.contains_key(&key)
        {
            return self.other(kind);
        }
        let name = *self.by_symbol.entry(key).or_insert(count as u32);
        if name as usize == count {
            self.sums.names.push(Arc::new(KernelName {
                symbol: symbol.into(),
                kind,
                text: OnceLock::new(),
            }));
        }
        if self.by_address.len() >= MAX_KERNEL_NAMES {
            self.by_address.clear();
        }
        self.by_address.insert(symbol.as_ptr().addr(), name);
        name
    }

    #[inline(never)]
    fn place(
        &mut self,
        tree: &Tree,
        launcher: Launcher,
        device: DeviceId,
        captured: Option<&CapturedIn>,
    ) -> Launcher {
        if self.places.len() >= MAX_KERNEL_SUMS {
            self.places.clear();
        }
        let key = (
            launcher,
            device,
            captured.map_or(0, |calls| calls.as_ptr().addr()),
        );
        let place = || {
            (
                place(tree, launcher, device, captured.map_or(&[], |calls| calls)),
                captured.cloned(),
            )
        };
        self.places.entry(key).or_insert_with(place).0
    }
}

/// The calls that a node was captured in become callees of the call that launched the graph, as they
/// do with `GraphTimers`. A function that the launch is in already is not repeated.
#[cold]
fn place(
    tree: &Tree,
    mut launcher: Launcher,
    device: DeviceId,
    captured: &[(Arc<Path>, RowKind)],
) -> Launcher {
    let go_to = |step, kind| {
        let place = tree.place(&RowKey { step, kind });
        Launcher {
            row: place.row,
            path: place.path,
        }
    };
    for (path, kind) in captured {
        let site = path.step.site;
        let step = Step {
            site,
            caller: launcher.path,
            label: path
                .label()
                .map_or(LabelId::NONE, |text| tree.label(site, text)),
        };
        if !tree
            .upwards(launcher.path)
            .any(|it| (it.step.site, it.step.label) == (site, step.label))
        {
            launcher = go_to(step, *kind);
        }
    }
    if launcher.row != RowId::NONE {
        return launcher;
    }
    let outside = Step {
        site: &site::OUTSIDE,
        caller: PathId::ROOT,
        label: LabelId::NONE,
    };
    let kind = RowKind {
        device,
        source: StreamSource::None,
        is_async: false,
    };
    go_to(
        tree.path(launcher.path).map_or(outside, |path| path.step),
        kind,
    )
}
