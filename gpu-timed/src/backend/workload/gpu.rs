//! What the CUDA and HIP workloads share: a stream, events by hand and graphs.

use std::ffi::{CStr, c_int, c_uint};
use std::time::Duration;

use libloading::Library;

use super::{Graphs, PAIRS, Workload};
use crate::backend::Stream;
use crate::backend::gpu::api::{Common, STREAM_NON_BLOCKING, SUCCESS, Status, entry_points};
use crate::backend::{Fault, Handle};
use crate::base::{Error, ErrorKind};

const EVENT_DEFAULT: c_uint = 0;
const CAPTURE_MODE_GLOBAL: c_int = 0;

entry_points! {
    struct Calls {
        device_count = "cuDeviceGetCount" | "hipGetDeviceCount": fn(*mut c_int) -> Status;
        synchronize = "cuStreamSynchronize" | "hipStreamSynchronize": fn(Handle) -> Status;
        begin_capture = "cuStreamBeginCapture_v2" | "hipStreamBeginCapture": fn(Handle, c_int) -> Status;
        end_capture = "cuStreamEndCapture" | "hipStreamEndCapture": fn(Handle, *mut Handle) -> Status;
        graph_nodes = "cuGraphGetNodes" | "hipGraphGetNodes": fn(Handle, *mut Handle, *mut usize) -> Status;
        instantiate = "cuGraphInstantiateWithFlags" | "hipGraphInstantiateWithFlags": fn(*mut Handle, Handle, u64) -> Status;
        launch_graph = "cuGraphLaunch" | "hipGraphLaunch": fn(Handle, Handle) -> Status;
    }
    optional {}
}

/// Loads the first of `names` that exists, for good.
pub(super) fn load(names: &[&str]) -> Result<&'static Library, Error> {
    // SAFETY: a driver's initialisers are made to run in any process.
    let open = |name: &&str| unsafe { Library::new(*name) }.ok();
    let library = names.iter().find_map(open).ok_or_else(|| {
        let text = format!("{} is not installed, or cannot be loaded", names[0]);
        Error::new(ErrorKind::Driver, text)
    })?;
    Ok(Box::leak(Box::new(library)))
}

pub(super) struct Driver {
    common: Common,
    calls: Calls,
    error_name: Box<dyn Fn(Status) -> &'static str>,
}

impl Driver {
    pub fn new(
        library: &'static Library,
        spelling: usize,
        error_name: impl Fn(Status) -> &'static str + 'static,
    ) -> Result<Self, Error> {
        Ok(Self {
            common: Common::load(library, spelling)?,
            calls: Calls::load(library, spelling)?,
            error_name: Box::new(error_name),
        })
    }

    /// `action` completes "cannot" in the message.
    pub fn check(&self, action: &str, status: Status) -> Result<(), Error> {
        if status == SUCCESS {
            return Ok(());
        }
        let name = (self.error_name)(status);
        let text = format!("cannot {action}: {name} ({status})");
        Err(Error::new(ErrorKind::Driver, text))
    }

    /// Calls a function that gives a handle through a pointer.
    pub fn make(
        &self,
        action: &str,
        call: impl FnOnce(*mut Handle) -> Status,
    ) -> Result<Handle, Error> {
        let mut handle = Handle::NULL;
        self.check(action, call(&raw mut handle))?;
        Ok(handle)
    }

    pub fn devices(&self) -> Result<Vec<String>, Error> {
        let mut count = 0;
        // SAFETY: the pointer is valid for the call.
        let status = unsafe { (self.calls.device_count)(&raw mut count) };
        self.check("list the devices", status)?;
        let name = |device| {
            let mut name = [0u8; 256];
            // SAFETY: the buffer is longer than the driver is told, so it ends in a NUL.
            let status =
                unsafe { (self.common.device_name)(name.as_mut_ptr().cast(), 255, device) };
            self.check("read a device's name", status)?;
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
            Ok(name.to_string_lossy().into())
        };
        (0..count).map(name).collect()
    }
}

/// The part of a workload that differs between CUDA and HIP.
pub(super) trait Busywork {
    const LATENCY: Duration;

