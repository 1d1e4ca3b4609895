//! The first CUDA device.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};

use crate::device::{self, Device};
use crate::{Result, budget};

type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

pub struct Cuda {
    stream: Arc<CudaStream>,
    /// cudarc's own binding is to a newer entry point that drivers before 12.8 lack.
    elapsed: Elapsed,
}

pub fn has_driver() -> bool {
    // SAFETY: this only loads the driver.
    unsafe { sys::is_culib_present() }
}

/// Starts the driver, makes no context, and gives the name of its first device.
pub fn start_driver() -> Result<String> {
    result::init()?;
    Ok(result::device::get_name(result::device::get(0)?)?)
}

impl Cuda {
    pub fn open() -> Result<Self> {
        if !has_driver() {
            return Err("no CUDA driver".into());
        }
        Ok(Self {
            stream: CudaContext::new(0)?.new_stream()?,
            // SAFETY: the signature is that of `cuda.h`, and cudarc never unloads the driver.
            elapsed: unsafe { *sys::culib().get(b"cuEventElapsedTime")? },
        })
    }

    pub fn measure(&self, name: &str) -> Result {
        device::compare(name, self)?;
        budget::run(name, &self.stream)
    }
}

// Raw calls, since cudarc's safe ones also bind the context each time.
impl Device for Cuda {
    type Stream = Arc<CudaStream>;
    type Event = CudaEvent;

    fn stream(&self) -> &Self::Stream {
        &self.stream
    }

    fn event(&self) -> CudaEvent {
        self.stream
            .record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))
            .unwrap()
    }

    fn record(&self, event: &mut CudaEvent) {
        // SAFETY: both are alive, and of the current context.
        unsafe { sys::cuEventRecord(event.cu_event(), self.stream.cu_stream()) }
            .result()
            .unwrap();
    }

    fn wait(&self, event: &CudaEvent) {
        // SAFETY: the event is alive.
        unsafe { sys::cuEventSynchronize(event.cu_event()) }
            .result()
            .unwrap();
    }

    fn elapsed(&self, start: &CudaEvent, end: &CudaEvent) -> Option<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive and have been recorded.
        let status =
            unsafe { (self.elapsed)(&raw mut milliseconds, start.cu_event(), end.cu_event()) };
        status.result().ok().map(|()| f64::from(milliseconds) * 1e6)
    }
}

pub fn run() -> Result {
    let cuda = Cuda::open()?;
    cuda.measure(&format!("CUDA, {}", cuda.stream.context().name()?))
}
