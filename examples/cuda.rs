// One attribute on a function that launches a CUDA kernel. Needs an NVIDIA GPU.
//
//     cargo run --release --example cuda

use std::{error::Error, sync::Arc};

use cudarc::driver::*;
use gpu_timed::gpu_timed;

#[gpu_timed(bytes = 3 * x.num_bytes())]
fn saxpy(
    stream: &Arc<CudaStream>,
    kernel: &CudaFunction,
    x: &CudaSlice<f32>,
    y: &mut CudaSlice<f32>,
) -> Result<(), DriverError> {
    let (n, mut launch) = (x.len() as u32, stream.launch_builder(kernel));
    launch.arg(&2.0f32).arg(x).arg(y).arg(&n);
    // SAFETY: these are the kernel's arguments, and `y` is as long as `x`.
    unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }?;
    Ok(()) // Nothing waits for the kernel.
}

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = CudaContext::new(0)?;
    let module = gpu.load_module(include_str!("kernels/kernels.ptx").into())?;
    let (kernel, stream) = (module.load_function("saxpy")?, gpu.default_stream());
    let x = stream.clone_htod(&vec![1.0; 1 << 22])?;
    let mut y = stream.alloc_zeros(x.len())?;
    for _ in 0..20 {
        saxpy(&stream, &kernel, &x, &mut y)?;
    }
    assert!(stream.clone_dtoh(&y)?.iter().all(|&y| y == 40.0));
    Ok(()) // The table appears at exit.
}
