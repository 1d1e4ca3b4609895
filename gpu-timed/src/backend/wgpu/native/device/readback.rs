//! Brings the timestamps of finished work from the device to the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::marks::Commands;
use super::{Device, UNAVAILABLE, buffer, quietly, wgpu};
use crate::backend::usable;
use crate::backend::wgpu::native::slots::Lease;
use crate::base::clock::{MILLISECOND, Tick};

const SLOT_BYTES: usize = 2 * wgpu::QUERY_SIZE as usize;
/// A readback costs as much as dozens of calls. So one is due only when this many calls are
/// waiting, or when the last one was this long ago.
const DUE_CALLS: usize = 256;
const DUE_NS: u64 = 100 * MILLISECOND;
/// Encoders that the program keeps and does not submit can hold no more readbacks than this.
const MAX_UNDELIVERED: usize = 8;

#[derive(Default)]
pub(super) struct Readbacks {
    is_due: AtomicBool,
    /// Taken before the device's slots.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spare: Vec<Buffers>,
    undelivered: usize,
    last_begun: Option<Tick>,
}

/// wgpu resolves queries only into a buffer that cannot be mapped. A slot always has the same
/// place in both.
struct Buffers {
    resolved: wgpu::Buffer,
    mapped: wgpu::Buffer,
    /// What `mapped` has held for each slot. wgpu maps it even if the copy's encoder was invalid.
    seen: Vec<[u64; 2]>,
}

impl Buffers {
    fn new(device: &wgpu::Device, slots: usize) -> Self {
        use wgpu::BufferUsages as Usages;
        let size = offset(slots);
        Self {
            resolved: buffer(device, size, Usages::QUERY_RESOLVE | Usages::COPY_SRC),
            mapped: buffer(device, size, Usages::COPY_DST | Usages::MAP_READ),
            seen: Vec::new(),
        }
    }
}

fn offset(slot: usize) -> u64 {
    (slot * SLOT_BYTES) as u64
}

/// Says whether any of the timestamps in `bytes` was not in `seen` already.
fn copy_if_new(bytes: &[u8], seen: &mut [[u64; 2]]) -> bool {
    let mut is_new = false;
    for (seen, bytes) in seen.as_flattened_mut().iter_mut().zip(bytes.as_chunks().0) {
        let timestamp = u64::from_le_bytes(*bytes);
        is_new |= std::mem::replace(seen, timestamp) != timestamp;
    }
    is_new
}

impl Device {
    /// Decides whether a readback is due, so that a timed call has only a flag to look at.
    pub(super) fn review(&self) {
        let (state, waiting) = (self.readbacks.state.lock(), self.slots().waiting());
        let is_late = state.last_begun.is_none_or(|last| last.elapsed() > DUE_NS);
        let is_due = waiting >= DUE_CALLS || (waiting > 0 && is_late);
        self.readbacks.is_due.store(is_due, Relaxed);
    }

    pub(super) fn last_readback(&self) -> Option<Tick> {
        self.readbacks.state.lock().last_begun
    }

    /// Lets `recorder` carry a readback. It is called before a call's first timestamp.
    #[inline]
    pub(super) fn read_if_due(self: &Arc<Self>, recorder: &mut impl Commands) {
        if let Some(encoder) = recorder.encoder_mut()
            && self.readbacks.is_due.load(Relaxed)
        {
            self.read_with(encoder);
        }
    }

    #[cold]
    fn read_with(self: &Arc<Self>, encoder: &mut wgpu::CommandEncoder) {
        let has_room = self.readbacks.state.lock().undelivered < MAX_UNDELIVERED;
        // Later in an encoder, the copy could fall within the time of an enclosing call.
        if has_room && !self.slots().has_timestamps_in(encoder.key()) {
            let claims = self.slots().claim();
            self.record_readback(encoder, claims);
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
        let (ranges, per_set) = (
            self.slots().cover(&claims, alignment),
            self.policy.slots_per_set,
        );
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else {
            return;
        };
        let spare = {
            let mut state = self.readbacks.state.lock();
            state.last_begun = Some(Tick::now());
            state.undelivered += 1;
            state.spare.pop()
        };
        self.review();
        let mut readback = Readback {
            device: self.clone(),
            buffers: spare
                .or_else(|| self.create(|it| Buffers::new(it, self.policy.sets * per_set))),
            slots: first.start..last.end,
            claims,
        };
        let Some(Buffers {
            resolved, mapped, ..
        }) = &readback.buffers
        else {
            return readback.fail();
        };

        for range in &ranges {
            let (set, start) = self.policy.locate(range.start);
            if let Some(Some(set)) = self.sets[set].get() {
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
        let Buffers {
            mapped: buffer,
            seen,
            ..
        } = self.buffers.as_mut()?;
        seen.resize(seen.len().max(self.slots.end), [0; 2]);
        let has_run = quietly(&self.device.device, || {
            let range = offset(self.slots.start)..offset(self.slots.end);
            let view = buffer.get_mapped_range(range);
            let has_run = view.map(|bytes| copy_if_new(&bytes, &mut seen[self.slots.clone()]));
            buffer.unmap();
            has_run.ok()
        })??;
        let pair = |slot: usize| if has_run { seen[slot] } else { [0; 2] };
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
