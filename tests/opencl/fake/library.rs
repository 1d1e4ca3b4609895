//! A fake OpenCL runtime, which the tests compile and load in place of `libOpenCL.so.1`.
//!
//! It has one kernel, that of the tests. `FAKE_OPENCL` chooses how it stamps commands. The use of a
//! released object ends the process, and an event keeps neither its queue nor its context.
//!
//! The callers of these functions pass the pointers that the OpenCL specification asks for, which
//! is what makes each `unsafe` block here sound.

#![allow(non_snake_case)]

mod model;

use std::time::Duration;

use model::{Command, Id, Kind, Object, Stamping, runtime};

const SUCCESS: i32 = 0;
const NO_DEVICE: i32 = -1;
const NO_PROFILING_INFO: i32 = -7;
const INVALID_VALUE: i32 = -30;
const PLATFORM: Id = 1 << 40;
const GPU: u64 = 1 << 2;
const HOST_MEMORY: u64 = 1 << 3 | 1 << 4;
const PROFILING: u64 = 1 << 1;

/// Where the answer to a query goes: its room, its place, and the place for its size.
struct Reply(usize, *mut u8, *mut usize);

impl Reply {
    fn bytes(self, value: &[u8]) -> i32 {
        let Self(room, to, size) = self;
        if !to.is_null() {
            if room < value.len() {
                return INVALID_VALUE;
            }
            unsafe { to.copy_from(value.as_ptr(), value.len()) };
        }
        put(size, value.len())
    }

    fn text(self, value: &str) -> i32 {
        self.bytes(format!("{value}\0").as_bytes())
    }

    fn int(self, value: u32) -> i32 {
        self.bytes(&value.to_ne_bytes())
    }

    fn long(self, value: u64) -> i32 {
        self.bytes(&value.to_ne_bytes())
    }
}

fn put<T>(to: *mut T, value: T) -> i32 {
    if !to.is_null() {
        unsafe { to.write(value) };
    }
    SUCCESS
}

fn list(count: u32, first: *const Id) -> Vec<Id> {
    Vec::from_iter((0..count as usize).map(|at| unsafe { *first.add(at) }))
}

fn create(object: Object, status: *mut i32) -> Id {
    put(status, SUCCESS);
    runtime().add(object)
}

fn enqueue(queue: Id, kind: Kind, after: Vec<Id>, event: *mut Id) -> i32 {
    let mut runtime = runtime();
    let id = runtime.enqueue(queue, kind, after);
    if event.is_null() {
        runtime.release(id);
    }
    put(event, id)
}

