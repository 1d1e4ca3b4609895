//! Events that are nodes of a CUDA graph, and so must live as long as the graph does.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;

use super::context::Vendor;
use super::cuda::Cuda;
use crate::backend::events::{Context, EventFlags, OwnedEvent, bind};
use crate::backend::stream::Kind;
use crate::backend::{Fault, Handle, Stream, StreamKey};

const EVENT_RECORD_EXTERNAL: c_uint = 1;
const USER_OBJECT_NO_DESTRUCTOR_SYNC: c_uint = 1;
const CAPTURE_STATUS_ACTIVE: i32 = 1;

/// The events of graphs that are gone. The driver's callback may not call the driver.
static RELEASED: Mutex<Vec<Arc<OwnedEvent>>> = Mutex::new(Vec::new());

pub(crate) fn destroy_released_events() {
    let released = std::mem::take(&mut *RELEASED.lock());
    drop(released);
}

extern "system" fn release(event: *mut c_void) {
    // SAFETY: the driver calls this once, with the pointer that `share` leaked.
    let event = unsafe { Arc::from_raw(event.cast::<OwnedEvent>()) };
    RELEASED.lock().push(event);
}

/// An event that is a node of a graph.
#[derive(Clone)]
pub(crate) struct GraphEvent {
    pub(super) event: Arc<OwnedEvent>,
    /// The driver's number for the capture that made the graph.
    pub capture: u64,
}

impl GraphEvent {
    /// Adds an event to the graph that `stream` is capturing, which keeps it alive.
    pub fn record(stream: &Stream, key: StreamKey) -> Result<Self, Fault> {
        let Kind::Gpu(stream) = &stream.0 else {
            return Err(Fault::Capture);
        };
        let gpu = stream.context(key)?;
        let Vendor::Cuda(hold) = &gpu.vendor else {
            return Err(Fault::Capture);
        };
        let context: Arc<dyn Context> = gpu.clone();
        let _bound = bind(&context)?;
        let event = Arc::new(OwnedEvent {
            handle: gpu.create(EventFlags::new())?,
            context: context.clone(),
        });
        let capture = record(hold.cuda, key.stream, &event)?;
        Ok(Self { event, capture })
    }
}

pub(super) const TOO_OLD: Fault =
    Fault::Unsupported("timing inside a graph needs a driver for CUDA 11.4 or later");

/// Hands the graph a share in `event`, and then records it. Gives the capture's id.
fn record(cuda: &Cuda, stream: Handle, event: &Arc<OwnedEvent>) -> Result<u64, Fault> {
    let (info, record) = cuda
        .calls
        .capture_info
        .zip(cuda.calls.record_with_flags)
        .ok_or(TOO_OLD)?;
    let (mut id, mut graph) = (0, Handle::NULL);
    // SAFETY: the stream is alive, and the last two answers are optional.
    let status = cuda.get(0, |out| unsafe {
        info(
            stream,
            out,
            &raw mut id,
            &raw mut graph,
            null_mut(),
            null_mut(),
        )
    })?;
    if status != CAPTURE_STATUS_ACTIVE {
        return Err(Fault::Capture);
    }
    // SAFETY: the graph lives while it is captured.
    unsafe { share(cuda, graph, event) }?;
    // SAFETY: the event and the stream are alive and of one context.
    cuda.check(unsafe { record(event.handle, stream, EVENT_RECORD_EXTERNAL) })?;
    Ok(id)
}

/// Keeps `event` alive for as long as the graph is.
///
/// # Safety
///
/// `graph` must be alive, and in use by no other thread.
pub(super) unsafe fn share(
    cuda: &Cuda,
    graph: Handle,
    event: &Arc<OwnedEvent>,
) -> Result<(), Fault> {
    let calls = &cuda.calls;
    let ((create, retain), let_go) = calls
        .user_object_create
        .zip(calls.graph_retain)
        .zip(calls.user_object_release)
        .ok_or(TOO_OLD)?;
    let share = Arc::into_raw(event.clone()).cast_mut().cast();
    // SAFETY: `release` takes exactly such a pointer.
    let object = cuda.get(Handle::NULL, |out| unsafe {
        create(out, share, release, 1, USER_OBJECT_NO_DESTRUCTOR_SYNC)
    });
    let object = object.inspect_err(|_| release(share))?;
    // SAFETY: the caller vouches for the graph, and we own one reference to the object.
    let retained = unsafe { retain(graph, object, 1, 0) };
    // SAFETY: this gives up our own reference.
    unsafe { let_go(object, 1) };
    cuda.check(retained)
}
