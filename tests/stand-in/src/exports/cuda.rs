//! `libcuda.so.1`: what gpu-timed, cudarc and the tests call.

use std::ffi::{c_char, c_void};

use super::{Out, Then, device_name, exchange_capture_mode, finish, record, text};
use crate::driver::capture::Mode;
use crate::driver::kernels::Arguments;
use crate::driver::{self, Driver, Handle, Result, Status, clock, forbidden, status, thread};

const MEMORY_POOLS_SUPPORTED: i32 = 115;
const EVENT_RECORD_NODE: i32 = 7;

fn at_any_time(name: &'static str, body: impl FnOnce(&mut Driver) -> Result<Then>) -> i32 {
    crate::cupti::around(name, || {
        let mut driver = driver::enter(name);
        let cost = driver
            .card
            .and_then(|card| card.calls_ns.into_iter().find(|it| name.starts_with(it.0)));
        let until = cost.map(|(_, ns)| clock::now() + ns);
        let outcome = if driver.stub {
            Err(Status::StubLibrary)
        } else {
            body(&mut driver)
        };
        let news = driver.news.as_mut().map(std::mem::take).unwrap_or_default();
        let status = finish(driver, outcome);
        while until.is_some_and(|until| clock::now() < until) {}
        (status, news)
    })
}

fn once_initialised(name: &'static str, body: impl FnOnce(&mut Driver) -> Result<Then>) -> i32 {
    at_any_time(name, |driver| driver.running().and_then(|()| body(driver)))
}

unsafe fn error_name(code: i32, name: Out<*const c_char>) -> Result {
    let known = status::names(code).map(|(cuda, _)| cuda.as_ptr());
    // SAFETY: the entry point's caller passed a place for the name.
    unsafe { name.put(known.unwrap_or(std::ptr::null())) }?;
    known.map(drop).ok_or(Status::InvalidValue)
}

entry_points! { at_any_time, driver;
    fn cuInit(flags: u32) { if flags == 0 { driver.init() } else { Err(Status::InvalidValue) } }
    fn cuDriverGetVersion(version: Out<i32>) { version.put(driver.version.unwrap_or(13_000)) }
    fn cuGetErrorName(code: i32, name: Out<*const c_char>) { error_name(code, name) }
    fn cuGetErrorString(code: i32, name: Out<*const c_char>) { error_name(code, name) }
}

// Devices and contexts.
entry_points! { once_initialised, driver;
    fn cuDeviceGetCount(count: Out<i32>) { count.put(driver.devices.len() as i32) }
    fn cuDeviceGet(device: Out<i32>, ordinal: i32) { device.put(driver.device(ordinal)? as i32) }
    fn cuDeviceGetName(name: *mut c_char, length: i32, device: i32) {
        driver.device(device)?;
        device_name(name, length)
    }
    fn cuDeviceGetAttribute(value: Out<i32>, attribute: i32, device: i32) {
        driver.device(device)?;
        if attribute == MEMORY_POOLS_SUPPORTED { value.put(1) } else { Err(Status::InvalidValue) }
    }
    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) {
        context.put(driver.retain_primary(driver.device(device)?))
    }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { driver.device(device).map(|at| driver.release_primary(at)) }
    fn cuDevicePrimaryCtxReset_v2(device: i32) { driver.device(device).map(|at| driver.reset_primary(at)) }
    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let primary = driver.devices[driver.device(device)?].primary;
        flags.put(0)?;
        active.put(driver.contexts[primary].active.into())
    }
    fn cuCtxCreate_v2(context: Out<Handle>, _flags: u32, device: i32) {
        context.put(driver.create_context(driver.device(device)?))
    }
    fn cuCtxDestroy_v2(context: Handle) {
        driver.destroy_context(context);
        Ok(())
    }
    fn cuCtxGetCurrent(context: Out<Handle>) { context.put(thread::context().unwrap_or(0)) }
    fn cuCtxSetCurrent(context: Handle) {
        thread::pop_context();
        if context == 0 { Ok(()) } else { driver.push_context(context) }
    }
    fn cuCtxPushCurrent_v2(context: Handle) { driver.push_context(context) }
    fn cuCtxPopCurrent_v2(context: Out<Handle>) {
        let popped = thread::pop_context().unwrap_or_else(|| forbidden("no context is current"));
        if context.0.is_null() { Ok(()) } else { context.put(popped) }
    }
    fn cuCtxGetDevice(device: Out<i32>) { device.put(driver.contexts[driver.current()?].device as i32) }
    fn cuCtxGetId(context: Handle, id: Out<u64>) { id.put(driver.context_id(context)?) }
    fn cuCtxSynchronize() { driver.context_work() }
}

