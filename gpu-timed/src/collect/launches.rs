//! Launches whose runs have not been handed over, and the graphs' nodes that they became.

use std::hash::Hash;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::backend::kernels::{self, Flush, LaunchKind, Run};
use crate::base::state::lock_unless_stuck;
use crate::registry::{self, CapturedIn, Launcher};
use crate::report::units::counted;
use crate::report::{Note, NoteKind};

/// How many entries are sure to be remembered. Each is what a hash table holds before it doubles.
const LAUNCHES: usize = 114_688;
const NODES: usize = 458_752;
/// How long a report waits for copies, fills and a graph's later nodes, whose number is not known.
const GRACE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(1);

static IN_FLIGHT: LazyLock<Mutex<Launches>> = LazyLock::new(Mutex::default);

/// Who made a launch, and after how many resets. `None` while kernels are not being counted.
pub(crate) type Origin = Option<(Launcher, u32)>;

#[derive(Default)]
struct Launches {
    launches: Recent<u32, Launch, LAUNCHES>,
    nodes: Recent<u64, CapturedIn, NODES>,
    missing: Missing,
}

#[derive(Clone, Copy)]
struct Launch {
    origin: Origin,
    kind: LaunchKind,
    /// It is among [`Missing::awaited`].
    is_awaited: bool,
}

/// What has not reached the rows since a reset.
#[derive(Clone, Copy, Default)]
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
struct Recent<K, V, const N: usize> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K, V, const N: usize> Default for Recent<K, V, N> {
    fn default() -> Self {
        Self {
            newer: FxHashMap::default(),
            older: FxHashMap::default(),
        }
    }
}

impl<K: Hash + Eq + Copy, V: Clone, const N: usize> Recent<K, V, N> {
    #[inline(always)]
    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= N {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    #[inline(always)]
    fn remove(&mut self, key: K) -> Option<V> {
        self.newer.remove(&key).or_else(|| self.older.remove(&key))
    }

    fn get(&mut self, key: K) -> Option<V> {
        self.newer.get(&key).cloned().or_else(|| {
            let value = self.older.remove(&key)?;
            self.insert(key, value.clone());
            Some(value)
        })
    }
}

impl Missing {
    /// The counts, unless a later reset has begun new ones.
    #[inline(always)]
    fn after(&mut self, resets: u32) -> Option<&mut Self> {
        if resets.wrapping_sub(self.resets) as i32 > 0 {
            *self = Self {
                resets,
                ..Self::default()
            };
        }
        (resets == self.resets).then_some(self)
    }

    #[inline(always)]
    fn stop_awaiting(&mut self, launch: &Launch) {
        if launch.is_awaited
            && launch
                .origin
                .is_some_and(|(_, resets)| resets == self.resets)
        {
            self.awaited -= 1;
        }
    }
}

#[inline(always)]
pub(crate) fn begin(launch: u32, kind: LaunchKind, origin: Origin) {
    let Some(mut all) = lock_unless_stuck(&IN_FLIGHT) else {
        return;
    };
    let missing = origin
        .filter(|_| kind != LaunchKind::Memory)
        .and_then(|(_, resets)| all.missing.after(resets));
    let is_awaited = missing.map(|missing| missing.awaited += 1).is_some();
    all.launches.insert(
        launch,
        Launch {
            origin,
            kind,
            is_awaited,
        },
    );
}

/// Forgets a launch that will not run.
pub(crate) fn cancel(launch: u32) {
    if let Some(mut all) = lock_unless_stuck(&IN_FLIGHT)
        && let Some(launch) = all.launches.remove(launch)
    {
        all.missing.stop_awaiting(&launch);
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
pub(crate) fn deliver(runs: &[Run<'_>], dropped: u64) {
    let Some(registry) = registry::current_for_report() else {
        return;
    };
    let mut matched = Vec::with_capacity(runs.len());
    let Some(mut all) = lock_unless_stuck(&IN_FLIGHT) else {
        return;
    };
    let Launches {
        launches,
        nodes,
        missing,
    } = &mut *all;
    let Some(missing) = missing.after(registry.resets) else {
        return;
    };
    missing.dropped += dropped;
    for run in runs {
        let Some(launch) = launches.remove(run.launch) else {
            missing.unmatched += 1;
            continue;
        };
        missing.stop_awaiting(&launch);
        if launch.kind != LaunchKind::Kernel {
            launches.insert(
                run.launch,
                Launch {
                    is_awaited: false,
                    ..launch
                },
            );
        }
        match launch
            .origin
            .filter(|&(_, resets)| resets == registry.resets)
        {
            Some(_) if run.ns.is_none() => missing.untimed += 1,
            Some((launcher, _)) => matched.push((
                run,
                launcher,
                (run.node != 0).then(|| nodes.get(run.node)).flatten(),
            )),
            None => {}
        }
    }
    drop(all);
    registry.add_runs(
        matched
            .iter()
            .map(|(run, launcher, captured)| (*run, *launcher, captured.as_ref())),
    );
}

fn missing(resets: u32) -> Missing {
    let missing = lock_unless_stuck(&IN_FLIGHT).map(|all| all.missing);
    missing.filter(|it| it.resets == resets).unwrap_or_default()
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
