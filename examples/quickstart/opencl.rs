//! Each function is timed on the queue among its arguments.

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use gpu_timed::gpu_timed;

use super::{ROUNDS, Result};

type Matrix = Buffer<f32>;

struct Workload {
    matmul: Kernel,
    softmax: Kernel,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    /// The matrices are `n` by `n`.
    n: usize,
}

pub fn find() -> Option<Device> {
    let first = |kind| get_all_devices(kind).ok()?.first().copied();
    first(CL_DEVICE_TYPE_GPU)
        .or_else(|| first(CL_DEVICE_TYPE_ALL))
        .map(Device::new)
}

pub fn run(device: &Device, n: usize, a: &[f32], b: &[f32]) -> Result<Vec<f32>> {
    let context = Context::from_device(device)?;
    // Only a queue with profiling can be timed.
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    let program =
        Program::create_and_build_from_source(&context, include_str!("../kernels/kernels.cu"), "")?;
    // SAFETY: no host memory is lent to the buffer.
    let matrix =
        || unsafe { Matrix::create(&context, CL_MEM_READ_WRITE, n * n, std::ptr::null_mut()) };
    let mut workload = Workload {
        matmul: Kernel::create(&program, "matmul")?,
        softmax: Kernel::create(&program, "softmax")?,
        a: matrix()?,
        b: matrix()?,
        c: matrix()?,
        n,
    };
    let mut result = Vec::new();
    for _ in 0..ROUNDS {
        result = round(&queue, &mut workload, a, b)?;
    }
    Ok(result)
}

#[gpu_timed]
fn round(queue: &CommandQueue, work: &mut Workload, a: &[f32], b: &[f32]) -> Result<Vec<f32>> {
    upload(queue, a, &mut work.a)?;
    upload(queue, b, &mut work.b)?;
    matmul(queue, work)?;
    softmax(queue, work)?;
    download(queue, &work.c, work.n * work.n)
}

#[gpu_timed(transfer, bytes = size_of_val(from))]
fn upload(queue: &CommandQueue, from: &[f32], to: &mut Matrix) -> Result<()> {
    // SAFETY: the sizes match, and the copy is done when the call returns.
    unsafe { queue.enqueue_write_buffer(to, CL_BLOCKING, 0, from, &[]) }?;
    Ok(())
}

#[gpu_timed(flops = 2 * work.n.pow(3))]
fn matmul(queue: &CommandQueue, work: &Workload) -> Result<()> {
    let mut launch = ExecuteKernel::new(&work.matmul);
    // SAFETY: these are the kernel's arguments, and each matrix is `n` by `n`.
    unsafe {
        launch
            .set_arg(&work.a)
            .set_arg(&work.b)
            .set_arg(&work.c)
            .set_arg(&(work.n as u32));
        launch
            .set_global_work_size(work.n * work.n)
            .enqueue_nd_range(queue)?;
    }
    Ok(())
}

#[gpu_timed(items = work.n)]
fn softmax(queue: &CommandQueue, work: &Workload) -> Result<()> {
    let mut launch = ExecuteKernel::new(&work.softmax);
    // SAFETY: these are the kernel's arguments, and the matrix is `n` by `n`.
    unsafe {
        launch.set_arg(&work.c).set_arg(&(work.n as u32));
        launch
            .set_global_work_size(work.n)
            .enqueue_nd_range(queue)?;
    }
    Ok(())
}

#[gpu_timed(transfer, bytes = count * size_of::<f32>())]
fn download(queue: &CommandQueue, from: &Matrix, count: usize) -> Result<Vec<f32>> {
    let mut to = vec![0.0; count];
    // SAFETY: the sizes match, and the copy is done when the call returns.
    unsafe { queue.enqueue_read_buffer(from, CL_BLOCKING, 0, &mut to, &[]) }?;
    Ok(to)
}
