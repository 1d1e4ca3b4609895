//! All the devices of a runtime in one context, a kernel of adjustable length, and a way to hold a queue back.

use std::ptr;
use std::time::Duration;

use gpu_timed::{Error, ErrorKind};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::platform::{Platform, get_platforms};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_command_queue_properties};

const KERNEL: &str = "
    kernel void work(global const uint *from, global uint *to, uint rounds) {
        uint x = *from;
        while (rounds--) x = (x ^ x >> 7) * 69069;
        *to = x + 1;
    }";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Runtime {
    /// Set up as two devices.
    Pocl,
    /// The same, with the platforms that are installed beside it.
    PoclAmongOthers,
    IntelCpu,
    Rusticl,
    Oclgrind,
    /// Has two devices.
    FakeAmd,
    FakeIntelGpu,
    /// A runtime that nobody knows, whose clock stands still.
    FakeStopped,
    /// Apple's, whose clock counts in ticks.
    FakeApple,
}

pub struct Rig {
    pub runtime: Runtime,
    kernel: Kernel,
    _program: Program,
    context: Context,
}

impl Rig {
    pub fn new(runtime: Runtime) -> Self {
        let is_wanted = |platform: &Platform| {
            runtime != Runtime::PoclAmongOthers
                || platform.name().unwrap() == "Portable Computing Language"
        };
        let platform = get_platforms().into_iter().flatten().find(is_wanted);
        let platform = platform.unwrap_or_else(|| panic!("{runtime:?} is not installed"));
        let devices = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap();
        let context = Context::from_devices(&devices, &[], None, ptr::null_mut()).unwrap();
        let program = Program::create_and_build_from_source(&context, KERNEL, "").unwrap();
        let rig = Self {
            runtime,
            kernel: Kernel::create(&program, "work").unwrap(),
            _program: program,
            context,
        };
        // The first launch on a device loads the kernel, between its marks but outside its own time.
        for queue in rig.queues() {
            rig.work(&queue, 0).wait().unwrap();
        }
        rig
    }

    /// An in-order profiling queue on the first device, and one on the last.
    pub fn queues(&self) -> [CommandQueue; 2] {
        [0, self.context.devices().len() - 1]
            .map(|device| self.queue(device, CL_QUEUE_PROFILING_ENABLE))
    }

    pub fn queue(&self, device: usize, properties: cl_command_queue_properties) -> CommandQueue {
        // SAFETY: the device is one of the context's.
        unsafe { CommandQueue::create(&self.context, self.context.devices()[device], properties) }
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
                &self.context,
                CL_MEM_COPY_HOST_PTR,
                1,
                (&raw mut value).cast(),
            )
        }
        .unwrap()
    }

    /// Queues a kernel that runs for roughly `milliseconds`.
    pub fn work(&self, queue: &CommandQueue, milliseconds: u32) -> Event {
        // A round takes a CPU about 2 ns and never under 0.5 ns, and a simulator far longer.
        let rounds_per_millisecond = match self.runtime {
            Runtime::Oclgrind => 1_000,
            _ => 500_000,
        };
        let cell = self.cell(1);
        self.launch(queue, &cell, &cell, milliseconds * rounds_per_millisecond)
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

pub fn total_ns(commands: &[Event]) -> u64 {
    commands.iter().map(own_time).sum::<Duration>().as_nanos() as u64
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it was not refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}
