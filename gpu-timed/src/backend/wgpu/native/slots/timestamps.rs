//! Turns the timestamps that were read back into the times of their spans.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Lease, Method, Progress, Slot, Slots};
use crate::backend::{Fault, SpanTime};

const NO_TIMESTAMPS: Fault = Fault::Failed(
    "wgpu wrote no timestamps: the encoder was invalid, a `timestamp_writes` value was not given \
     to a pass of its encoder, or the driver gives none",
);

impl Slot {
    /// Those of its timestamps that the device has written since they were last read.
    fn fresh(&mut self, new: [u64; 2]) -> [Option<u64>; 2] {
        let old = std::mem::replace(&mut self.last_read, new);
        // Metal gives the largest number for a sample that failed.
        [0, 1].map(|at| Some(new[at]).filter(|it| ![0, u64::MAX, old[at]].contains(it)))
    }
}

/// The parts of a [`SpanTime`] that wgpu has.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    ns: f64,
    start_ns: i64,
    held_ns: u64,
    delay_ns: Option<u64>,
}

impl Timing {
    fn interval(&self) -> Range<i64> {
        self.start_ns..self.start_ns.saturating_add(self.ns as i64)
    }
}

impl From<Timing> for SpanTime {
    #[inline]
    fn from(time: Timing) -> Self {
        Self {
            start_ns: Some(time.start_ns),
            held_ns: time.held_ns,
            delay_ns: time.delay_ns,
            ..Self::new(time.ns)
        }
    }
}

impl Slots {
    /// Finishes the claimed spans. `pair` gives a slot's two timestamps.
    pub fn deliver(&mut self, claims: &[Lease], pair: impl Fn(usize) -> [u64; 2]) {
        let has_holders = self.on_queue > 0;
        // These spans wait until all have been read: for those that they hold, or for the host's clock.
        let mut later = Vec::new();
        for &lease in claims {
            if !self.is_on_device(lease) {
                continue;
            }
            match self.read(lease.index, &pair) {
                None => self.fail(&[lease], NO_TIMESTAMPS),
                Some(time) if has_holders || self.slots[lease.index].wants_delay => {
                    later.push((lease.index, time))
                }
                Some(time) => self.time(lease.index, time),
            }
        }
        match has_holders {
            true => later.sort_by_key(|(_, time)| (time.interval().end, Reverse(time.start_ns))),
            false => self.outermost.clear(),
        }
        for (index, mut time) in later {
            let slot = &self.slots[index];
            if has_holders && matches!(slot.span, Progress::Unfinished) && time.ns > 0.0 {
                time.held_ns = self.outermost.add(time.interval()) * u64::from(slot.is_on_queue);
            }
            let delay_ns = || self.clock.after(slot.began, time.start_ns) as u64;
            time.delay_ns = slot.wants_delay.then(delay_ns);
            self.time(index, time);
        }
    }

    #[inline(always)]
    fn time(&mut self, index: usize, time: Timing) {
        self.finish(index, Progress::Timed(time));
        self.leave_device(index);
    }

    /// A span's position and length, if the device has written both its ends.
    fn read(&mut self, index: usize, pair: impl Fn(usize) -> [u64; 2]) -> Option<Timing> {
        let ends = self.slots[index].fresh(pair(index));
        let fence = self.slots[index].companion.and_then(|(index, method)| {
            let index = index as usize;
            self.slots[index].fresh(pair(index))[0].filter(|_| method == Method::Fenced)
        });
        let (mut start, end) = (ends[0]?, ends[1]?);
        if let Some(fence) = fence.filter(|&fence| self.clock.between(start, fence) > 0.0) {
            // A short pass can be over before the one ahead of it.
            start = if self.clock.between(fence, end) > 0.0 {
                fence
            } else {
                end
            };
        }
        let (slot, position) = (&self.slots[index], self.clock.position(start));
        // The clock is set before any span is placed, so that those read together keep their distances.
        if slot.wants_delay {
            self.clock.observe(position, slot.recorded);
        }
        Some(Timing {
            ns: self.clock.between(start, end),
            start_ns: position,
            held_ns: 0,
            delay_ns: None,
        })
    }
}
