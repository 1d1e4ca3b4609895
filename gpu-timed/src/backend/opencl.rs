//! OpenCL: an event is a marker on a queue, or a command's own event.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock, Weak};

use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, enqueue_barrier_with_wait_list,
    enqueue_marker_with_wait_list, flush, get_command_queue_info, release_command_queue,
    retain_command_queue,
};
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::error_codes::{CL_PROFILING_INFO_NOT_AVAILABLE, error_text};
use opencl3::event::{
    CL_COMMAND_MARKER, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_COMMAND_QUEUE,
    CL_EVENT_COMMAND_TYPE, CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_QUEUED,
    CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_SUBMIT, get_event_info,
    get_event_profiling_info, release_event, retain_event, wait_for_events,
};

use super::{Context, DeviceId, Fault, Handle, StreamKey, usable};
use crate::report::Backend;
use crate::{EventFlags, lifecycle};

const NO_PROFILING: Fault =
    Fault::Unsupported("the queue has no profiling: create it with CL_QUEUE_PROFILING_ENABLE");
const OUT_OF_ORDER: Fault = Fault::Unsupported(
    "markers on an out-of-order queue give wrong times: use an in-order queue, or pass each \
     command's event to gpu_timed::opencl::track",
);
const NO_TIMES: Fault = Fault::Unsupported(
    "the driver gives this event no times: pass each kernel's event to gpu_timed::opencl::track",
);

fn failed(code: i32) -> Fault {
    Fault::Failed(error_text(code))
}

/// A retained queue, or why it could not be retained.
#[derive(Clone)]
pub(crate) struct Queue(Result<Arc<Retained>, Fault>);

/// One reference of the driver's, shared because taking another locks the queue.
struct Retained(StreamKey);

thread_local! {
    /// While anything holds it, its handle cannot have come to mean another queue.
    static LAST: Cell<Weak<Retained>> = const { Cell::new(Weak::new()) };
}

impl Retained {
    fn new(queue: Handle) -> Result<Arc<Self>, Fault> {
        let key = StreamKey {
            device: DeviceId {
                backend: Backend::OpenCl,
                ordinal: ordinal(pointer(queue, CL_QUEUE_DEVICE)?),
            },
            context: pointer(queue, CL_QUEUE_CONTEXT)?,
            stream: queue,
            thread: None,
        };
        // SAFETY: the queue is valid, and `drop` gives this reference back.
        unsafe { retain_command_queue(queue.0) }.map_err(failed)?;
        Ok(Arc::new(Self(key)))
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        if usable().is_ok() {
            // SAFETY: `new` took this reference.
            let _ = unsafe { release_command_queue(self.0.stream.0) };
        }
    }
}

fn pointer(queue: Handle, name: u32) -> Result<Handle, Fault> {
    usable()?;
    let info = get_command_queue_info(queue.0, name).map_err(failed)?;
    Ok(Handle(info.to_ptr() as _))
}

impl Queue {
    /// The handle must be valid, which each public way here sees to.
    pub fn retain(queue: Handle) -> Self {
        let last = LAST.try_with(Cell::take).unwrap_or_default().upgrade();
        let known = last.filter(|last| last.0.stream == queue);
        let retained = known.map_or_else(|| Retained::new(queue), Ok);
        if let Ok(retained) = &retained {
            let _ = LAST.try_with(|last| last.set(Arc::downgrade(retained)));
        }
        Self(retained)
    }

    /// The queue that a command was put on.
    pub fn of(event: &opencl3::event::Event) -> Self {
        let queue = usable()
            .and_then(|()| get_event_info(event.get(), CL_EVENT_COMMAND_QUEUE).map_err(failed));
        match queue.map(|queue| queue.to_ptr()) {
            Ok(0) => Self(Err(Fault::Unsupported(
                "a user event belongs to no queue and has no times",
            ))),
            Ok(queue) => Self::retain(Handle(queue as _)),
            Err(fault) => Self(Err(fault)),
        }
    }

    pub fn key(&self) -> Result<StreamKey, Fault> {
        usable()?;
        Ok(self.0.as_ref().map_err(|&fault| fault)?.0)
    }

    pub fn context(&self) -> Result<Arc<dyn Context>, Fault> {
        let handle = self.key()?.stream;
        let properties = get_command_queue_info(handle.0, CL_QUEUE_PROPERTIES).map_err(failed)?;
        static EXIT_HOOKS: AtomicU32 = AtomicU32::new(0);
        lifecycle::report_before_driver_exits(&EXIT_HOOKS);
        Ok(Arc::new(Commands {
            _queue: self.clone(),
            handle,
            properties: properties.to_ulong(),
        }))
    }
}

/// The device's place among those of all platforms. A sub-device counts as its parent.
fn ordinal(mut device: Handle) -> Option<u32> {
    static ALL: OnceLock<Vec<Handle>> = OnceLock::new();
    let list = || get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let all = ALL.get_or_init(|| list().into_iter().map(Handle).collect());
    while device != Handle::NULL {
        if let Some(place) = all.iter().position(|&known| known == device) {
            return u32::try_from(place).ok();
        }
        device = Handle(Device::new(device.0).parent_device().ok()?);
    }
    None
}

