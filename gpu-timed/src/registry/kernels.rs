//! The kernels' times, summed by the call that launched them.

use std::sync::{Arc, OnceLock};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::site::{self, OTHER_NAME};
use super::{CallTree, Path, PathId, Registry, RowId, RowKey, RowKind};
use crate::backend::DeviceId;
use crate::backend::kernels::Run;
use crate::base::caps::{MAX_KERNEL_NAMES, MAX_KERNEL_SUMS};
use crate::base::clock::Tick;
use crate::base::state::{State, lock_unless_stuck};
use crate::report::KernelKind;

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
pub(super) struct KernelSums {
    pub names: Vec<Arc<KernelName>>,
    /// Runs and nanoseconds.
    pub totals: Vec<(SumKey, (u64, u64))>,
    pub has_met_cap: bool,
}

#[derive(Default)]
struct Summing {
    sums: KernelSums,
    by_symbol: FxHashMap<(Box<[u8]>, KernelKind), u32>,
    /// Where each total is.
    by_key: FxHashMap<SumKey, usize>,
    /// The same by the address of the name, which a driver keeps. That saves hashing a long one.
    by_address: FxHashMap<(Launcher, DeviceId, usize), (usize, Arc<KernelName>)>,
    /// Where runs go that have no row yet. The value keeps the address in the key from being used again.
    places: FxHashMap<(Launcher, DeviceId, usize), (Launcher, Option<CapturedIn>)>,
}

#[derive(Default)]
pub(super) struct KernelTimes(Mutex<Summing>);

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
            let parsing = ParseOptions::default().recursion_limit(DEMANGLING_DEPTH);
            let printing = DemangleOptions::new().recursion_limit(DEMANGLING_DEPTH);
            let symbol = Symbol::new_with_options(symbol, &parsing).ok()?;
            symbol.demangle_with_options(&printing).ok()
        };
        let as_given = || String::from_utf8_lossy(&self.symbol).into();
        (self.text).get_or_init(|| demangled().unwrap_or_else(as_given).into())
    }
}

impl KernelTimes {
    pub fn sums(&self) -> KernelSums {
        lock_unless_stuck(&self.0)
            .map(|summing| summing.sums.clone())
            .unwrap_or_default()
    }

    pub fn clear(&self) {
        let summing = std::mem::take(&mut *self.0.lock());
        drop(summing);
    }
}

impl Registry {
    pub fn kernels(&self) -> Option<Adding<'_>> {
        Some(Adding {
            summing: lock_unless_stuck(&self.kernels.0)?,
            registry: self,
            now: State::load().has(State::TRACE).then(Tick::now),
        })
    }
}

/// The sums, locked for a batch of runs.
pub(crate) struct Adding<'a> {
    summing: MutexGuard<'a, Summing>,
    registry: &'a Registry,
    /// When the batch came, if there is a timeline.
    now: Option<Tick>,
}

impl Adding<'_> {
    /// Adds a run that has a time. One of a graph's node also has the calls that it was captured in.
    #[inline(always)]
    pub fn add(&mut self, run: &Run<'_>, mut launcher: Launcher, captured: Option<&CapturedIn>) {
        let (summing, registry) = (&mut *self.summing, self.registry);
        if launcher.row == RowId::NONE || captured.is_some() {
            launcher = summing.place(&registry.tree, launcher, run.device, captured);
        }
        let name = summing.add(launcher, run);
        if let Some(now) = self.now {
            let name = summing.sums.names[name as usize].clone();
            registry.timeline.add_run(*run, launcher.row, name, now);
        }
    }
}

impl Summing {
    /// Gives the number of the run's name.
    #[inline(always)]
    fn add(&mut self, launcher: Launcher, run: &Run<'_>) -> u32 {
        let address = (launcher, run.device, run.name.as_ptr().addr());
        let at = match self.by_address.get(&address) {
            Some((at, name)) if name.kind == run.kind && *name.symbol == *run.name => *at,
            _ => self.find_total(launcher, *run),
        };
        let (key, (runs, ns)) = &mut self.sums.totals[at];
        (*runs, *ns) = (*runs + 1, ns.saturating_add(run.ns.unwrap_or(0)));
        key.name
    }

    #[cold]
    fn find_total(&mut self, launcher: Launcher, run: Run<'_>) -> usize {
        let (name, device) = (self.name(run.name, run.kind), run.device);
        let mut key = SumKey {
            launcher,
            name,
            device,
        };
        let count = self.sums.totals.len();
        if count >= MAX_KERNEL_SUMS && !self.by_key.contains_key(&key) {
            key.name = self.other(run.kind);
        }
        let at = *self.by_key.entry(key).or_insert(count);
        if at == count {
            self.sums.totals.push((key, (0, 0)));
        }
        if self.by_address.len() >= MAX_KERNEL_SUMS {
            self.by_address.clear();
        }
        let address = (launcher, device, run.name.as_ptr().addr());
        (self.by_address).insert(address, (at, self.sums.names[name as usize].clone()));
        at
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
        name
    }

    #[inline(never)]
    fn place(
        &mut self,
        tree: &CallTree,
        launcher: Launcher,
        device: DeviceId,
        captured: Option<&CapturedIn>,
    ) -> Launcher {
        if self.places.len() >= MAX_KERNEL_SUMS {
            self.places.clear();
        }
        let address = captured.map_or(0, |calls| calls.as_ptr().addr());
        let calls = captured.map_or(&[][..], |calls| calls);
        let place = || (place(tree, launcher, device, calls), captured.cloned());
        let entry = self.places.entry((launcher, device, address));
        entry.or_insert_with(place).0
    }
}

/// The calls that a node was captured in become callees of the call that launched the graph, as they
/// do with `GraphTimers`. A function that the launch is in already is not repeated.
#[cold]
fn place(
    tree: &CallTree,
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
        let step = tree.step_under(launcher.path, path);
        let is_same = |it: &Path| (it.step.site, it.step.label) == (step.site, step.label);
        if !tree.upwards(launcher.path).any(is_same) {
            launcher = go_to(step, *kind);
        }
    }
    if launcher.row != RowId::NONE {
        return launcher;
    }
    let outside = RowKey::outermost(&site::OUTSIDE, device);
    let step = tree.path(launcher.path).map_or(outside.step, |it| it.step);
    go_to(step, outside.kind)
}
