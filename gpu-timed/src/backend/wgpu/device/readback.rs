//! Brings the timestamps of finished work from the device to the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::marks::Commands;
use super::{Device, UNAVAILABLE, buffer, quietly, wgpu};
use crate::backend::usable;
use crate::backend::wgpu::slots::{Lease, MAX_SETS, SLOTS_PER_SET, cover};
use crate::base::clock::{MILLISECOND, Tick};

const SLOT_BYTES: usize = 2 * wgpu::QUERY_SIZE as usize;
/// A readback costs as much as dozens of calls. So one is due only when this many calls are
/// waiting, or when the last one was this long ago.
const DUE_CALLS: usize = 256;
const DUE_NS: u64 = 100 * MILLISECOND;
/// With this many calls waiting, or this long after it fell due, no encoder seems to be coming.
const OVERDUE_CALLS: usize = 1024;
const OVERDUE_NS: u64 = 1000 * MILLISECOND;
/// Encoders that the program keeps and does not submit can hold no more readbacks than this.
const MAX_UNDELIVERED: usize = 8;

#[derive(Default)]
pub(super) struct Readbacks {
    is_due: AtomicBool,
    is_overdue: AtomicBool,
    /// Taken before the device's slots.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spare: Vec<Buffers>,
    undelivered: usize,
    last_begun: Option<Tick>,
    due_since: Option<Tick>,
    has_errand: bool,
}

/// wgpu resolves queries only into a buffer that cannot be mapped. A slot always has the same
/// place in both, so if a copy never runs, what is read in its stead is recognised as stale.
struct Buffers {
    resolved: wgpu::Buffer,
    mapped: wgpu::Buffer,
}

impl Buffers {
    fn new(device: &wgpu::Device) -> Self {
        use wgpu::BufferUsages as Usages;
        let size = offset(MAX_SETS * SLOTS_PER_SET);
        Self {
            resolved: buffer(device, size, Usages::QUERY_RESOLVE | Usages::COPY_SRC),
            mapped: buffer(device, size, Usages::COPY_DST | Usages::MAP_READ),
        }
    }
}

fn offset(slot: usize) -> u64 {
    (slot * SLOT_BYTES) as u64
}

impl Device {
    /// Decides whether a readback is due, so that a timed call has only a flag to look at.
    pub(super) fn review(&self) {
        let mut state = self.readbacks.state.lock();
        let (waiting, now) = (self.slots().waiting(), Tick::now());
        let is_late = state.last_begun.is_none_or(|last| now.since(last) > DUE_NS);
        let is_due = waiting >= DUE_CALLS || (waiting > 0 && is_late);
        state.due_since = is_due.then(|| state.due_since.unwrap_or(now));
        let is_overdue = state.due_since.is_some_and(|since| {
            !state.has_errand && (waiting >= OVERDUE_CALLS || now.since(since) > OVERDUE_NS)
        });
        self.readbacks.is_due.store(is_due, Relaxed);
        self.readbacks.is_overdue.store(is_overdue, Relaxed);
    }

    /// Lets `recorder` carry a readback. It is called before a call's first timestamp.
    #[inline]
    pub(super) fn read_if_due(self: &Arc<Self>, recorder: &mut impl Commands) {
        if self.readbacks.is_due.load(Relaxed) {
            self.read_with(recorder);
        }
    }

    #[cold]
    fn read_with(self: &Arc<Self>, recorder: &mut impl Commands) {
        let key = recorder.key();
        if let Some(encoder) = recorder.encoder_mut()
            && self.readbacks.state.lock().undelivered < MAX_UNDELIVERED
        {
            // Later in an encoder, the copy could fall within the time of an enclosing call.
            if !self.slots().has_timestamps_in(key) {
                let claims = self.slots().claim();
                self.record_readback(encoder, claims);
            }
        } else if self.readbacks.is_overdue.swap(false, Relaxed) {
            self.readbacks.state.lock().has_errand = true;
            let errand = Errand(self.clone());
            recorder.when_done(move || errand.run());
        }
    }

