//! Our reference to a queue.

use std::sync::{Arc, Weak};

use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, flush, get_command_queue_info,
    release_command_queue, retain_command_queue,
};
use parking_lot::Mutex;

use super::device::{Device, Submits};
use super::events::Events;
use super::failed;
use super::marks::{FillBuffer, MarkedSpans};
use super::times::NO_PROFILING;
use crate::backend::events::Context;
use crate::backend::{Fault, Handle, Spans, StreamKey, Target, usable};
use crate::report::Backend;

const OUT_OF_ORDER: Fault = Fault::Unsupported(
    "marks on an out-of-order queue give wrong times: use an in-order queue, or pass each \
     command's event to gpu_timed::opencl::track",
);
const TOO_OLD: Fault = Fault::Unsupported(
    "timing a queue needs OpenCL 1.2: pass each command's event to gpu_timed::opencl::track",
);

type Shard = Mutex<Vec<(Handle, Weak<Queue>)>>;

/// The queues that we hold, so that an argument becomes a stream without a call to the driver.
/// While we hold a queue its handle cannot come to mean another. Threads with queues of their own
/// seldom share a shard, and the driver is never called under these locks.
static HELD: [Shard; 64] = [const { Mutex::new(Vec::new()) }; 64];

fn shard(queue: Handle) -> &'static Shard {
    let hash = (queue.0.addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    &HELD[(hash >> 32) as usize % HELD.len()]
}

pub(super) struct Queue {
    pub key: StreamKey,
    pub device: &'static Device,
    pub fill_buffer: FillBuffer,
    properties: u64,
}

impl Queue {
    /// The queue with this handle, if we hold it. The handle need not be valid.
    pub fn held(handle: Handle) -> Option<Arc<Self>> {
        let held = shard(handle).lock();
        let mut same = held.iter().filter(|entry| entry.0 == handle);
        same.find_map(|entry| entry.1.upgrade())
    }

    /// # Safety
    ///
    /// `handle` must be a valid queue now.
    pub unsafe fn retain(handle: Handle) -> Result<Arc<Self>, Fault> {
        usable()?;
        if let Some(queue) = Self::held(handle) {
            return Ok(queue);
        }
        let info = |name| get_command_queue_info(handle.0, name).map_err(failed);
        let device = Device::find(Handle(info(CL_QUEUE_DEVICE)?.to_ptr() as _));
        let context = Handle(info(CL_QUEUE_CONTEXT)?.to_ptr() as _);
        let properties = info(CL_QUEUE_PROPERTIES)?.to_ulong();
        // SAFETY: the queue is valid, and `drop` gives this reference back.
        unsafe { retain_command_queue(handle.0) }.map_err(failed)?;
        let queue = Arc::new(Self {
            key: StreamKey {
                device: device.id,
                context,
                stream: handle,
                thread: None,
            },
            device,
            fill_buffer: FillBuffer::default(),
            properties,
        });
        let mut held = shard(handle).lock();
        held.retain(|entry| entry.1.strong_count() > 0);
        held.push((handle, Arc::downgrade(&queue)));
        Ok(queue)
    }

    pub fn runs_in_order(&self) -> bool {
        self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    pub fn check_profiling(&self) -> Result<(), Fault> {
        match self.properties & CL_QUEUE_PROFILING_ENABLE {
            0 => Err(NO_PROFILING),
            _ => Ok(()),
        }
    }

    pub fn check_version(&self) -> Result<(), Fault> {
        match self.device.is_too_old {
            true => Err(TOO_OLD),
            false => Ok(()),
        }
    }

    /// Whether the time between two marks would be right.
    pub fn check(&self) -> Result<(), Fault> {
        self.device.check_clock()?;
        self.check_profiling()?;
        self.check_version()?;
        match self.runs_in_order() {
            true => Ok(()),
            false => Err(OUT_OF_ORDER),
        }
    }

    /// Hands the queue's commands to the device, if that is needed and does not block.
    pub fn submit(&self) -> Result<(), Fault> {
        match self.device.behavior.submits {
            Submits::OnFlush => self.flush(),
            Submits::AtOnce | Submits::WhileWaiting => Ok(()),
        }
    }

    /// Makes sure that the queue's commands run. On a simulator this runs them, so it blocks.
    pub fn flush(&self) -> Result<(), Fault> {
        usable()?;
        flush(self.key.stream.0).map_err(failed)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if usable().is_ok() {
            self.fill_buffer.release();
            // SAFETY: `retain` took this reference.
            let _ = unsafe { release_command_queue(self.key.stream.0) };
        }
    }
}

impl Target for Queue {
    fn backend(&self) -> Backend {
        Backend::OpenCl
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        usable().map(|()| self.key)
    }

    fn open(self: Arc<Self>, _key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        self.device.report_before_runtime_exits();
        Ok(Box::new(MarkedSpans::new(self)))
    }

    fn context(self: Arc<Self>) -> Result<Arc<dyn Context>, Fault> {
        Ok(Arc::new(Events::of_program(self.device, Some(self))))
    }
}
