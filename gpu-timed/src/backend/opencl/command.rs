//! A command of the program's, timed by its own start and end.
//!
//! Its event names its queue and its context, but the specification does not make it keep them, and
//! on AMD's runtime and Oclgrind it does not. The program may have released both, so their handles
//! serve only as names, unless we hold the queue or the runtime is known to keep it.

use std::sync::Arc;

use opencl3::event::{CL_EVENT_COMMAND_QUEUE, CL_EVENT_CONTEXT, get_event_info, retain_event};

use super::device::Device;
use super::events::Events;
use super::queue::Queue;
use super::{failed, times};
use crate::backend::events::{Context, OwnedEvent};
use crate::backend::{DeviceInfo, Effort, Fault, Handle, Measurement, SpanTime, StreamKey, usable};
use crate::report::KernelKind;

const EMPTY: Fault = Fault::Unsupported("the event is empty: pass it to a command first");
const USER_EVENT: Fault = Fault::Unsupported("a user event belongs to no queue and has no times");

pub(crate) struct Command {
    key: StreamKey,
    events: Arc<Events>,
    event: OwnedEvent,
}

impl Command {
    /// Takes a reference of our own to the command's event.
    ///
    /// # Safety
    ///
    /// `event` must be a valid event now, or null.
    pub unsafe fn new(event: Handle) -> Result<Self, Fault> {
        usable()?;
        if event == Handle::NULL {
            return Err(EMPTY);
        }
        let handle = |name| match get_event_info(event.0, name) {
            Ok(info) => Ok(Handle(info.to_ptr() as _)),
            Err(code) => Err(failed(code)),
        };
        let stream = handle(CL_EVENT_COMMAND_QUEUE)?;
        if stream == Handle::NULL {
            return Err(USER_EVENT);
        }
        let context = handle(CL_EVENT_CONTEXT)?;
        // SAFETY: the event is valid.
        let device = unsafe { Device::of_event(event) };
        let queue = match device.behavior.events_keep_queue {
            // SAFETY: the event is valid, and keeps the queue.
            true => Some(unsafe { Queue::retain(stream) }?),
            false => Queue::held(stream).filter(|queue| queue.key.context == context),
        };
        let device = queue.as_ref().map_or(device, |queue| queue.device);
        device.report_before_runtime_exits();

        // SAFETY: the event is valid, and `OwnedEvent` gives this reference back.
        unsafe { retain_event(event.0) }.map_err(failed)?;
        let events = Arc::new(Events::of_program(device, queue));
        Ok(Self {
            key: StreamKey {
                device: device.id,
                context,
                stream,
                thread: None,
            },
            event: OwnedEvent {
                context: events.clone(),
                handle: event,
            },
            events,
        })
    }

    /// The event at the command's end, which another queue may come to wait for.
    pub fn into_event(self) -> Result<(StreamKey, OwnedEvent), Fault> {
        self.events.submit()?;
        Ok((self.key, self.event))
    }

    pub fn kind(&self) -> KernelKind {
        use opencl3::event::*;
        match get_event_info(self.event.handle.0, CL_EVENT_COMMAND_TYPE).map(|info| info.to_uint())
        {
            Ok(CL_COMMAND_NDRANGE_KERNEL..=CL_COMMAND_NATIVE_KERNEL) => KernelKind::Kernel,
            Ok(
                CL_COMMAND_READ_BUFFER..=CL_COMMAND_UNMAP_MEM_OBJECT
                | CL_COMMAND_READ_BUFFER_RECT..=CL_COMMAND_COPY_BUFFER_RECT
                | CL_COMMAND_SVM_MEMCPY,
            ) => KernelKind::Copy,
            Ok(CL_COMMAND_FILL_BUFFER | CL_COMMAND_FILL_IMAGE | CL_COMMAND_SVM_MEMFILL) => {
                KernelKind::Fill
            }
            _ => KernelKind::Other,
        }
    }

    fn time(&self, effort: Effort) -> Result<SpanTime, Fault> {
        usable()?;
        self.events.device.check_clock()?;
        let event = self.event.handle;
        if !times::is_complete(event)? {
            match effort {
                Effort::InCall => {}
                Effort::Snapshot => self.events.submit()?,
                Effort::Report => self.events.hasten(event)?,
            }
            return Err(Fault::NotReady);
        }
        let ns = self.events.own_time(event)?;
        Ok(SpanTime {
            delay_ns: times::delay(event),
            ..SpanTime::new(ns)
        })
    }
}

impl Measurement for Command {
    fn key(&self) -> StreamKey {
        self.key
    }

    fn describe(&self) -> DeviceInfo {
        self.events.describe()
    }

    fn poll(&self, effort: Effort) -> Option<Result<SpanTime, Fault>> {
        Some(self.time(effort)).filter(|time| !time.is_err_and(Fault::is_passing))
    }
}
