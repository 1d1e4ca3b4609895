//! Each function is timed on the queue among its arguments.

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use gpu_timed::gpu_timed;

use super::{BYTES, N, ROUNDS, Result};

type Matrix = Buffer<f32>;

struct Workload {
    matmul: Kernel,
    softmax: Kernel,
    a: Matrix,
    b: Matrix,
    c: Matrix,
}

pub fn find() -> Option<Device> {
    let first = |kind| get_all_devices(kind).ok()?.first().copied();
    first(CL_DEVICE_TYPE_GPU)
        .or_else(|| first(CL_DEVICE_TYPE_ALL))
        .map(Device::new)
}

pub fn run(device: &Device, a: &[f32], b: &[f32]) -> Result<Vec<f32>> {
    let context = Context::from_device(device)?;
    // Only a queue with profiling can be timed.
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    let program =
        Program::create_and_build_from_source(&context, include_str!("../kernels/kernels.cu"), "")?;
    // SAFETY: no host memory is lent to the buffer.
    let matrix =
        || unsafe { Matrix::create(&context, CL_MEM_READ_WRITE, N * N, std::ptr::null_mut()) };
    let mut workload = Workload {
        matmul: Kernel::create(&program, "matmul")?,
        softmax: Kernel::create(&program, "softmax")?,
        a: matrix()?,
        b: matrix()?,
        c: matrix()?,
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
    download(queue, &work.c)
}

#[gpu_timed(transfer, bytes = BYTES)]
fn upload(queue: &CommandQueue, from: &[f32], to: &mut Matrix) -> Result<()> {
    // SAFETY: the sizes match, and the copy is done when the call returns.
    unsafe { queue.enqueue_write_buffer(to, CL_BLOCKING, 0, from, &[]) }?;
    Ok(())
}

#[gpu_timed(flops = 2 * N * N * N)]
fn matmul(queue: &CommandQueue, work: &Workload) -> Result<()> {
    let mut launch = ExecuteKernel::new(&work.matmul);
    // SAFETY: these are the kernel's arguments, and each matrix is `N` by `N`.
    unsafe {
        launch
            .set_arg(&work.a)
            .set_arg(&work.b)
            .set_arg(&work.c)
            .set_arg(&(N as u32));
        launch.set_global_work_size(N * N).enqueue_nd_range(queue)?;
    }
    Ok(())
}

#[gpu_timed(items = N)]
fn softmax(queue: &CommandQueue, work: &Workload) -> Result<()> {
    let mut launch = ExecuteKernel::new(&work.softmax);
    // SAFETY: these are the kernel's arguments, and the matrix is `N` by `N`.
    unsafe {
        launch.set_arg(&work.c).set_arg(&(N as u32));
        launch.set_global_work_size(N).enqueue_nd_range(queue)?;
    }
    Ok(())
}

#[gpu_timed(transfer, bytes = BYTES)]
fn download(queue: &CommandQueue, from: &Matrix) -> Result<Vec<f32>> {
    let mut to = vec![0.0; N * N];
    // SAFETY: the sizes match, and the copy is done when the call returns.
    unsafe { queue.enqueue_read_buffer(from, CL_BLOCKING, 0, &mut to, &[]) }?;
    Ok(to)
}
