// Times the functions inside a CUDA graph, once per replay. Needs an NVIDIA GPU.
//
//     cargo run --release --example graph

use std::{error::Error, sync::Arc};

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::*;
use gpu_timed::{cuda::GraphTimers, gpu_timed};

const N: u32 = 128;

struct Model {
    stream: Arc<CudaStream>,
    kernels: [CudaFunction; 2],
    weights: CudaSlice<f32>,
    state: CudaSlice<f32>,
}

#[gpu_timed]
impl Model {
    #[gpu_timed(stream = self.stream)]
    fn step(&mut self) -> Result<(), DriverError> {
        self.project()?;
        self.normalise()
    }

    fn project(&mut self) -> Result<(), DriverError> {
        let mut launch = self.stream.launch_builder(&self.kernels[0]);
        launch
            .arg(&self.weights)
            .arg(&self.weights)
            .arg(&mut self.state)
            .arg(&N);
        // SAFETY: these are the arguments of `matmul`, and each matrix is `N` by `N`.
        unsafe { launch.launch(LaunchConfig::for_num_elems(N * N)) }.map(drop)
    }

    fn normalise(&mut self) -> Result<(), DriverError> {
        let mut launch = self.stream.launch_builder(&self.kernels[1]);
        launch.arg(&mut self.state).arg(&N);
        // SAFETY: these are the arguments of `softmax`, and the matrix is `N` by `N`.
        unsafe { launch.launch(LaunchConfig::for_num_elems(N)) }.map(drop)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = CudaContext::new(0)?;
    // SAFETY: one stream does all the work. A capture cannot wait for cudarc's per-buffer events.
    unsafe { gpu.disable_event_tracking() };
    let module = gpu.load_module(include_str!("kernels/kernels.ptx").into())?;
    let stream = gpu.new_stream()?;
    let mut model = Model {
        stream: stream.clone(),
        kernels: [
            module.load_function("matmul")?,
            module.load_function("softmax")?,
        ],
        weights: stream.clone_htod(&vec![0.125; (N * N) as usize])?,
        state: stream.alloc_zeros((N * N) as usize)?,
    };

    let timers = GraphTimers::new();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    timers.capture(|| model.step())?;
    let graph = stream
        .end_capture(CUgraphInstantiate_flags(0))?
        .ok_or("nothing was captured")?;

    for _ in 0..20 {
        timers.replay(&stream, || graph.launch())?;
        // Reading each result, as a decoder does, also ends a replay before the next overwrites it.
        let state = stream.clone_dtoh(&model.state)?;
        assert!(
            state
                .iter()
                .all(|share| (share * N as f32 - 1.0).abs() < 1e-4)
        );
    }
    Ok(()) // The table appears at exit.
}