    /// Reads everything that has run, with a submit of our own.
    pub(super) fn submit_readback(self: &Arc<Self>) {
        let claims = self.slots().claim_all();
        if !claims.is_empty()
            && let Err(fault) = self.submit(|encoder| self.record_readback(encoder, claims.clone()))
        {
            self.slots().fail(&claims, fault);
        }
    }

    fn record_readback(self: &Arc<Self>, encoder: &mut wgpu::CommandEncoder, claims: Vec<Lease>) {
        let alignment = wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT as usize / SLOT_BYTES;
        let ranges = cover(&claims, alignment);
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else {
            return;
        };
        let spare = {
            let mut state = self.readbacks.state.lock();
            (state.last_begun, state.due_since) = (Some(Tick::now()), None);
            state.undelivered += 1;
            state.spare.pop()
        };
        self.review();
        let mut readback = Readback {
            device: self.clone(),
            buffers: spare.or_else(|| self.create(Buffers::new)),
            slots: first.start..last.end,
            claims,
        };
        let Some(Buffers { resolved, mapped }) = &readback.buffers else {
            return readback.fail();
        };

        for range in &ranges {
            if let Some(Some(set)) = self.sets[range.start / SLOTS_PER_SET].get() {
                let start = 2 * (range.start % SLOTS_PER_SET) as u32;
                let queries = start..start + 2 * range.len() as u32;
                encoder.resolve_query_set(set, queries, resolved, offset(range.start));
            }
        }
        let (start, end) = (offset(first.start), offset(last.end));
        encoder.copy_buffer_to_buffer(resolved, start, mapped, start, end - start);
        let mapped = mapped.clone();
        encoder.map_buffer_on_submit(&mapped, wgpu::MapMode::Read, start..end, move |result| {
            if usable().is_ok() && (result.is_err() || readback.deliver().is_none()) {
                readback.fail();
            }
        });
    }
}

/// A copy on its way. It lives in a buffer's callback, which wgpu either calls or drops.
struct Readback {
    device: Arc<Device>,
    buffers: Option<Buffers>,
    /// What the mapped buffer holds.
    slots: std::ops::Range<usize>,
    /// Those that have not been answered.
    claims: Vec<Lease>,
}

impl Readback {
    fn deliver(&mut self) -> Option<()> {
        let buffer = &self.buffers.as_ref()?.mapped;
        let bytes = quietly(&self.device.device, || {
            let range = offset(self.slots.start)..offset(self.slots.end);
            let bytes = buffer.get_mapped_range(range).map(|view| view.to_vec());
            buffer.unmap();
            bytes.ok()
        })??;
        let (timestamps, _) = bytes.as_chunks();
        let pair = |slot: usize| {
            let first = 2 * (slot - self.slots.start);
            [first, first + 1].map(|query| u64::from_le_bytes(timestamps[query]))
        };
        let claims = std::mem::take(&mut self.claims);
        self.device.slots().deliver(&claims, pair);
        Some(())
    }

    fn fail(&mut self) {
        let claims = std::mem::take(&mut self.claims);
        self.device.slots().fail(&claims, UNAVAILABLE);
        self.buffers = None;
    }
}

impl Drop for Readback {
    fn drop(&mut self) {
        if usable().is_err() {
            return;
        }
        let device = &self.device;
        device.slots().unclaim(std::mem::take(&mut self.claims));
        let mut state = device.readbacks.state.lock();
        state.undelivered -= 1;
        state.spare.extend(self.buffers.take());
        drop(state);
        device.review();
    }
}

/// A pass cannot carry a readback. So in a program that times only passes, one is submitted from a
/// callback, inside the program's own `submit` or `poll`.
struct Errand(Arc<Device>);

impl Errand {
    fn run(self) {
        if usable().is_err() {
            return;
        }
        // An encoder may have come in the meantime.
        if self.0.readbacks.is_due.load(Relaxed) {
            self.0.submit_readback();
        }
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        if usable().is_ok() {
            self.0.readbacks.state.lock().has_errand = false;
            self.0.review();
        }
    }
}