// Green contexts. Resources are not modelled, so each gets the whole device.
entry_points! { once_initialised, driver;
    fn cuDeviceGetDevResource(device: i32, _resource: usize, _kind: u32) { driver.device(device).map(drop) }
    fn cuDevSmResourceSplitByCount(
        _parts: usize, count: Out<u32>, _whole: usize, _rest: usize, _flags: u32, _least: u32
    ) {
        count.put(1)
    }
    fn cuDevResourceGenerateDesc(description: Out<Handle>, _resources: usize, _count: u32) { description.put(1) }
    fn cuGreenCtxCreate(green: Out<Handle>, _description: Handle, device: i32, _flags: u32) {
        green.put(driver.create_green(driver.device(device)?))
    }
    fn cuGreenCtxDestroy(green: Handle) {
        driver.destroy_green(green);
        Ok(())
    }
    fn cuCtxFromGreenCtx(context: Out<Handle>, green: Handle) { context.put(driver.green_as_context(green)) }
    fn cuGreenCtxStreamCreate(stream: Out<Handle>, green: Handle, flags: u32, _priority: i32) {
        stream.put(driver.create_green_stream(green, flags)?)
    }
}

// Streams and events.
entry_points! { once_initialised, driver;
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) { stream.put(driver.create_stream(flags, 0)?) }
    fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, priority: i32) {
        stream.put(driver.create_stream(flags, priority)?)
    }
    fn cuStreamDestroy_v2(stream: Handle) { driver.destroy_stream(stream) }
    fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) { context.put(driver.context_of(stream)?) }
    fn cuStreamGetCtx_v2(stream: Handle, context: Out<Handle>, green: Out<Handle>) {
        let both = driver.contexts_of(stream)?;
        context.put(both.0)?;
        green.put(both.1)
    }
    fn cuStreamGetId(stream: Handle, id: Out<u64>) {
        let stream = driver.stream(stream)?;
        id.put(driver.streams[stream].id)
    }
    fn cuStreamQuery(stream: Handle) { driver.query_stream(stream) }
    fn cuStreamSynchronize(stream: Handle) { driver.stream_work(stream) }
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) { driver.make_stream_wait(stream, event, flags) }
    fn cuEventCreate(event: Out<Handle>, flags: u32) { event.put(driver.create_event(flags)?) }
    fn cuEventDestroy_v2(event: Handle) { driver.destroy_event(event) }
    fn cuEventRecord(event: Handle, stream: Handle) { record(driver, event, stream, 0) }
    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) { record(driver, event, stream, flags) }
    fn cuEventQuery(event: Handle) { super::query(driver, event) }
    fn cuEventSynchronize(event: Handle) { driver.event_work(event) }
    fn cuEventElapsedTime(ms: Out<f32>, start: Handle, end: Handle) { ms.put(driver.elapsed_ms(start, end)?) }
    fn cuEventElapsedTime_v2(ms: Out<f32>, start: Handle, end: Handle) { ms.put(driver.elapsed_ms(start, end)?) }
}

