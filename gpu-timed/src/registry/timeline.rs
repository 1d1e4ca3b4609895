//! The most recent calls, kept only while a timeline is among the outputs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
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

pub(crate) struct Thread {
    pub number: u64,
    pub name: Option<String>,
}

/// A call's extent on the host.
#[derive(Clone)]
pub(crate) struct HostSlice {
    pub id: u64,
    pub thread: Arc<Thread>,
    pub length_ns: u64,
}

/// A stream, how long after the call began the stream started it, and how long it took there.
type DeviceSlice = (StreamKey, u64, u64);

struct Entry {
    row: RowId,
    began: Tick,
    host: HostSlice,
    device: Option<DeviceSlice>,
}

struct KernelEntry {
    row: RowId,
    name: Arc<KernelName>,
    stream: (DeviceId, u32),
    /// It began `age_ns` before this.
    seen: Tick,
    age_ns: u64,
    ns: u64,
}

#[derive(Default)]
struct Entries {
    kernels: VecDeque<KernelEntry>,
    calls: VecDeque<Entry>,
    arrows: VecDeque<(u64, u64)>,
}

/// A report takes what is `new` in one step and adds it to what is `kept`, so that timed calls
/// never wait while it works.
#[derive(Default)]
pub(crate) struct Recent {
    new: Mutex<Entries>,
    kept: Mutex<Entries>,
    added: AtomicU64,
    kernels_added: AtomicU64,
}

fn push_bounded<T>(latest: &mut VecDeque<T>, item: T) {
    if latest.len() == MAX_SLICES {
        latest.pop_front();
    }
    // All at once, since growing would copy megabytes inside a timed call.
    latest.reserve_exact(MAX_SLICES - latest.len());
    latest.push_back(item);
}

impl Recent {
    pub fn add(&self, sample: &Sample, host: HostSlice, device: Option<DeviceSlice>) {
        let entry = Entry {
            row: sample.row,
            began: sample.began,
            host,
            device,
        };
        push_bounded(&mut self.new.lock().calls, entry);
        self.added.fetch_add(1, Ordering::Relaxed);
    }

    #[cold]
    pub(super) fn add_run(&self, run: Run<'_>, row: RowId, name: Arc<KernelName>, now: Tick) {
        // A tracked command is on the timeline as a call, and has no age.
        if let (Some(ns), Some(age_ns), Some(mut new)) =
            (run.ns, run.age_ns, lock_unless_stuck(&self.new))
        {
            let stream = (run.device, run.stream);
            push_bounded(
                &mut new.kernels,
                KernelEntry {
                    row,
                    name,
                    stream,
                    seen: now,
                    age_ns,
                    ns,
                },
            );
            self.kernels_added.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Notes that the call `to` waited for the call `from`.
    pub fn add_arrow(&self, from: u64, to: u64) {
        push_bounded(&mut self.new.lock().arrows, (from, to));
    }

    pub(super) fn clear(&self) {
        let entries = [&self.new, &self.kept].map(|entries| std::mem::take(&mut *entries.lock()));
        drop(entries);
    }

    /// How many calls and kernels the cap has pushed out.
    pub(super) fn dropped(&self) -> u64 {
        let dropped = |added: &AtomicU64| {
            added
                .load(Ordering::Relaxed)
                .saturating_sub(MAX_SLICES as u64)
        };
        dropped(&self.added) + dropped(&self.kernels_added)
    }
}

impl Registry {
    pub fn make_timeline(&self) -> Option<Timeline> {
        let mut kept = lock_unless_stuck(&self.timeline.kept)?;
        let new = lock_unless_stuck(&self.timeline.new).map(|mut new| std::mem::take(&mut *new));
        let new = new.unwrap_or_default();
        new.calls
            .into_iter()
            .for_each(|call| push_bounded(&mut kept.calls, call));
        new.kernels
            .into_iter()
            .for_each(|run| push_bounded(&mut kept.kernels, run));
        new.arrows
            .into_iter()
            .for_each(|arrow| push_bounded(&mut kept.arrows, arrow));

        let paths = Vec::from_iter(self.tree.rows().map(|(_, row)| &*row.path));
        let identities = Identities::of(paths.iter().copied());
        let name = |path| Arc::<str>::from(&*identities.get(path).name);
        let names = Vec::from_iter(paths.into_iter().map(name));
        let origin = self.began.get().copied().unwrap_or_else(Tick::now);
        let run = |run: &KernelEntry| {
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
            kernels: kept.kernels.iter().filter_map(run).collect(),
            arrows: kept.arrows.iter().copied().collect(),
            dropped: self.timeline.dropped(),
            origin_unix_ns: origin.unix_ns(),
            ..Timeline::default()
        };
        let (mut streams, mut streams_per_device) = (FxHashMap::default(), FxHashMap::default());
        for Entry {
            row,
            began,
            host,
            device,
        } in &kept.calls
        {
            let Some(row_name) = names.get(row.index()) else {
                continue;
            };
            let (start_ns, Thread { number, name }) = (began.since(origin), &*host.thread);
            (timeline.threads.entry(*number))
                .or_insert_with(|| name.clone().unwrap_or_else(|| format!("thread {number}")));
            let device = device.map(|(key, delay_ns, length_ns)| {
                let next = streams.len() as u64;
                let stream = *streams.entry(key).or_insert_with(|| {
                    let count: &mut u32 = streams_per_device.entry(key.device).or_default();
                    *count += 1;
                    timeline
                        .streams
                        .insert(next, format!("{} stream {count}", key.device.clock()));
                    next
                });
                (
                    stream,
                    Slice {
                        start_ns: start_ns.saturating_add(delay_ns),
                        length_ns,
                    },
                )
            });
            timeline.calls.push(timeline::TimedCall {
                id: host.id,
                name: row_name.clone(),
                thread: *number,
                host: Slice {
                    start_ns,
                    length_ns: host.length_ns,
                },
                device,
            });
        }
        Some(timeline)
    }
}
