//! A producer and a consumer on two OpenCL devices, kept in order by `Op` while the host runs on.
//! The pipeline runs twice: with `after` the consumer sees the producer's data, and without it, it
//! is too early.
//!
//! With no two GPUs at hand, PoCL can make two devices of the CPU:
//!
//! ```sh
//! POCL_DEVICES="pthread pthread" cargo run --release --example two_devices
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::ptr;

use gpu_timed::Op;
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::CL_DEVICE_TYPE_ALL;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ITEMS: usize = 256;
const ROUNDS: u32 = 200_000;

const KERNELS: &str = "
    kernel void produce(global uint *data) {
        uint x = get_global_id(0) + 1;
        for (uint round = 0; round < ROUNDS; round++) x = (x ^ x >> 7) * 69069;
        data[get_global_id(0)] = x;
    }
    kernel void consume(global const uint *data, global uint *result) {
        result[get_global_id(0)] = data[get_global_id(0)] + 1;
    }";

fn expected(item: usize) -> u32 {
    let produced = (0..ROUNDS).fold(item as u32 + 1, |x, _| (x ^ x >> 7).wrapping_mul(69069));
    produced.wrapping_add(1)
}

struct Devices {
    context: Context,
    queues: [CommandQueue; 2],
    program: Program,
}

impl Devices {
    fn open() -> Result<Self> {
        let platforms = opencl3::platform::get_platforms().unwrap_or_default();
        let ids = platforms
            .iter()
            .filter_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).ok())
            .find(|ids| ids.len() >= 2)
            .ok_or("no OpenCL platform has two devices; with PoCL, set POCL_DEVICES=\"pthread pthread\"")?;
        let context = Context::from_devices(&ids[..2], &[], None, ptr::null_mut())?;
        // SAFETY: both devices belong to the context.
        let queue = |id| unsafe { CommandQueue::create(&context, id, CL_QUEUE_PROFILING_ENABLE) };
        let options = format!("-DROUNDS={ROUNDS}");
        Ok(Self {
            queues: [queue(ids[0])?, queue(ids[1])?],
            program: Program::create_and_build_from_source(&context, KERNELS, &options)?,
            context,
        })
    }

    fn zeros(&self) -> Result<Buffer<u32>> {
        let mut zeros = [0_u32; ITEMS];
        let source = zeros.as_mut_ptr().cast();
        // SAFETY: `zeros` holds `ITEMS` values, which are copied before the call returns.
        Ok(unsafe { Buffer::create(&self.context, CL_MEM_COPY_HOST_PTR, ITEMS, source) }?)
    }

    fn launch(&self, device: usize, name: &str, buffers: &[&Buffer<u32>]) -> Result<()> {
        let kernel = Kernel::create(&self.program, name)?;
        let mut launch = ExecuteKernel::new(&kernel);
        // SAFETY: every parameter of both kernels is a buffer of `ITEMS` values.
        unsafe {
            for buffer in buffers {
                launch.set_arg(*buffer);
            }
            launch
                .set_global_work_size(ITEMS)
                .set_local_work_size(ITEMS)
                .enqueue_nd_range(&self.queues[device])?;
        }
        Ok(())
    }

    /// Runs the pipeline and counts the results that are right.
    fn right_results(&self, produce: &Op, consume: &Op) -> Result<usize> {
        let (data, result) = (self.zeros()?, self.zeros()?);
        produce.run(|| self.launch(0, "produce", &[&data]))??;
        consume.run(|| self.launch(1, "consume", &[&data, &result]))??;

        let mut values = [0; ITEMS];
        // SAFETY: the read blocks, and `values` is as long as the buffer.
        unsafe { self.queues[1].enqueue_read_buffer(&result, CL_BLOCKING, 0, &mut values, &[]) }?;
        self.queues[0].finish()?;
        Ok((0..ITEMS)
            .filter(|&item| values[item] == expected(item))
            .count())
    }
}

fn run() -> Result<()> {
    let devices = Devices::open()?;
    let [first, second] = &devices.queues;
    let produce = Op::new("produce", [first]);
    let consume = Op::new("consume", [second]).after(&produce);
    let too_early = Op::new("consume too early", [second]);

    let right = devices.right_results(&produce, &consume)?;
    println!("{consume}: {right} of {ITEMS} results are right");
    if right < ITEMS {
        return Err("the consumer did not wait for the producer".into());
    }
    let right = devices.right_results(&produce, &too_early)?;
    println!("{too_early}: {right} of {ITEMS} results are right");
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("two_devices: {error}");
            ExitCode::FAILURE
        }
    }
}