fn wait(event: Id) {
    while !runtime().submit_and_ask(event) {
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn finish(queue: Id) {
    let last = runtime().enqueue(queue, Kind::Marker, Vec::new());
    wait(last);
    runtime().release(last);
}

macro_rules! export {
    ($(fn $name:ident($($argument:tt: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> $result $body
    )*};
}

macro_rules! export_queries {
    ($(fn $name:ident($id:tt, $what:tt, $reply:ident) $body:block)*) => {$(
        export! {
            fn $name($id: Id, $what: u32, room: usize, to: *mut u8, size: *mut usize) -> i32 {
                let $reply = Reply(room, to, size);
                $body
            }
        }
    )*};
}

macro_rules! export_counting {
    ($method:ident: $($name:ident)*) => {$(
        export! {
            fn $name(id: Id) -> i32 {
                runtime().$method(id);
                SUCCESS
            }
        }
    )*};
}

export_counting!(retain: clRetainCommandQueue clRetainEvent);
export_counting!(release: clReleaseCommandQueue clReleaseContext clReleaseEvent clReleaseKernel
    clReleaseMemObject clReleaseProgram);

export_queries! {
    fn clGetPlatformInfo(_, what, reply) {
        match (what, runtime().stamping) {
            (0x0902, Stamping::Amd) => reply.text("AMD Accelerated Parallel Processing"),
            // Intel has used one name for its GPUs and its CPUs.
            (0x0902, Stamping::Intel) => reply.text("Intel(R) OpenCL"),
            (0x0902, Stamping::Ticks) => reply.text("Apple"),
            (0x0902, Stamping::Stopped) => reply.text("Stopped Clock"),
            _ => INVALID_VALUE,
        }
    }

    fn clGetDeviceInfo(device, what, reply) {
        assert!(runtime().devices().contains(&device));
        match what {
            0x1000 => reply.long(GPU),
            0x1003 => reply.int(3), // The most dimensions of a launch.
            0x102b if matches!(runtime().stamping, Stamping::Ticks) => reply.text("Apple M2"),
            0x102b => reply.text("Fake GPU"),
            0x102d => reply.text("1.0"), // The driver's version.
            0x102f => reply.text("OpenCL 2.0 fake"),
            0x1031 => reply.long(PLATFORM),
            0x1042 => reply.long(0), // The parent device.
            _ => INVALID_VALUE,
        }
    }

    fn clGetCommandQueueInfo(queue, what, reply) {
        let mut runtime = runtime();
        let queue = runtime.queue(queue);
        match what {
            0x1090 => reply.long(queue.context),
            0x1091 => reply.long(queue.device),
            0x1093 => reply.long(queue.properties),
            _ => INVALID_VALUE,
        }
    }

    fn clGetProgramInfo(_, _, reply) {
        reply.text("work")
    }

    fn clGetKernelInfo(_, _, reply) {
        reply.int(3) // The number of arguments.
    }

    fn clGetEventInfo(event, what, reply) {
        let mut runtime = runtime();
        let references = runtime.references(event);
        let command = runtime.command(event);
        match what {
            0x11d0 => reply.long(command.queue),
            0x11d1 => reply.int(command.kind.code()),
            0x11d2 => reply.int(references),
            0x11d3 => reply.int(command.status()),
            0x11d4 => reply.long(command.context),
            _ => INVALID_VALUE,
        }
    }

    fn clGetEventProfilingInfo(event, what, reply) {
        let mut runtime = runtime();
        let command = runtime.command(event);
        if command.properties & PROFILING == 0 || command.status() != 0 {
            return NO_PROFILING_INFO;
        }
        reply.long(command.stamps[what as usize - 0x1280])
    }
}

export! {
    fn fake_calls() -> u64 {
        let mut runtime = runtime();
        runtime.calls -= 1;
        runtime.calls
    }

    fn fake_live_objects() -> usize {
        runtime().live_objects()
    }

    fn clGetPlatformIDs(_: u32, platforms: *mut Id, count: *mut u32) -> i32 {
        put(platforms, PLATFORM);
        put(count, 1)
    }

    fn clGetDeviceIDs(_: Id, kinds: u64, room: u32, to: *mut Id, count: *mut u32) -> i32 {
        if kinds & GPU == 0 {
            return NO_DEVICE;
        }
        let devices = runtime().devices();
        for (at, &device) in devices.iter().take(room as usize).enumerate() {
            put(to.wrapping_add(at), device);
        }
        put(count, devices.len() as u32)
    }

    fn clCreateContext(_: Id, _: u32, _: Id, _: Id, _: Id, status: *mut i32) -> Id {
        create(Object::Plain, status)
    }

    fn clCreateCommandQueue(context: Id, device: Id, properties: u64, status: *mut i32) -> Id {
        create(Object::queue(context, device, properties), status)
    }

    fn clCreateProgramWithSource(_: Id, _: u32, _: Id, _: Id, status: *mut i32) -> Id {
        create(Object::Plain, status)
    }

    fn clBuildProgram() -> i32 {
        SUCCESS
    }

    fn clCreateKernel(_: Id, _: Id, status: *mut i32) -> Id {
        create(Object::Kernel([0; 3]), status)
    }

    fn clSetKernelArg(kernel: Id, index: u32, size: usize, value: *const u8) -> i32 {
        let mut bytes = [0; 8];
        unsafe { bytes.as_mut_ptr().copy_from(value, size) };
        runtime().arguments(kernel)[index as usize] = u64::from_le_bytes(bytes);
        SUCCESS
    }

    fn clCreateBuffer(_: Id, flags: u64, size: usize, value: *const u32, status: *mut i32) -> Id {
        // AMD's driver stalls the queue to fill such a buffer on the CPU.
        assert!(flags & HOST_MEMORY == 0, "a buffer in the host's memory");
        assert_eq!(size, size_of::<u32>());
        create(Object::Buffer(unsafe { value.as_ref() }.copied().unwrap_or(0)), status)
    }

    fn clCreateUserEvent(context: Id, status: *mut i32) -> Id {
        create(Object::Command(Command::user(context)), status)
    }

    fn clSetUserEventStatus(event: Id, _: i32) -> i32 {
        runtime().complete_user_event(event);
        SUCCESS
    }

    fn clEnqueueNDRangeKernel(
        queue: Id, kernel: Id, _: u32, _: Id, _: Id, _: Id, n: u32, after: *const Id, event: *mut Id
    ) -> i32 {
        let [from, to, rounds] = *runtime().arguments(kernel);
        enqueue(queue, Kind::Kernel { from, to, rounds }, list(n, after), event)
    }

    fn clEnqueueFillBuffer(
        queue: Id, buffer: Id, _: Id, _: usize, _: usize, _: usize, n: u32, after: *const Id,
        event: *mut Id
    ) -> i32 {
        runtime().references(buffer);
        enqueue(queue, Kind::Fill, list(n, after), event)
    }

    fn clEnqueueMarkerWithWaitList(queue: Id, n: u32, after: *const Id, event: *mut Id) -> i32 {
        enqueue(queue, Kind::Marker, list(n, after), event)
    }

    fn clEnqueueBarrierWithWaitList(queue: Id, n: u32, after: *const Id, event: *mut Id) -> i32 {
        enqueue(queue, Kind::Barrier, list(n, after), event)
    }

    fn clEnqueueReadBuffer(
        queue: Id, buffer: Id, _: u32, _: usize, _: usize, to: *mut u32, _: u32, _: Id,
        event: *mut Id
    ) -> i32 {
        finish(queue);
        put(to, *runtime().cell(buffer));
        enqueue(queue, Kind::Marker, Vec::new(), event)
    }

    fn clFlush(queue: Id) -> i32 {
        runtime().flush(queue);
        SUCCESS
    }

    fn clFinish(queue: Id) -> i32 {
        finish(queue);
        SUCCESS
    }

    fn clWaitForEvents(n: u32, events: *const Id) -> i32 {
        list(n, events).into_iter().for_each(wait);
        SUCCESS
    }
}
