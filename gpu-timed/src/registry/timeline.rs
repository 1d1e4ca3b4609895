//! The most recent calls, kept only while a timeline is among the outputs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::kernels::KernelName;
use super::site::Identities;
use super::{Registry, RowId, Sample};
use crate::backend::kernels::Run;
use crate::backend::{DeviceId, StreamKey};
use crate::base::caps::MAX_SLICES;
use crate::base::clock::Tick;
use crate::base::state::lock_unless_stuck;
use crate::report::timeline::{self, KernelRun, Slice, Timeline};

/// A thread's number and name.
pub(crate) type NamedThread = (u64, Option<String>);

/// A call's extent on the host.
#[derive(Clone)]
pub(crate) struct HostSlice {
    pub id: u64,
    pub thread: Arc<NamedThread>,
    pub length_ns: u64,
}

/// A stream, how long after the call began the stream started it, and how long it took there.
type DeviceSlice = (StreamKey, u64, u64);

struct KeptCall {
    row: RowId,
    began: Tick,
    host: HostSlice,
    device: Option<DeviceSlice>,
}

struct KeptRun {
    row: RowId,
    name: Arc<KernelName>,
    stream: (DeviceId, u32),
    /// It began `age_ns` before this.
    seen: Tick,
    age_ns: u64,
    ns: u64,
}

/// The last [`MAX_SLICES`] items. A report takes what is `new` in one step and adds it to what is
/// `kept`, so that timed calls never wait while it works.
struct Latest<T> {
    new: Mutex<VecDeque<T>>,
    kept: Mutex<VecDeque<T>>,
    added: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Slices {
    calls: Latest<KeptCall>,
    runs: Latest<KeptRun>,
    arrows: Latest<(u64, u64)>,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        let (new, kept, added) = Default::default();
        Self { new, kept, added }
    }
}

impl<T> Latest<T> {
    fn push_to(items: &mut VecDeque<T>, item: T) {
        if items.len() == MAX_SLICES {
            items.pop_front();
        }
        // All at once, since growing would copy megabytes inside a timed call.
        items.reserve_exact(MAX_SLICES - items.len());
        items.push_back(item);
    }

    fn push(&self, item: T) {
        if let Some(mut new) = lock_unless_stuck(&self.new) {
            Self::push_to(&mut new, item);
            self.added.fetch_add(1, Relaxed);
        }
    }

    fn all(&self) -> Option<MutexGuard<'_, VecDeque<T>>> {
        let mut kept = lock_unless_stuck(&self.kept)?;
        let new = lock_unless_stuck(&self.new).map(|mut new| std::mem::take(&mut *new));
        for item in new.unwrap_or_default() {
            Self::push_to(&mut kept, item);
        }
        Some(kept)
    }

    fn clear(&self) {
        drop([&self.new, &self.kept].map(|items| std::mem::take(&mut *items.lock())));
    }
}

impl Slices {
    pub fn add(&self, sample: &Sample, host: HostSlice, device: Option<DeviceSlice>) {
        let Sample { row, began, .. } = *sample;
        if row != RowId::NONE {
            self.calls.push(KeptCall {
                row,
                began,
                host,
                device,
            });
        }
    }

    #[cold]
    pub(super) fn add_run(&self, run: Run<'_>, row: RowId, name: Arc<KernelName>, seen: Tick) {
        // A tracked command is on the timeline as a call, and has no age.
        if let Some((ns, age_ns)) = run.ns.zip(run.age_ns) {
            let stream = (run.device, run.stream);
            self.runs.push(KeptRun {
                row,
                name,
                stream,
                seen,
                age_ns,
                ns,
            });
        }
    }

    /// Notes that the call `to` waited for the call `from`.
    pub fn add_arrow(&self, from: u64, to: u64) {
        self.arrows.push((from, to));
    }

    pub(super) fn clear(&self) {
        self.calls.clear();
        self.runs.clear();
        self.arrows.clear();
    }

    /// How many calls and kernels the cap has pushed out.
    pub(super) fn dropped(&self) -> u64 {
        let dropped = |added: &AtomicU64| added.load(Relaxed).saturating_sub(MAX_SLICES as u64);
        dropped(&self.calls.added) + dropped(&self.runs.added)
    }
}

impl Registry {
    pub fn make_timeline(&self) -> Option<Timeline> {
        // First, so that the tree has every row that they name.
        let (calls, runs) = (self.timeline.calls.all()?, self.timeline.runs.all()?);
        let paths = Vec::from_iter(self.tree.rows().map(|(_, row)| &*row.path));
        let identities = Identities::of(paths.iter().copied());
        let name = |path| Arc::<str>::from(&*identities.get(path).name);
        let names = Vec::from_iter(paths.into_iter().map(name));
        let origin = self.began.get().copied().unwrap_or_else(Tick::now);
        let run = |run: &KeptRun| {
            Some(KernelRun {
                name: run.name.text().clone(),
                caller: names.get(run.row.index())?.clone(),
                device: run.stream.0.clock(),
                stream: run.stream.1,
                slice: Slice {
                    start_ns: run.seen.since(origin).saturating_sub(run.age_ns),
                    length_ns: run.ns,
                },
            })
        };
        let mut timeline = Timeline {
            kernels: runs.iter().filter_map(run).collect(),
            arrows: self.timeline.arrows.all()?.iter().copied().collect(),
            dropped: self.timeline.dropped(),
            origin_unix_ns: origin.unix_ns(),
            ..Timeline::default()
        };
        let (mut streams, mut streams_per_device) = (FxHashMap::default(), FxHashMap::default());
        for call in calls.iter() {
            let Some(name) = names.get(call.row.index()).cloned() else {
                continue;
            };
            let (thread, thread_name) = &*call.host.thread;
            let or_unnamed = || thread_name.clone().unwrap_or(format!("thread {thread}"));
            timeline.threads.entry(*thread).or_insert_with(or_unnamed);
            let slice = |delay_ns: u64, length_ns| Slice {
                start_ns: call.began.since(origin).saturating_add(delay_ns),
                length_ns,
            };
            let device = call.device.map(|(key, delay_ns, length_ns)| {
                let next = streams.len() as u64;
                let stream = *streams.entry(key).or_insert_with(|| {
                    let count: &mut u32 = streams_per_device.entry(key.device).or_default();
                    *count += 1;
                    let name = format!("{} stream {count}", key.device.clock());
                    timeline.streams.insert(next, name);
                    next
                });
                (stream, slice(delay_ns, length_ns))
            });
            timeline.calls.push(timeline::TimedCall {
                id: call.host.id,
                name,
                thread: *thread,
                host: slice(0, call.host.length_ns),
                device,
            });
        }
        Some(timeline)
    }
}
