//! `libamdhip64.so`: the same driver behind a current device and a last error.

use std::ffi::{c_char, c_void};

use super::{Out, Then, device_name, exchange_capture_mode, finish, record, text};
use crate::driver::capture::Mode;
use crate::driver::kernels::Arguments;
use crate::driver::thread::{HIP_DEVICE, HIP_LAST_ERROR};
use crate::driver::tracing::Label;
use crate::driver::{self, Driver, Handle, Result, Status, forbidden, status, thread};

/// The runtime starts itself at its first call.
fn without_device(name: &'static str, body: impl FnOnce(&mut Driver) -> Result<Then>) -> i32 {
    let mut driver = driver::enter(name);
    let outcome = driver.init().and_then(|()| body(&mut driver));
    // Before ROCm 7 every call overwrites the last error, even with success or "not ready".
    let overwrites = driver.rocm() < 7;
    let code = finish(driver, outcome);
    if overwrites || ![0, Status::NotReady as i32].contains(&code) {
        HIP_LAST_ERROR.set(code);
    }
    code
}

fn on_current_device(name: &'static str, body: impl FnOnce(&mut Driver) -> Result<Then>) -> i32 {
    without_device(name, |driver| {
        thread::push_context(driver.activate_primary(HIP_DEVICE.get()));
        let outcome = body(driver);
        thread::pop_context();
        outcome
    })
}

fn device_of(driver: &Driver, stream: Handle) -> i32 {
    let created = (stream > 2).then(|| driver.contexts[driver.streams[stream].context].device);
    created.unwrap_or(HIP_DEVICE.get()) as i32
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> i32 {
    drop(driver::enter("hipPeekAtLastError"));
    HIP_LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> i32 {
    drop(driver::enter("hipGetLastError"));
    HIP_LAST_ERROR.replace(0)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: i32) -> *const c_char {
    status::names(code)
        .map_or(c"hipErrorUnknown", |(_, hip)| hip)
        .as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetStreamDeviceId(stream: Handle) -> i32 {
    device_of(&driver::enter("hipGetStreamDeviceId"), stream)
}

entry_points! { without_device, driver;
    fn hipRuntimeGetVersion(version: Out<i32>) { version.put(driver.rocm() * 10_000_000 + 200_000) }
    fn hipGetDeviceCount(count: Out<i32>) { count.put(driver.devices.len() as i32) }
    fn hipGetDevice(device: Out<i32>) { device.put(HIP_DEVICE.get() as i32) }
    fn hipSetDevice(device: i32) { driver.device(device).map(|at| HIP_DEVICE.set(at)) }
    fn hipDeviceGetName(name: *mut c_char, length: i32, device: i32) {
        driver.device(device)?;
        device_name(name, length)
    }
    fn hipStreamGetDevice(stream: Handle, device: Out<i32>) { device.put(device_of(driver, stream)) }
    fn hipThreadExchangeStreamCaptureMode(mode: *mut u32) { exchange_capture_mode(mode) }
    fn hipEventQuery(event: Handle) {
        driver.follow_to_stream(event)?;
        driver.query_event(event)
    }
}

entry_points! { on_current_device, driver;
    fn hipStreamCreateWithFlags(stream: Out<Handle>, flags: u32) { stream.put(driver.create_stream(flags, 0)?) }
    fn hipStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) {
        stream.put(driver.create_stream(flags, priority)?)
    }
    fn hipStreamDestroy(stream: Handle) { driver.destroy_hip_stream(stream) }
    fn hipStreamQuery(stream: Handle) { driver.query_hip_stream(stream) }
    fn hipStreamSynchronize(stream: Handle) { driver.stream_work(stream) }
    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32) { driver.make_stream_wait(stream, event, flags) }
    fn hipStreamIsCapturing(stream: Handle, status: Out<u32>) { status.put(driver.capture_status(stream)?) }
    fn hipStreamBeginCapture(stream: Handle, mode: u32) { driver.begin_capture(stream, Mode::new(mode)?) }
    fn hipStreamEndCapture(stream: Handle, graph: Out<Handle>) { graph.put(driver.end_capture(stream)?) }
    fn hipEventCreateWithFlags(event: Out<Handle>, flags: u32) { event.put(driver.create_hip_event(flags)?) }
    fn hipEventDestroy(event: Handle) { driver.destroy_event(event) }
    fn hipEventRecord(event: Handle, stream: Handle) {
        if driver.is_pending(event) {
            forbidden("the event is still being recorded");
        }
        record(driver, event, stream, 0)
    }
    fn hipEventSynchronize(event: Handle) {
        driver.follow_to_stream(event)?;
        driver.event_work(event)
    }
    fn hipEventElapsedTime(ms: Out<f32>, start: Handle, end: Handle) { ms.put(driver.elapsed_ms(start, end)?) }
    fn hipModuleLoadData(module: Out<Handle>, code: *const c_char) { module.put(driver.load_module(text(code))?) }
    fn hipModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        function.put(driver.function(module, &text(name))?)
    }
    fn hipModuleLaunchKernel(
        function: Handle, _grid_x: u32, _grid_y: u32, _grid_z: u32, _block_x: u32, _block_y: u32, _block_z: u32,
        _shared_bytes: u32, stream: Handle, arguments: *const *const c_void, _extra: usize
    ) {
        super::launch(driver, function, stream, Arguments(arguments))
    }
}

// Memory and graphs.
entry_points! { on_current_device, driver;
    fn hipMalloc(address: Out<usize>, bytes: usize) {
        driver.potentially_unsafe()?;
        let allocated = driver.allocate(bytes)?;
        driver.allocations.insert(allocated, bytes);
        address.put(allocated)
    }
    fn hipMemGetAddressRange(base: Out<usize>, bytes: Out<usize>, address: usize) {
        bytes.put(*driver.allocations.get(&address).ok_or(Status::NotFound)?)?;
        base.put(address)
    }
    fn hipDeviceReset() { driver.reset_hip_device() }
    // No HIP entry point here reads memory back, so a fill only takes its time.
    fn hipMemsetAsync(_to: usize, _byte: i32, bytes: usize, stream: Handle) { driver.move_bytes(stream, bytes, Label::Fill, || ()) }
    fn hipGraphGetNodes(graph: Handle, nodes: usize, count: Out<usize>) {
        if nodes == 0 { count.put(driver.nodes(graph).len()) } else { Err(Status::InvalidValue) }
    }
    fn hipGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) {
        executable.put(driver.instantiate(graph))
    }
    fn hipGraphLaunch(executable: Handle, stream: Handle) { driver.launch_graph(executable, stream) }
}
