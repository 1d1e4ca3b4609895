//! A thread's samples on their way to the registry, which can take them at any time.

use rtrb::{Producer, RingBuffer};

use super::Sample;
use crate::state::keeping_errno;

const CAPACITY: usize = 1024;
/// A thread offers its samples well before it must, so that it can pass over a busy registry.
const OFFER_EVERY: usize = 256;

pub(crate) struct Log {
    id: u64,
    samples: Producer<Sample>,
    written: usize,
}

impl Log {
    #[cold]
    pub fn open() -> Self {
        let (samples, reader) = RingBuffer::new(CAPACITY);
        Self {
            id: keeping_errno(|| super::lock().add_log(reader)),
            samples,
            written: 0,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, sample: Sample) {
        if self.samples.is_full() {
            self.empty();
        }
        // There is room now, and only this thread takes any.
        let _ = self.samples.push(sample);
        self.written = self.written.wrapping_add(1);
        if self.written.is_multiple_of(OFFER_EVERY) {
            self.offer();
        }
    }

    #[cold]
    fn offer(&self) {
        if let Some(mut registry) = super::try_lock() {
            registry.read_log(self.id);
        }
    }

    #[cold]
    fn empty(&self) {
        keeping_errno(|| super::lock().read_log(self.id));
    }
}
