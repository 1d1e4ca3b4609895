//! Launches whose runs have not been handed over, and the graphs' nodes that they became.

use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::backend::kernels::{self, Flush, LaunchKind, Run};
use crate::base::state::lock_unless_stuck;
use crate::registry::{self, CapturedIn, Launcher};
use crate::report::units::counted;
use crate::report::{Note, NoteKind};

/// How many entries are sure to be remembered. Each is what a hash table holds before it doubles.
const LAUNCHES: usize = 114_688;
const NODES: usize = 458_752;
/// The driver numbers all its calls, and makes fewer than this while it fills a buffer with records.
const SLOTS: usize = 1 << 16;
/// How long a report waits for copies, fills and a graph's later nodes, whose number is not known.
const GRACE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(1);

static IN_FLIGHT: Mutex<InFlight> = Mutex::new(InFlight {
    launches: Launches {
        slots: Vec::new(),
        displaced: Forgetful::new(),
    },
    nodes: Forgetful::new(),
    missing: Missing::NONE,
});

/// Who made a launch, and after how many resets. `None` while kernels are not being counted.
pub(crate) type LaunchedBy = Option<(Launcher, u32)>;

struct InFlight {
    launches: Launches,
    nodes: Forgetful<u64, CapturedIn, NODES>,
    missing: Missing,
}

struct Launches {
    /// The latest launches, each at its number modulo [`SLOTS`].
    slots: Vec<Option<Launched>>,
    /// Those that could still have runs when a later launch took their slot.
    displaced: Forgetful<u32, Launched, LAUNCHES>,
}

#[derive(Clone, Copy)]
struct Launched {
    number: u32,
    origin: LaunchedBy,
    kind: LaunchKind,
    /// It is among [`Missing::awaited`].
    is_awaited: bool,
}

impl Launches {
    #[inline(always)]
    fn insert(&mut self, launch: Launched) {
        match self.slots.get_mut(launch.number as usize % SLOTS) {
            Some(free @ None) => *free = Some(launch),
            _ => self.displace(launch),
        }
    }

    #[cold]
    fn displace(&mut self, launch: Launched) {
        self.slots.resize(SLOTS, None);
        if let Some(old) = self.slots[launch.number as usize % SLOTS].replace(launch) {
            self.displaced.insert(old.number, old);
        }
    }

    #[inline(always)]
    fn remove(&mut self, number: u32) -> Option<Launched> {
        let slot = self.slots.get_mut(number as usize % SLOTS)?;
        (slot.take_if(|it| it.number == number)).or_else(|| self.displaced.remove(number))
    }
}

/// What has not reached the rows since a reset.
#[derive(Clone, Copy)]
struct Missing {
    resets: u32,
    /// Launches of kernels and graphs that have had no run.
    awaited: u64,
    /// Runs that came without a time.
    untimed: u64,
    /// Runs whose launch is not known.
    unmatched: u64,
    dropped: u64,
}

