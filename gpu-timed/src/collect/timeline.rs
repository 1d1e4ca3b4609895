//! The most recent calls, kept only while a timeline is among the outputs.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::backend::StreamKey;
use crate::clock::Tick;
use crate::registry::{self, RowId, Ticket};
use crate::report::Clock;
use crate::report::timeline::{Call, Slice, Timeline};
use crate::state::lock;

pub(crate) const MAX_SLICES: usize = 100_000;

static RECENT: Mutex<Recent> = Mutex::new(Recent::new());

pub(crate) struct Thread {
    pub number: u64,
    pub name: Option<String>,
}

/// A call's place on the host.
#[derive(Clone)]
pub(crate) struct Trace {
    pub id: u64,
    pub thread: Arc<Thread>,
    pub length_ns: u64,
}

/// A stream, how long after the call began the stream began it, and how long it took there.
type OnDevice = (StreamKey, u64, u64);

#[derive(Clone)]
struct Entry {
    row: RowId,
    epoch: u32,
    began: Tick,
    trace: Trace,
    device: Option<OnDevice>,
}

#[derive(Clone)]
struct Recent {
    entries: VecDeque<Entry>,
    arrows: VecDeque<(u64, u64)>,
    dropped: u64,
}

impl Recent {
    const fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            arrows: VecDeque::new(),
            dropped: 0,
        }
    }
}

pub(crate) fn add_slice(
    &Ticket {
        row, epoch, began, ..
    }: &Ticket,
    trace: Trace,
    device: Option<OnDevice>,
) {
    let mut recent = lock(&RECENT);
    if recent.entries.len() == MAX_SLICES {
        recent.entries.pop_front();
        recent.dropped += 1;
    }
    recent.entries.push_back(Entry {
        row,
        epoch,
        began,
        trace,
        device,
    });
}

/// Notes that the call `to` waited for the call `from`.
pub(crate) fn add_arrow(from: u64, to: u64) {
    let arrows = &mut lock(&RECENT).arrows;
    if arrows.len() == MAX_SLICES {
        arrows.pop_front();
    }
    arrows.push_back((from, to));
}

pub(crate) fn clear_timeline() {
    *lock(&RECENT) = Recent::new();
}

pub(crate) fn slices_dropped() -> u64 {
    lock(&RECENT).dropped
}

pub(crate) fn timeline() -> Timeline {
    let recent = lock(&RECENT).clone();
    let (names, epoch, origin) = {
        let registry = registry::lock();
        (
            registry.row_names(),
            registry.epoch(),
            registry.began().unwrap_or_default(),
        )
    };
    let mut timeline = Timeline {
        arrows: recent.arrows.into(),
        dropped: recent.dropped,
        ..Timeline::default()
    };
    let (mut streams, mut streams_per_device) = (FxHashMap::default(), FxHashMap::default());
    for Entry {
        row,
        began,
        trace,
        device,
        ..
    } in recent
        .entries
        .into_iter()
        .filter(|entry| entry.epoch == epoch)
    {
        let (start_ns, Thread { number, name }) = (began.since(origin), &*trace.thread);
        timeline
            .threads
            .entry(*number)
            .or_insert_with(|| name.clone().unwrap_or_else(|| format!("thread {number}")));
        let device = device.map(|(key, delay, length_ns)| {
            let next = streams.len() as u64;
            let stream = *streams.entry(key).or_insert_with(|| {
                let clock = Clock {
                    backend: key.device.backend,
                    device: key.device.ordinal,
                };
                let ordinal = streams_per_device
                    .entry(clock)
                    .and_modify(|count| *count += 1)
                    .or_insert(1);
                timeline
                    .streams
                    .insert(next, format!("{clock} stream {ordinal}"));
                next
            });
            (
                stream,
                Slice {
                    start_ns: start_ns.saturating_add(delay),
                    length_ns,
                },
            )
        });
        timeline.calls.push(Call {
            id: trace.id,
            name: names[row.index()].clone(),
            thread: *number,
            host: Slice {
                start_ns,
                length_ns: trace.length_ns,
            },
            device,
        });
    }
    timeline
}
