//! The commands that mark a point in a queue, and the spans between them.
//!
//! A marker is the cheapest mark, but the specification does not say what its times mean. Where
//! they are not known to be right, the mark is a fill of four bytes, which every driver must time.

use std::ptr;
use std::sync::{Arc, OnceLock};

use opencl3::command_queue::{enqueue_fill_buffer, enqueue_marker_with_wait_list};
use opencl3::memory::{
    CL_MEM_HOST_NO_ACCESS, CL_MEM_READ_WRITE, create_buffer, release_mem_object,
};

use super::events::Events;
use super::failed;
use super::queue::Queue;
use crate::backend::events::Pairs;
use crate::backend::{DeviceInfo, Effort, Fault, Handle, Marks, Reading, Spans, Start};

const PATTERN: u32 = 0;

/// The buffer that a queue's marks fill. Two queues never share one, or a driver would order their
/// fills and move the buffer between their devices.
#[derive(Default)]
pub(super) struct FillBuffer(OnceLock<Handle>);

impl FillBuffer {
    fn get(&self, context: Handle) -> Result<Handle, Fault> {
        if let Some(&buffer) = self.0.get() {
            return Ok(buffer);
        }
        // AMD's driver stalls the queue to fill a buffer that is in the host's memory.
        let flags = CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS;
        // SAFETY: the queue keeps its context, and no host memory is lent.
        let new = unsafe { create_buffer(context.0, flags, size_of::<u32>(), ptr::null_mut()) };
        let new = Handle(new.map_err(failed)?);
        let kept = *self.0.get_or_init(|| new);
        if kept != new {
            Self(new.into()).release();
        }
        Ok(kept)
    }

    pub fn release(&mut self) {
        if let Some(buffer) = self.0.take() {
            // SAFETY: this was our one reference. The driver keeps the buffer for queued fills.
            let _ = unsafe { release_mem_object(buffer.0) };
        }
    }
}

pub(super) fn marker(queue: &Queue) -> Result<Handle, Fault> {
    queue.check_version()?;
    // SAFETY: the queue is retained, and the wait list is empty.
    let marker = unsafe { enqueue_marker_with_wait_list(queue.key.stream.0, 0, ptr::null()) };
    marker.map(Handle).map_err(failed)
}

/// The queue must have passed [`Queue::check`]. Out of order, a fill would wait for nothing.
pub(super) fn fill(queue: &Queue) -> Result<Handle, Fault> {
    let buffer = queue.fill_buffer.get(queue.key.context)?;
    let (pattern, size) = (ptr::from_ref(&PATTERN).cast(), size_of::<u32>());
    let queue = queue.key.stream;
    // SAFETY: both handles are retained, the buffer and the pattern have this size, and the wait
    // list is empty.
    let fill =
        unsafe { enqueue_fill_buffer(queue.0, buffer.0, pattern, size, 0, size, 0, ptr::null()) };
    fill.map(Handle).map_err(failed)
}

/// Pairs of marks, on a queue that may hold them back.
pub(super) struct MarkedSpans {
    pairs: Pairs,
    queue: Arc<Queue>,
}

impl MarkedSpans {
    pub fn new(queue: Arc<Queue>) -> Self {
        let pairs = Pairs::new(Arc::new(Events::of_calls(queue.clone())), queue.key.stream);
        Self { pairs, queue }
    }
}

impl Spans for MarkedSpans {
    fn begin(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault> {
        self.pairs.begin(marks, start)
    }

    fn end(&self, marks: &mut Marks, ask_if_started: bool) -> Result<(), Fault> {
        self.pairs.end(marks, ask_if_started)?;
        // A mark that stayed on the host would add all that the program does until its next flush.
        // A failure shows in the mark's status.
        let _ = self.queue.submit();
        Ok(())
    }

    fn cancel(&self, marks: &mut Marks) {
        self.pairs.cancel(marks);
    }

    fn read(
        &self,
        effort: Effort,
        batch: &mut [&mut Marks],
        into: &mut [Reading],
    ) -> Result<(), Fault> {
        if effort == Effort::Report {
            let _ = self.queue.flush();
        }
        self.pairs.read(effort, batch, into)
    }

    fn release(&self, all: &mut dyn Iterator<Item = &mut Marks>) {
        self.pairs.release(all);
    }

    fn describe(&self) -> DeviceInfo {
        self.pairs.describe()
    }

    fn may_be_running(&self, marks: &mut Marks) -> bool {
        self.pairs.may_be_running(marks)
    }
}