/// A map that forgets what has gone unused while `N` newer entries were kept.
struct Forgetful<K, V, const N: usize> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K: Hash + Eq + Copy, V: Clone, const N: usize> Forgetful<K, V, N> {
    const fn new() -> Self {
        Self {
            newer: FxHashMap::with_hasher(FxBuildHasher),
            older: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= N {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    #[cold]
    fn remove(&mut self, key: K) -> Option<V> {
        self.newer.remove(&key).or_else(|| self.older.remove(&key))
    }

    #[inline(never)]
    fn get(&mut self, key: K) -> Option<V> {
        self.newer.get(&key).cloned().or_else(|| {
            let value = self.older.remove(&key)?;
            self.insert(key, value.clone());
            Some(value)
        })
    }
}

impl Missing {
    const NONE: Self = Self {
        resets: 0,
        awaited: 0,
        untimed: 0,
        unmatched: 0,
        dropped: 0,
    };

    /// The counts, unless a later reset has begun new ones.
    #[inline(always)]
    fn after(&mut self, resets: u32) -> Option<&mut Self> {
        if resets == self.resets {
            return Some(self);
        }
        if resets.wrapping_sub(self.resets).cast_signed() > 0 {
            *self = Self {
                resets,
                ..Self::NONE
            };
        }
        (resets == self.resets).then_some(self)
    }
}

#[inline(always)]
pub(crate) fn begin(launch: u32, kind: LaunchKind, origin: LaunchedBy) {
    let Some(mut all) = lock_unless_stuck(&IN_FLIGHT) else {
        return;
    };
    let missing = origin
        .filter(|_| kind != LaunchKind::Memory)
        .and_then(|(_, resets)| all.missing.after(resets));
    let is_awaited = missing.map(|missing| missing.awaited += 1).is_some();
    all.launches.insert(Launched {
        number: launch,
        origin,
        kind,
        is_awaited,
    });
}

/// Forgets a launch that will not run.
pub(crate) fn cancel(launch: u32) {
    if let Some(mut all) = lock_unless_stuck(&IN_FLIGHT)
        && let Some(launch) = all.launches.remove(launch)
        && launch.origin.is_some_and(|it| it.1 == all.missing.resets)
    {
        all.missing.awaited -= u64::from(launch.is_awaited);
    }
}

pub(crate) fn add_node(node: u64, calls: CapturedIn) {
    lock_unless_stuck(&IN_FLIGHT)
        .into_iter()
        .for_each(|mut all| all.nodes.insert(node, calls.clone()));
}

pub(crate) fn copy_node(original: u64, node: u64) {
    let calls = lock_unless_stuck(&IN_FLIGHT).and_then(|mut all| all.nodes.get(original));
    calls.into_iter().for_each(|calls| add_node(node, calls));
}

/// Counts a run that will never have a time.
#[cfg(feature = "opencl")]
pub(crate) fn lose(resets: u32) {
    if let Some(missing) = lock_unless_stuck(&IN_FLIGHT)
        .as_mut()
        .and_then(|all| all.missing.after(resets))
    {
        missing.untimed += 1;
    }
}

/// Adds runs to the rows of the calls that launched them.
#[inline(always)]
pub(crate) fn deliver<'a>(runs: impl Iterator<Item = Run<'a>>, dropped: u64) {
    let Some(registry) = registry::current_for_report() else {
        return;
    };
    let resets = registry.tree.resets;
    // The sums first, so that no launch waits while a report copies them.
    if let Some(mut kernels) = registry.kernels()
        && let Some(all) = lock_unless_stuck(&IN_FLIGHT).as_deref_mut()
        && let Some(missing) = all.missing.after(resets)
    {
        missing.dropped += dropped;
        runs.for_each(
            #[inline(always)]
            |run| {
                if let Some(launcher) = all.launcher_of(&run) {
                    let captured = (run.node != 0).then(|| all.nodes.get(run.node)).flatten();
                    kernels.add(&run, launcher, captured.as_ref());
                }
            },
        );
    }
}

impl InFlight {
    /// `None` if the run counts in no row.
    #[inline(always)]
    fn launcher_of(&mut self, run: &Run<'_>) -> Option<Launcher> {
        let Some(launch) = self.launches.remove(run.launch) else {
            self.missing.unmatched += 1;
            return None;
        };
        if launch.kind != LaunchKind::Kernel {
            let is_awaited = false;
            self.launches.insert(Launched {
                is_awaited,
                ..launch
            });
        }
        let (launcher, _) = launch.origin.filter(|it| it.1 == self.missing.resets)?;
        self.missing.awaited -= u64::from(launch.is_awaited);
        self.missing.untimed += u64::from(run.ns.is_none());
        run.ns.map(|_| launcher)
    }
}

fn missing(resets: u32) -> Missing {
    let missing = lock_unless_stuck(&IN_FLIGHT).map(|all| all.missing);
    missing
        .filter(|it| it.resets == resets)
        .unwrap_or(Missing::NONE)
}

/// Waits for the runs of what has been launched so far. With a zero timeout it only asks.
pub(super) fn flush(timeout: Duration, resets: u32) {
    let (started, flush) = (Instant::now(), Flush::new());
    while !flush.poll()
        && started.elapsed()
            < if missing(resets).awaited > 0 {
                timeout
            } else {
                timeout.min(GRACE)
            }
    {
        std::thread::sleep(PAUSE);
    }
}

pub(crate) use kernels::flush_unfinished;

/// Says what the kernels' times lack.
pub(crate) fn note(resets: u32) -> Option<Note> {
    let Missing {
        awaited,
        untimed,
        unmatched,
        dropped,
        ..
    } = missing(resets);
    let parts = [
        (awaited.saturating_sub(dropped), "with no record yet"),
        (dropped, "that CUPTI dropped"),
        (untimed, "that had not finished, or had no time"),
        (unmatched, "whose launch is not known"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts =
        Vec::from_iter(parts.map(|&(count, what)| format!("{} {what}", counted(count, "run"))));
    (!parts.is_empty()).then(|| {
        Note::new(
            NoteKind::KernelsMissing,
            format!("The kernels' times leave out {}.", parts.join(", and ")),
        )
    })
}
