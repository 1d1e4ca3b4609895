//! A thread's samples on their way to the registry, which can take them at any time.

use rtrb::{Consumer, Producer, RingBuffer};

use super::{Brief, Registry, Sample};

const CAPACITY: usize = 1024;
/// A thread offers its samples well before it must, so that it can pass over a busy registry.
const OFFER_EVERY: usize = 256;

pub(crate) struct Log {
    pub briefs: Ring<Brief>,
    pub samples: Ring<Sample>,
}

pub(crate) struct Ring<T> {
    log: u64,
    entries: Producer<T>,
    written: usize,
}

/// The registry's end of a [`Log`].
pub(super) struct LogReader {
    briefs: Consumer<Brief>,
    samples: Consumer<Sample>,
}

impl Log {
    #[cold]
    pub fn open() -> Self {
        let (briefs, samples) = (RingBuffer::new(CAPACITY), RingBuffer::new(CAPACITY));
        let log = super::lock().add_log(LogReader {
            briefs: briefs.1,
            samples: samples.1,
        });
        Self {
            briefs: Ring {
                log,
                entries: briefs.0,
                written: 0,
            },
            samples: Ring {
                log,
                entries: samples.0,
                written: 0,
            },
        }
    }
}

impl<T> Ring<T> {
    #[inline(always)]
    pub fn push(&mut self, entry: T) {
        // It is never full: see `hand_in`.
        let _ = self.entries.push(entry);
        self.written = self.written.wrapping_add(1);
        if self.written.is_multiple_of(OFFER_EVERY) {
            hand_in(self.log, self.entries.slots() < OFFER_EVERY);
        }
    }
}

/// Waits for the registry only if the ring could fill before the next offer.
#[cold]
fn hand_in(log: u64, must: bool) {
    if let Some(mut registry) = super::try_lock().or_else(|| must.then(super::lock)) {
        registry.read_log(log);
    }
}

impl LogReader {
    /// Whether the thread has let go of its end, so that one more reading gets everything.
    pub fn is_abandoned(&self) -> bool {
        let abandoned = self.briefs.is_abandoned() && self.samples.is_abandoned();
        // Makes all that the thread wrote visible here, which the rings' own answer does not.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        abandoned
    }

    pub fn read(&mut self, registry: &mut Registry) {
        drain(&mut self.briefs, |briefs| registry.add_briefs(briefs));
        drain(&mut self.samples, |samples| {
            samples.iter().for_each(|sample| registry.add(sample))
        });
    }
}

fn drain<T>(ring: &mut Consumer<T>, read: impl FnMut(&[T])) {
    if let Ok(chunk) = ring.read_chunk(ring.slots()) {
        <[_; 2]>::from(chunk.as_slices()).into_iter().for_each(read);
        chunk.commit_all();
    }
}
