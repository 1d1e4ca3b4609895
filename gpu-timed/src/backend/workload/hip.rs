//! HIP's work is filling memory, since a kernel would have to be compiled for each model of GPU.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use super::gpu::{self, Busywork, Driver, Gpu};
use super::{Family, Workload};
use crate::backend::Stream;
use crate::backend::gpu::api::{self, Status, entry_points};
use crate::backend::{Fault, Handle};
use crate::base::Error;
use crate::report::Backend;

pub(super) const FAMILY: Family = Family {
    backend: Backend::Hip,
    devices: || start()?.0.devices(),
    open,
};

/// ROCm's own installer does not always put its folder on the loader's path.
const LIBRARIES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
} else {
    &[
        "libamdhip64.so",
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "libamdhip64.so.5",
        "/opt/rocm/lib/libamdhip64.so",
    ]
};

/// Large enough that a fill takes the fastest GPU longer than its launch takes the host.
const BUFFER_BYTES: usize = 128 << 20;

/// The unit of an amount of work.
const BLOCK_BYTES: usize = 4096;

entry_points! {
    struct Calls {
        error_name = "hipGetErrorName": fn(Status) -> *const c_char;
        set_device = "hipSetDevice": fn(c_int) -> Status;
        allocate = "hipMalloc": fn(*mut Handle, usize) -> Status;
        fill = "hipMemsetAsync": fn(Handle, c_int, usize, Handle) -> Status;
    }
    optional {}
}

fn start() -> Result<(Driver, Calls), Error> {
    let library = gpu::load(LIBRARIES)?;
    let calls = Calls::load(library, 0)?;
    let error_name = calls.error_name;
    // SAFETY: it takes any value, and the runtime's names are constants.
    let name = move |status| unsafe { api::error_name(error_name(status)) };
    Ok((Driver::new(library, api::HIP_SPELLING, name)?, calls))
}

fn open(ordinal: u32) -> Result<Box<dyn Workload>, Error> {
    let (driver, calls) = start()?;
    // SAFETY: it checks the ordinal itself.
    let status = unsafe { (calls.set_device)(ordinal as c_int) };
    driver.check("use the device", status)?;
    // SAFETY: the pointer is valid for the call.
    let allocate = |out| unsafe { (calls.allocate)(out, BUFFER_BYTES) };
    let buffer = driver.make("allocate 128 MiB", allocate)?;
    Ok(Box::new(Gpu::new(driver, Fill { calls, buffer })?))
}

struct Fill {
    calls: Calls,
    buffer: Handle,
}

impl Busywork for Fill {
    /// The only truth is the host's clock, which also counts the launch and the wake-up.
    const LATENCY: Duration = Duration::from_micros(250);

    unsafe fn timed(stream: Handle) -> Stream {
        // SAFETY: the caller's promise.
        unsafe { Stream::from_hip(stream.0) }
    }

    fn launch(&mut self, driver: &Driver, stream: Handle, mut amount: u64) -> Result<(), Error> {
        while amount > 0 {
            let blocks = amount.min((BUFFER_BYTES / BLOCK_BYTES) as u64);
            let bytes = blocks as usize * BLOCK_BYTES;
            // SAFETY: the buffer has that many bytes, and is never freed.
            let status = unsafe { (self.calls.fill)(self.buffer, 1, bytes, stream) };
            driver.check("fill memory", status)?;
            amount -= blocks;
        }
        Ok(())
    }
}
