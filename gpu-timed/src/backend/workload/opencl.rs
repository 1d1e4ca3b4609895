//! OpenCL's work is one work-item that computes a long chain, timed by its own command's event.

use std::collections::VecDeque;
use std::time::Duration;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY};
use opencl3::program::Program;

use super::{Family, PAIRS, Workload};
use crate::backend::Stream;
use crate::base::{Error, ErrorKind};
use crate::report::Backend;

pub(super) const FAMILY: Family = Family {
    backend: Backend::OpenCl,
    devices: || {
        let name = |device: Device| device.name().map_err(cannot("read a device's name"));
        devices()?.into_iter().map(name).collect()
    },
    open,
};

/// Each step needs the one before, so no compiler can shorten the chain.
const SOURCE: &str = "
    #define STEP x = (x ^ (x >> 7)) * 2654435761u + i;
    #define STEPS STEP STEP STEP STEP STEP STEP STEP STEP
    kernel void chain(global uint *result, uint rounds) {
        uint x = rounds;
        for (uint i = 0; i < rounds; i++) { STEPS STEPS STEPS STEPS }
        *result = x;
    }";

/// Mesa's software driver ends any loop after 65,535 rounds, so longer work is several kernels.
const MOST_ROUNDS: u64 = 60_000;

fn cannot(action: &str) -> impl Fn(ClError) -> Error {
    move |cause| Error::new(ErrorKind::Driver, format!("cannot {action}: {cause}"))
}

/// In the order in which a report numbers them.
fn devices() -> Result<Vec<Device>, Error> {
    let all = get_all_devices(CL_DEVICE_TYPE_ALL).map_err(cannot("find an OpenCL platform"))?;
    Ok(all.into_iter().map(Device::new).collect())
}

fn open(ordinal: u32) -> Result<Box<dyn Workload>, Error> {
    let gone = || Error::new(ErrorKind::Driver, "the device is no longer listed");
    let device = *devices()?.get(ordinal as usize).ok_or_else(gone)?;
    let context = Context::from_device(&device).map_err(cannot("create a context"))?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)
        .map_err(cannot("create a queue with profiling"))?;
    let program = Program::create_and_build_from_source(&context, SOURCE, "").map_err(|log| {
        Error::new(
            ErrorKind::Driver,
            format!("cannot compile the kernel: {log}"),
        )
    })?;
    // SAFETY: no host memory is lent to the buffer.
    let result = unsafe { Buffer::create(&context, CL_MEM_WRITE_ONLY, 1, std::ptr::null_mut()) };
    Ok(Box::new(Chain {
        pairs: VecDeque::new(),
        launches: Vec::new(),
        kernel: Kernel::create(&program, "chain").map_err(cannot("find the kernel"))?,
        result: result.map_err(cannot("create a buffer"))?,
        queue,
        _context: context,
    }))
}

struct Chain {
    pairs: VecDeque<[Event; 2]>,
    /// The kernels of each launch since the last wait.
    launches: Vec<Vec<Event>>,
    kernel: Kernel,
    result: Buffer<u32>,
    queue: CommandQueue,
    _context: Context,
}

impl Workload for Chain {
    fn stream(&self) -> Stream {
        // SAFETY: the queue is alive.
        unsafe { Stream::from_opencl(self.queue.get()) }
    }

    /// A runtime for CPUs hands each command to another thread.
    fn latency(&self) -> Duration {
        Duration::from_micros(250)
    }

    fn launch(&mut self, mut amount: u64) -> Result<(), Error> {
        let mut kernels = Vec::new();
        while amount > 0 {
            let rounds = amount.min(MOST_ROUNDS);
            let mut launch = ExecuteKernel::new(&self.kernel);
            // SAFETY: these are the kernel's arguments, and it writes one element.
            let kernel = unsafe {
                launch.set_arg(&self.result).set_arg(&(rounds as u32));
                launch.set_global_work_size(1).enqueue_nd_range(&self.queue)
            };
            kernels.push(kernel.map_err(cannot("launch the kernel"))?);
            amount -= rounds;
        }
        self.launches.push(kernels);
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<u64>, Error> {
        self.queue.finish().map_err(cannot("wait for the queue"))?;
        let length = |kernels: Vec<Event>| {
            let (Some(first), Some(last)) = (kernels.first(), kernels.last()) else {
                return Ok(0);
            };
            let start = first.profiling_command_start()?;
            Ok(last.profiling_command_end()?.saturating_sub(start))
        };
        // Where commands have no times, the host's clock is the only truth.
        let lengths: Result<_, ClError> = self.launches.drain(..).map(length).collect();
        Ok(lengths.unwrap_or_default())
    }

    fn pair_by_hand(&mut self) -> Result<(), Error> {
        if self.pairs.len() == PAIRS {
            for marker in self.pairs.pop_front().into_iter().flatten() {
                // Only the cost matters, and some drivers give a marker no time.
                let _ = marker.profiling_command_end();
            }
        }
        // SAFETY: the wait list is empty.
        let marker = || unsafe { self.queue.enqueue_marker_with_wait_list(&[]) };
        let marker = || marker().map_err(cannot("queue a marker"));
        self.pairs.push_back([marker()?, marker()?]);
        Ok(())
    }
}
