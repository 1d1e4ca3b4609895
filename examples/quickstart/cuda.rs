//! Each function is timed on the stream among its arguments.

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, sys,
};
use gpu_timed::gpu_timed;

use super::{N, ROUNDS, Result};

const BYTES: usize = N * N * size_of::<f32>();

type Matrix = CudaSlice<f32>;

pub fn find() -> Option<Arc<CudaContext>> {
    // SAFETY: this only tries to load the driver. Without one, cudarc's other calls panic.
    unsafe { sys::is_culib_present() }.then(|| CudaContext::new(0).ok())?
}

pub fn run(gpu: &Arc<CudaContext>, a: &[f32], b: &[f32]) -> Result<Vec<f32>> {
    let module = gpu.load_module(include_str!("../kernels/kernels.ptx").into())?;
    let kernels = [
        module.load_function("matmul")?,
        module.load_function("softmax")?,
    ];
    let stream = gpu.default_stream();
    let mut result = Vec::new();
    for _ in 0..ROUNDS {
        result = round(&stream, &kernels, a, b)?;
    }
    Ok(result)
}

#[gpu_timed]
fn round(
    stream: &Arc<CudaStream>,
    kernels: &[CudaFunction; 2],
    a: &[f32],
    b: &[f32],
) -> Result<Vec<f32>> {
    let (a, b) = (upload(stream, a)?, upload(stream, b)?);
    let mut c = stream.alloc_zeros(N * N)?;
    matmul(stream, &kernels[0], &a, &b, &mut c)?;
    softmax(stream, &kernels[1], &mut c)?;
    download(stream, &c)
}

#[gpu_timed(transfer, bytes = BYTES)]
fn upload(stream: &Arc<CudaStream>, matrix: &[f32]) -> Result<Matrix> {
    Ok(stream.clone_htod(matrix)?)
}

#[gpu_timed(flops = 2 * N * N * N)]
fn matmul(
    stream: &Arc<CudaStream>,
    kernel: &CudaFunction,
    a: &Matrix,
    b: &Matrix,
    c: &mut Matrix,
) -> Result<()> {
    let (n, mut launch) = (N as u32, stream.launch_builder(kernel));
    launch.arg(a).arg(b).arg(c).arg(&n);
    // SAFETY: these are the kernel's arguments, and each matrix is `n` by `n`.
    unsafe { launch.launch(LaunchConfig::for_num_elems(n * n)) }?;
    Ok(())
}

#[gpu_timed(items = N)]
fn softmax(stream: &Arc<CudaStream>, kernel: &CudaFunction, x: &mut Matrix) -> Result<()> {
    let (n, mut launch) = (N as u32, stream.launch_builder(kernel));
    launch.arg(x).arg(&n);
    // SAFETY: these are the kernel's arguments, and the matrix is `n` by `n`.
    unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }?;
    Ok(())
}

#[gpu_timed(transfer, bytes = BYTES)]
fn download(stream: &Arc<CudaStream>, matrix: &Matrix) -> Result<Vec<f32>> {
    Ok(stream.clone_dtoh(matrix)?)
}
