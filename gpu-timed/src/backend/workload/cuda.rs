//! CUDA's work is a kernel that spins on the GPU's clock and writes down when it ran.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::time::Duration;

use super::gpu::{self, Busywork, Driver, Gpu};
use super::{Family, Workload};
use crate::backend::Stream;
use crate::backend::gpu::api::{self, Status, entry_points};
use crate::backend::{Fault, Handle};
use crate::base::{Error, ErrorKind};
use crate::report::Backend;

pub(super) const FAMILY: Family = Family {
    backend: Backend::Cuda,
    devices: || start()?.0.devices(),
    open,
};

const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

/// The driver compiles it for whichever GPU it finds.
const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

const HOST_ALLOC_DEVICE_MAP: c_uint = 2;

/// The most launches between two waits.
const LAUNCHES: usize = 64;

entry_points! {
    struct Calls {
        init = "cuInit": fn(c_uint) -> Status;
        error_name = "cuGetErrorName": fn(Status, *mut *const c_char) -> Status;
        device = "cuDeviceGet": fn(*mut c_int, c_int) -> Status;
        primary_retain = "cuDevicePrimaryCtxRetain": fn(*mut Handle, c_int) -> Status;
        set_current = "cuCtxSetCurrent": fn(Handle) -> Status;
        host_alloc = "cuMemHostAlloc": fn(*mut Handle, usize, c_uint) -> Status;
        load_module = "cuModuleLoadData": fn(*mut Handle, *const c_void) -> Status;
        function = "cuModuleGetFunction": fn(*mut Handle, Handle, *const c_char) -> Status;
        launch = "cuLaunchKernel": fn(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void) -> Status;
    }
    optional {}
}

fn start() -> Result<(Driver, Calls), Error> {
    let library = gpu::load(&[LIBRARY])?;
    let calls = Calls::load(library, 0)?;
    let error_name = calls.error_name;
    let driver = Driver::new(library, api::CUDA_SPELLING, move |status| {
        let mut name = std::ptr::null();
        // SAFETY: the pointer is valid for the call, and the driver's names are constants.
        unsafe {
            error_name(status, &raw mut name);
            api::error_name(name)
        }
    })?;
    // SAFETY: it takes no pointer.
    driver.check("start the driver", unsafe { (calls.init)(0) })?;
    Ok((driver, calls))
}

fn open(ordinal: u32) -> Result<Box<dyn Workload>, Error> {
    let (driver, calls) = start()?;
    let mut device = 0;
    // SAFETY: each handle comes from an earlier call, each pointer is valid for its call, and both
    // texts end in a NUL.
    let (kernel, stamps) = unsafe {
        let status = (calls.device)(&raw mut device, ordinal as c_int);
        driver.check("find the device", status)?;
        let context = driver.make("create a context", |out| {
            (calls.primary_retain)(out, device)
        })?;
        driver.check("use the context", (calls.set_current)(context))?;
        let module = driver.make("compile the kernel", |out| {
            (calls.load_module)(out, PTX.as_ptr().cast())
        })?;
        let kernel = driver.make("find the kernel", |out| {
            (calls.function)(out, module, c"spin".as_ptr())
        })?;
        let stamps = driver.make("allocate pinned memory", |out| {
            (calls.host_alloc)(out, LAUNCHES * size_of::<[u64; 2]>(), HOST_ALLOC_DEVICE_MAP)
        })?;
        (kernel, stamps.0.cast())
    };
    let work = Spin {
        calls,
        kernel,
        stamps,
        launches: 0,
    };
    Ok(Box::new(Gpu::new(driver, work)?))
}

struct Spin {
    calls: Calls,
    kernel: Handle,
    /// Each launch's start and end. Addressing is unified, so the kernel uses the same pointer.
    stamps: *mut [u64; 2],
    launches: usize,
}

impl Busywork for Spin {
    const LATENCY: Duration = Duration::from_micros(25);

    unsafe fn timed(stream: Handle) -> Stream {
        // SAFETY: the caller's promise. The context is a primary one.
        unsafe { Stream::from_cuda(stream.0) }
    }

    /// `amount` is in nanoseconds of the GPU's clock.
    fn launch(&mut self, driver: &Driver, stream: Handle, mut amount: u64) -> Result<(), Error> {
        if self.launches == LAUNCHES {
            let text = "too many launches were not waited for";
            return Err(Error::new(ErrorKind::Usage, text));
        }
        let mut stamps = self.stamps.wrapping_add(self.launches);
        let mut arguments: [*mut c_void; 2] = [(&raw mut amount).cast(), (&raw mut stamps).cast()];
        let (arguments, none) = (arguments.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: these are the arguments that `spin` declares, and `stamps` is inside its memory.
        let status = unsafe {
            (self.calls.launch)(self.kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, none)
        };
        driver.check("launch the kernel", status)?;
        self.launches += 1;
        Ok(())
    }

    fn take_own_times(&mut self) -> Vec<u64> {
        let length = |launch| {
            // SAFETY: the launch has ended, and wrote both stamps.
            let [start, end] = unsafe { self.stamps.add(launch).read_volatile() };
            end.saturating_sub(start)
        };
        let times = (0..self.launches).map(length).collect();
        self.launches = 0;
        times
    }
}
