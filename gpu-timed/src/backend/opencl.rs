//! OpenCL: an event is a marker on a queue, or a command's own event.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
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
    CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_COMMAND_QUEUE,
    CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START,
    CL_PROFILING_COMMAND_SUBMIT, get_event_info, get_event_profiling_info, release_event,
    retain_event, wait_for_events,
};

use super::events::{Context, EventFlags, OwnedEvent, Pairs, Rules, bind};
use super::{
    DeviceId, DeviceInfo, Effort, Fault, Handle, Measurement, SpanTime, Spans, Stream, StreamKey,
    Target, usable,
};
use crate::base::process;
use crate::report::Backend;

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

/// One reference of the driver's, shared because taking another locks the queue.
struct Retained(StreamKey, AtomicBool);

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
        Ok(Arc::new(Self(key, AtomicBool::new(false))))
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

/// The handle must be a valid queue, which each public way here sees to.
pub(crate) fn stream(queue: Handle) -> Stream {
    let last = LAST.try_with(Cell::take).unwrap_or_default().upgrade();
    let known = last.filter(|last| last.0.stream == queue);
    match known.map_or_else(|| Retained::new(queue), Ok) {
        Ok(retained) => {
            let _ = LAST.try_with(|last| last.set(Arc::downgrade(&retained)));
            Stream::new(retained)
        }
        Err(fault) => Stream::unusable(Backend::OpenCl, fault),
    }
}

impl Target for Retained {
    fn backend(&self) -> Backend {
        Backend::OpenCl
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        usable().map(|()| self.0)
    }

    fn open(self: Arc<Self>, key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(Box::new(Pairs::new(self.context()?, key)))
    }

    fn context(self: Arc<Self>) -> Result<Arc<dyn Context>, Fault> {
        let handle = self.key()?.stream;
        let properties = get_command_queue_info(handle.0, CL_QUEUE_PROPERTIES).map_err(failed)?;
        // Each tracked command comes here, and would soon use up the hooks.
        if !self.1.swap(true, Ordering::Relaxed) {
            static EXIT_HOOKS: AtomicU32 = AtomicU32::new(0);
            process::report_before_driver_exits(&EXIT_HOOKS);
        }
        Ok(Arc::new(Commands {
            _queue: self,
            handle,
            properties: properties.to_ulong(),
        }))
    }
}

/// A command of the program's, timed by its own start and end.
pub(crate) struct Command {
    pub key: StreamKey,
    pub event: OwnedEvent,
}

impl Command {
    /// Takes a reference of our own to the command's event.
    pub fn new(event: &opencl3::event::Event) -> Result<Self, Fault> {
        usable()?;
        let queue = get_event_info(event.get(), CL_EVENT_COMMAND_QUEUE).map_err(failed)?;
        let stream = match queue.to_ptr() {
            0 => {
                return Err(Fault::Unsupported(
                    "a user event belongs to no queue and has no times",
                ));
            }
            queue => stream(Handle(queue as _)),
        };
        let key = stream.key()?;
        let context = stream.context(key)?;
        // SAFETY: the borrow keeps the event valid.
        unsafe { retain_event(event.get()) }.map_err(failed)?;
        let handle = Handle(event.get());
        Ok(Self {
            key,
            event: OwnedEvent { context, handle },
        })
    }

    fn time(&self) -> Result<SpanTime, Fault> {
        let (context, event) = (bind(&self.event.context)?, self.event.handle);
        if !context.is_complete(event)? {
            return Err(Fault::NotReady);
        }
        let ns = context.elapsed(event, event)?;
        let times = command_times(event).ok();
        Ok(SpanTime {
            delay_ns: times.and_then(|[queued, _, start, _]| start.checked_sub(queued)),
            ..SpanTime::new(ns)
        })
    }
}

impl Measurement for Command {
    fn key(&self) -> StreamKey {
        self.key
    }

    fn describe(&self) -> DeviceInfo {
        self.event.context.describe()
    }

    fn poll(&self, _effort: Effort) -> Option<Result<SpanTime, Fault>> {
        Some(self.time()).filter(|time| !time.is_err_and(Fault::is_passing))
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
    _queue: Arc<Retained>,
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
    fn rules(&self) -> Rules {
        Rules {
            reuses_finished: false,
            reuses_pending: false,
            waits_across_contexts: false,
            runs_in_order: self.properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
            is_simulated: false,
        }
    }

    fn describe(&self) -> DeviceInfo {
        let Ok(device) = pointer(self.handle, CL_QUEUE_DEVICE) else {
            return DeviceInfo::default();
        };
        let device = Device::new(device.0);
        DeviceInfo {
            name: device.name().unwrap_or_default(),
            driver: device.driver_version().ok(),
        }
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

    fn queued_and_reached(&self, event: Handle) -> Option<(u64, u64)> {
        let [queued, reached] = [CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_END];
        time(event, queued).ok().zip(time(event, reached).ok())
    }
}
