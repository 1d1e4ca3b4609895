//! Marks and commands as events.

use std::collections::BTreeSet;
use std::sync::Arc;

use opencl3::command_queue::enqueue_barrier_with_wait_list;
use opencl3::event::{
    CL_COMMAND_MARKER, CL_EVENT_COMMAND_QUEUE, CL_EVENT_COMMAND_TYPE, get_event_info,
    release_event, wait_for_events,
};
use parking_lot::Mutex;

use super::device::{Device, Submits};
use super::queue::Queue;
use super::{failed, marks, times};
use crate::backend::events::{Context, EventFlags, Rules};
use crate::backend::{DeviceInfo, Fault, Handle};

const NO_QUEUE: Fault = Fault::Unsupported("a command's event does not give access to its queue");
const UNKNOWN_DEVICES: Fault = Fault::Unsupported(
    "the commands may have run on different devices, whose clocks differ: keep a \
     gpu_timed::Stream of each queue to tell",
);

/// The addresses of the fills that the program holds as an `Event`. Such an event stands for the
/// moment before the fill, while one made from a fill of the program's stands for its end.
static OWN_FILLS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub(super) struct Events {
    pub device: &'static Device,
    /// `None` for a command whose queue may be gone.
    queue: Option<Arc<Queue>>,
    /// The events are the marks of timed calls, so nothing here may flush the queue, which can
    /// block. Otherwise they are the program's, which may be polling for them.
    of_calls: bool,
}

impl Events {
    pub fn of_calls(queue: Arc<Queue>) -> Self {
        Self {
            device: queue.device,
            queue: Some(queue),
            of_calls: true,
        }
    }

    pub fn of_program(device: &'static Device, queue: Option<Arc<Queue>>) -> Self {
        Self {
            device,
            queue,
            of_calls: false,
        }
    }

    fn queue(&self) -> Result<&Queue, Fault> {
        self.queue.as_deref().ok_or(NO_QUEUE)
    }

    /// Hands the queue's commands to the device, if that can be done without blocking.
    pub fn submit(&self) -> Result<(), Fault> {
        self.queue.as_ref().map_or(Ok(()), |queue| queue.submit())
    }

    /// Makes sure, as far as we can, that an unfinished command runs. On a simulator it blocks.
    pub fn hasten(&self, event: Handle) -> Result<(), Fault> {
        match (&self.queue, self.device.behavior.submits) {
            (_, Submits::WhileWaiting) => self.wait(event),
            (Some(queue), _) => queue.flush(),
            (None, _) => Ok(()),
        }
    }

    /// Nanoseconds from a command's start to its end.
    pub fn own_time(&self, command: Handle) -> Result<f64, Fault> {
        if let Some(queue) = &self.queue {
            queue.check_profiling()?;
        }
        times::own(self.device, command)
    }

    fn elapsed_for_program(&self, start: Handle, end: Handle) -> Result<f64, Fault> {
        let info = |event: Handle, name| get_event_info(event.0, name).map_err(failed);
        let queue_of = |event| info(event, CL_EVENT_COMMAND_QUEUE).map(|queue| queue.to_ptr());
        if let Some(queue) = &self.queue {
            queue.check_profiling()?;
        }
        if self.device.id.ordinal().is_none() && queue_of(start)? != queue_of(end)? {
            return Err(UNKNOWN_DEVICES);
        }
        let is_own_fill = OWN_FILLS.lock().contains(&end.0.addr());
        if is_own_fill {
            times::to_fill(self.device, start, end)
        } else if info(end, CL_EVENT_COMMAND_TYPE)?.to_uint() == CL_COMMAND_MARKER {
            times::to_marker(self.device, start, end)
        } else {
            times::between(self.device, start, end)
        }
    }
}

impl Context for Events {
    fn rules(&self) -> Rules {
        Rules {
            reuses_finished: false,
            reuses_pending: false,
            waits_across_contexts: false,
            runs_in_order: self.queue().is_ok_and(Queue::runs_in_order),
            is_simulated: false,
            holds_commands: false,
        }
    }

    fn describe(&self) -> DeviceInfo {
        self.device.info.clone()
    }

    fn check(&self, _stream: Handle) -> Result<(), Fault> {
        self.queue()?.check()
    }

    fn record(
        &self,
        _stream: Handle,
        _spare: Option<Handle>,
        flags: EventFlags,
    ) -> Result<Handle, Fault> {
        let queue = self.queue()?;
        // An event that only orders work is always a marker.
        let fills =
            !self.device.behavior.times_markers && !flags.no_timing && queue.check().is_ok();
        let mark = match fills {
            true => marks::fill(queue)?,
            false => marks::marker(queue)?,
        };
        if !self.of_calls {
            if fills {
                OWN_FILLS.lock().insert(mark.0.addr());
            }
            // Left on the host, the mark would be late, and another queue might wait for it for good.
            queue.submit().inspect_err(|_| self.destroy(mark))?;
        }
        Ok(mark)
    }

    fn is_complete(&self, event: Handle) -> Result<bool, Fault> {
        let is_complete = times::is_complete(event)?;
        if !is_complete && !self.of_calls {
            self.hasten(event)?;
        }
        Ok(is_complete)
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<f64, Fault> {
        match (self.of_calls, self.device.behavior.times_markers) {
            (true, true) => times::to_marker(self.device, start, end),
            (true, false) => times::to_fill(self.device, start, end),
            // A command paired with itself stands for its own run.
            (false, _) if start == end => self.own_time(start),
            (false, _) => self.elapsed_for_program(start, end),
        }
    }

    fn wait(&self, event: Handle) -> Result<(), Fault> {
        wait_for_events(&[event.0]).map_err(failed)
    }

    fn make_wait(&self, _stream: Handle, event: Handle) -> Result<(), Fault> {
        let queue = self.queue()?;
        queue.check_version()?;
        // SAFETY: the queue is retained, and the list is one live event of its context.
        let barrier =
            unsafe { enqueue_barrier_with_wait_list(queue.key.stream.0, 1, &raw const event.0) };
        self.destroy(Handle(barrier.map_err(failed)?));
        Ok(())
    }

    fn destroy(&self, event: Handle) {
        if !self.of_calls && !self.device.behavior.times_markers {
            OWN_FILLS.lock().remove(&event.0.addr());
        }
        // SAFETY: the caller owns this reference.
        let _ = unsafe { release_event(event.0) };
    }

    fn queued_and_reached(&self, event: Handle) -> Option<(u64, u64)> {
        times::queued_and_ended(event)
    }
}