    /// # Safety
    ///
    /// `stream` must never be destroyed.
    unsafe fn timed(stream: Handle) -> Stream;

    fn launch(&mut self, driver: &Driver, stream: Handle, amount: u64) -> Result<(), Error>;

    /// Called once every launch has ended.
    fn take_own_times(&mut self) -> Vec<u64> {
        Vec::new()
    }
}

pub(super) struct Gpu<W> {
    driver: Driver,
    stream: Handle,
    work: W,
    pairs: Vec<[Handle; 2]>,
    pairs_used: usize,
}

impl<W: Busywork> Gpu<W> {
    /// The device must be current on this thread, and stay so.
    pub fn new(driver: Driver, work: W) -> Result<Self, Error> {
        let common = &driver.common;
        // SAFETY: the pointer is valid for the call.
        let create = |out| unsafe { (common.stream_create)(out, STREAM_NON_BLOCKING, 0) };
        let stream = driver.make("create a stream", create)?;
        let event = || -> Result<Handle, Error> {
            // SAFETY: the pointer is valid for the call.
            let create = |out| unsafe { (common.event_create)(out, EVENT_DEFAULT) };
            let event = driver.make("create an event", create)?;
            // SAFETY: both handles are live, and of the current device.
            let status = unsafe { (common.event_record)(event, stream) };
            driver.check("record an event", status).map(|()| event)
        };
        let pairs = (0..PAIRS).map(|_| Ok([event()?, event()?]));
        Ok(Self {
            pairs: pairs.collect::<Result<_, Error>>()?,
            pairs_used: 0,
            driver,
            stream,
            work,
        })
    }
}

impl<W: Busywork> Workload for Gpu<W> {
    fn stream(&self) -> Stream {
        // SAFETY: nothing destroys the stream.
        unsafe { W::timed(self.stream) }
    }

    fn latency(&self) -> Duration {
        W::LATENCY
    }

    fn launch(&mut self, amount: u64) -> Result<(), Error> {
        self.work.launch(&self.driver, self.stream, amount)
    }

    fn wait(&mut self) -> Result<Vec<u64>, Error> {
        // SAFETY: the stream is live.
        let status = unsafe { (self.driver.calls.synchronize)(self.stream) };
        self.driver.check("wait for the stream", status)?;
        Ok(self.work.take_own_times())
    }

    fn pair_by_hand(&mut self) -> Result<(), Error> {
        let (common, mut ms) = (&self.driver.common, 0.0);
        let [start, end] = self.pairs[self.pairs_used % PAIRS];
        self.pairs_used += 1;
        // SAFETY: the handles are live, and a wait has come between this pair's last use and now.
        let statuses = unsafe {
            [
                (common.event_elapsed)(&raw mut ms, start, end),
                (common.event_record)(start, self.stream),
                (common.event_record)(end, self.stream),
            ]
        };
        let check = |status| self.driver.check("time a pair of events", status);
        statuses.into_iter().try_for_each(check)
    }

    fn graphs(&mut self) -> Option<&mut dyn Graphs> {
        Some(self)
    }
}

impl<W> Graphs for Gpu<W> {
    fn begin_capture(&mut self) -> Result<(), Error> {
        // SAFETY: the stream is live, and is not a default one.
        let status = unsafe { (self.driver.calls.begin_capture)(self.stream, CAPTURE_MODE_GLOBAL) };
        self.driver.check("begin a capture", status)
    }

    fn launch_capture(&mut self) -> Result<usize, Error> {
        let (driver, calls, mut nodes) = (&self.driver, &self.driver.calls, 0);
        // SAFETY: each handle comes from the call before, and each pointer is valid for its call.
        // A null list of nodes asks for their number alone.
        unsafe {
            let graph = driver.make("end the capture", |out| {
                (calls.end_capture)(self.stream, out)
            })?;
            let status = (calls.graph_nodes)(graph, std::ptr::null_mut(), &raw mut nodes);
            driver.check("count the graph's nodes", status)?;
            let graph = driver.make("instantiate the graph", |out| {
                (calls.instantiate)(out, graph, 0)
            })?;
            driver.check("launch the graph", (calls.launch_graph)(graph, self.stream))?;
        }
        Ok(nodes)
    }
}