/// Takes a reference to a command's event, which [`Context::destroy`] gives back.
pub(crate) fn adopt(event: &opencl3::event::Event) -> Result<Handle, Fault> {
    // SAFETY: the borrow keeps the event valid.
    unsafe { retain_event(event.get()) }.map_err(failed)?;
    Ok(Handle(event.get()))
}

/// When a finished command was queued, submitted, started and ended.
pub(crate) fn command_times(event: Handle) -> Result<[u64; 4], Fault> {
    Ok([
        time(event, CL_PROFILING_COMMAND_QUEUED)?,
        time(event, CL_PROFILING_COMMAND_SUBMIT)?,
        time(event, CL_PROFILING_COMMAND_START)?,
        time(event, CL_PROFILING_COMMAND_END)?,
    ])
}

fn is_done(event: Handle) -> Result<bool, Fault> {
    let status = get_event_info(event.0, CL_EVENT_COMMAND_EXECUTION_STATUS).map_err(failed)?;
    match status.to_int() {
        ..0 => Err(Fault::Failed("an OpenCL command ended with an error")),
        status => Ok(status == CL_COMPLETE),
    }
}

fn time(event: Handle, moment: u32) -> Result<u64, Fault> {
    let read = || get_event_profiling_info(event.0, moment).map(|time| time.to_ulong());
    let time = match read() {
        // One code stands for "not yet", "failed" and "never". It may have finished in between.
        Err(CL_PROFILING_INFO_NOT_AVAILABLE) if !is_done(event)? => return Err(Fault::NotReady),
        Err(CL_PROFILING_INFO_NOT_AVAILABLE) => read(),
        time => time,
    };
    match time {
        Ok(0) | Err(CL_PROFILING_INFO_NOT_AVAILABLE) => Err(NO_TIMES),
        time => time.map_err(failed),
    }
}

struct Commands {
    _queue: Queue,
    handle: Handle,
    properties: u64,
}

impl Commands {
    fn has_profiling(&self) -> Result<(), Fault> {
        if self.properties & CL_QUEUE_PROFILING_ENABLE == 0 {
            Err(NO_PROFILING)
        } else {
            Ok(())
        }
    }
}

impl Context for Commands {
    fn describe(&self) -> (String, Option<String>) {
        let Ok(device) = pointer(self.handle, CL_QUEUE_DEVICE) else {
            return (String::new(), None);
        };
        let device = Device::new(device.0);
        (
            device.name().unwrap_or_default(),
            device.driver_version().ok(),
        )
    }

    fn check(&self, _stream: Handle) -> Result<(), Fault> {
        self.has_profiling()?;
        if self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0 {
            Ok(())
        } else {
            Err(OUT_OF_ORDER)
        }
    }

    fn record(
        &self,
        stream: Handle,
        _spare: Option<Handle>,
        _flags: EventFlags,
    ) -> Result<Handle, Fault> {
        // SAFETY: the queue is retained, and the wait list is empty.
        let marker = unsafe { enqueue_marker_with_wait_list(stream.0, 0, std::ptr::null()) };
        marker.map(Handle).map_err(failed)
    }

    fn is_complete(&self, event: Handle) -> Result<bool, Fault> {
        let done = is_done(event)?;
        if !done {
            // A driver may hold commands back until it is told to submit them.
            flush(self.handle.0).map_err(failed)?;
        }
        Ok(done)
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<f64, Fault> {
        self.has_profiling()?;
        // A command paired with itself stands for its own run.
        let from = if start == end {
            CL_PROFILING_COMMAND_START
        } else {
            CL_PROFILING_COMMAND_END
        };
        let (from, to) = (time(start, from)?, time(end, CL_PROFILING_COMMAND_END)?);
        Ok(to.wrapping_sub(from) as i64 as f64)
    }

    fn wait(&self, event: Handle) -> Result<(), Fault> {
        wait_for_events(&[event.0]).map_err(failed)
    }

    fn make_wait(&self, stream: Handle, event: Handle) -> Result<(), Fault> {
        // SAFETY: the queue is retained, and the list is one live event of its context.
        let barrier = unsafe { enqueue_barrier_with_wait_list(stream.0, 1, &raw const event.0) };
        self.destroy(Handle(barrier.map_err(failed)?));
        Ok(())
    }

    fn destroy(&self, event: Handle) {
        // SAFETY: the caller owns this reference.
        let _ = unsafe { release_event(event.0) };
    }

    fn delay(&self, event: Handle) -> Option<u64> {
        let reached = if is_marker(event)? {
            CL_PROFILING_COMMAND_END
        } else {
            CL_PROFILING_COMMAND_START
        };
        time(event, reached)
            .ok()?
            .checked_sub(time(event, CL_PROFILING_COMMAND_QUEUED).ok()?)
    }

    fn queued_at(&self, event: Handle) -> Option<u64> {
        is_marker(event)?.then(|| time(event, CL_PROFILING_COMMAND_QUEUED).ok())?
    }
}

fn is_marker(event: Handle) -> Option<bool> {
    let command = get_event_info(event.0, CL_EVENT_COMMAND_TYPE).ok()?;
    Some(command.to_uint() == CL_COMMAND_MARKER)
}