// Captures and graphs.
entry_points! { once_initialised, driver;
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) { exchange_capture_mode(mode) }
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) { driver.begin_capture(stream, Mode::new(mode)?) }
    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        graph.put(0)?;
        graph.put(driver.end_capture(stream)?)
    }
    fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) { status.put(driver.capture_status(stream)?) }
    fn cuStreamGetCaptureInfo_v2(
        stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, count: Out<usize>
    ) {
        if let Some(capture) = driver.capture_of(stream)?.filter(|capture| !capture.invalidated) {
            // Each of these may be null.
            let _ = (id.put(capture.id), graph.put(capture.graph), nodes.put(0), count.put(0));
        }
        status.put(driver.capture_status(stream)?)
    }
    fn cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: Out<usize>) {
        let all = driver.nodes(graph);
        if !nodes.is_null() {
            nodes.copy_from(all.as_ptr(), all.len().min(*count.0));
        }
        count.put(all.len())
    }
    fn cuGraphNodeGetType(node: Handle, kind: Out<i32>) { kind.put(driver.node_event(node).map_or(0, |_| EVENT_RECORD_NODE)) }
    fn cuGraphEventRecordNodeGetEvent(node: Handle, event: Out<Handle>) { event.put(driver.node_event(node).ok_or(Status::InvalidValue)?) }
    fn cuGraphExecEventRecordNodeSetEvent(executable: Handle, node: Handle, event: Handle) { driver.set_node_event(executable, node, event) }
    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) {
        executable.put(driver.instantiate(graph))
    }
    fn cuGraphLaunch(executable: Handle, stream: Handle) { driver.launch_graph(executable, stream) }
    fn cuGraphDestroy(graph: Handle) {
        driver.destroy_graph(graph);
        Ok(())
    }
    fn cuGraphExecDestroy(executable: Handle) {
        driver.destroy_graph(executable);
        Ok(())
    }
    fn cuUserObjectCreate(
        object: Out<Handle>, data: usize, destructor: Option<unsafe extern "C" fn(*mut c_void)>, count: u32, flags: u32
    ) {
        object.put(driver.create_user_object(data, destructor.ok_or(Status::InvalidValue)?, count, flags)?)
    }
    fn cuUserObjectRelease(object: Handle, count: u32) {
        driver.release_user_object(object, count);
        Ok(())
    }
    fn cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) {
        driver.give_user_object(graph, object, count, flags)
    }
}

// Memory and kernels.
entry_points! { once_initialised, driver;
    fn cuMemAllocAsync(address: Out<usize>, bytes: usize, _stream: Handle) { address.put(driver.allocate(bytes)?) }
    fn cuMemFreeAsync(address: usize, stream: Handle) { driver.free(stream, address) }
    fn cuMemAlloc_v2(address: Out<usize>, bytes: usize) {
        driver.potentially_unsafe()?;
        address.put(driver.allocate(bytes)?)
    }
    fn cuMemFree_v2(address: usize) { driver.free(0, address) }
    fn cuMemHostAlloc(address: Out<usize>, bytes: usize, _flags: u32) {
        driver.potentially_unsafe()?;
        address.put(driver.allocate(bytes)?)
    }
    fn cuMemsetD8Async(to: usize, byte: u8, bytes: usize, stream: Handle) { driver.fill(stream, to, byte, bytes) }
    fn cuMemcpyHtoDAsync_v2(to: usize, from: *const u8, bytes: usize, stream: Handle) {
        driver.upload(stream, to, std::slice::from_raw_parts(from, bytes).to_vec())
    }
    // A copy to pageable memory returns only once it is done.
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: Handle) {
        driver.copy(stream, to, from, bytes)?;
        driver.stream_work(stream)
    }
    fn cuModuleLoadData(module: Out<Handle>, ptx: *const c_char) { module.put(driver.load_module(text(ptx))?) }
    fn cuModuleUnload(module: Handle) {
        let context = driver.modules.remove(module).context;
        driver.healthy(context)
    }
    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        function.put(driver.function(module, &text(name))?)
    }
    fn cuLaunchKernel(
        function: Handle, _grid_x: u32, _grid_y: u32, _grid_z: u32, _block_x: u32, _block_y: u32, _block_z: u32,
        _shared_bytes: u32, stream: Handle, arguments: *const *const c_void, _extra: usize
    ) {
        super::launch(driver, function, stream, Arguments(arguments))
    }
}
