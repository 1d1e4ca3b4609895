//! Two PoCL devices in one context, a kernel of adjustable length, and a way to hold a queue back.

use std::ptr;
use std::sync::{LazyLock, MutexGuard};
use std::time::Duration;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_command_queue_properties};

use crate::common;

const KERNEL: &str = "
    kernel void work(global const uint *from, global uint *to, uint rounds) {
        uint x = *from;
        while (rounds--) x = (x ^ x >> 7) * 69069;
        *to = x + 1;
    }";

/// About 2 ns each, and no CPU does one in under 0.5 ns.
const ROUNDS_PER_MILLISECOND: u32 = 500_000;

/// Built once, because compiling takes PoCL a second.
static PROGRAM: LazyLock<(Context, Program)> = LazyLock::new(|| {
    // SAFETY: every test takes the registry's lock before it does anything, so only this one runs.
    unsafe { std::env::set_var("POCL_DEVICES", "pthread pthread") };
    let platforms = opencl3::platform::get_platforms().expect("no OpenCL platform");
    let pocl = platforms
        .iter()
        .find(|platform| platform.name().unwrap() == "Portable Computing Language")
        .expect("PoCL is not installed");
    let devices = pocl.get_devices(CL_DEVICE_TYPE_ALL).unwrap();
    let context = Context::from_devices(&devices, &[], None, ptr::null_mut()).unwrap();
    let program = Program::create_and_build_from_source(&context, KERNEL, "");
    (context, program.unwrap())
});

pub struct Pocl {
    context: &'static Context,
    kernel: Kernel,
    _registry: MutexGuard<'static, ()>,
}

impl Pocl {
    pub fn new() -> Self {
        let registry = common::exclusive();
        let (context, program) = &*PROGRAM;
        let pocl = Self {
            context,
            kernel: Kernel::create(program, "work").unwrap(),
            _registry: registry,
        };
        // The first launch on a device loads the kernel, between its markers but outside its own time.
        for queue in pocl.queues() {
            pocl.work(&queue, 0).wait().unwrap();
        }
        pocl
    }

    /// An in-order profiling queue on each device.
    pub fn queues(&self) -> [CommandQueue; 2] {
        [0, 1].map(|device| self.queue(device, CL_QUEUE_PROFILING_ENABLE))
    }

    pub fn queue(&self, device: usize, properties: cl_command_queue_properties) -> CommandQueue {
        // SAFETY: the device is one of the context's.
        unsafe { CommandQueue::create(self.context, self.context.devices()[device], properties) }
            .unwrap()
    }

    /// A profiling queue on the first device, in a context of its own.
    pub fn foreign_queue(&self) -> CommandQueue {
        let context = Context::from_device(&Device::new(self.context.devices()[0])).unwrap();
        CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE).unwrap()
    }

    pub fn cell(&self, mut value: u32) -> Buffer<u32> {
        // SAFETY: the one value is copied before the call returns.
        unsafe {
            Buffer::create(
                self.context,
                CL_MEM_COPY_HOST_PTR,
                1,
                (&raw mut value).cast(),
            )
        }
        .unwrap()
    }

    /// Queues a kernel that runs for roughly `milliseconds`.
    pub fn work(&self, queue: &CommandQueue, milliseconds: u32) -> Event {
        let cell = self.cell(1);
        self.launch(queue, &cell, &cell, milliseconds * ROUNDS_PER_MILLISECOND)
    }

    /// Queues `to = from + 1`.
    pub fn increment(&self, queue: &CommandQueue, from: &Buffer<u32>, to: &Buffer<u32>) {
        self.launch(queue, from, to, 0);
    }

    fn launch(
        &self,
        queue: &CommandQueue,
        from: &Buffer<u32>,
        to: &Buffer<u32>,
        rounds: u32,
    ) -> Event {
        let mut launch = ExecuteKernel::new(&self.kernel);
        // SAFETY: these are the kernel's three parameters.
        unsafe {
            launch.set_arg(from).set_arg(to).set_arg(&rounds);
            launch
                .set_global_work_size(1)
                .enqueue_nd_range(queue)
                .unwrap()
        }
    }

    /// Holds back all that is queued on `queue` from now on, until the gate drops.
    pub fn gate(&self, queue: &CommandQueue) -> Gate {
        let (gate, marker) = self.gated_marker(queue);
        // SAFETY: the marker is alive, and of the same queue.
        unsafe { queue.enqueue_barrier_with_wait_list(&[marker.get()]) }.unwrap();
        gate
    }

    /// A command that cannot finish until the gate drops.
    pub fn gated_marker(&self, queue: &CommandQueue) -> (Gate, Event) {
        let gate = Gate(Event::new(create_user_event(self.context.get()).unwrap()));
        // SAFETY: the event is alive, and of the queue's context.
        let marker = unsafe { queue.enqueue_marker_with_wait_list(&[gate.0.get()]) };
        (gate, marker.unwrap())
    }
}

pub struct Gate(Event);

impl Drop for Gate {
    fn drop(&mut self) {
        set_user_event_status(self.0.get(), CL_COMPLETE).unwrap();
    }
}

pub fn read(queue: &CommandQueue, cell: &Buffer<u32>) -> u32 {
    let mut value = [0];
    // SAFETY: the read blocks, and a cell holds one value.
    unsafe { queue.enqueue_read_buffer(cell, CL_BLOCKING, 0, &mut value, &[]) }.unwrap();
    value[0]
}

/// A command's run time as the implementation itself measured it.
pub fn own_time(command: &Event) -> Duration {
    command.wait().unwrap();
    let start = command.profiling_command_start().unwrap();
    Duration::from_nanos(command.profiling_command_end().unwrap() - start)
}
