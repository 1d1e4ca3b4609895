//! candle with its `cuda` feature, which this package turns on and gpu-timed does not.

#[path = "../../../../tests/common/mod.rs"]
mod common;

use candle_core::cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use candle_core::{DType, Device, Tensor};
use gpu_timed::report::{Backend, StreamSource};
use gpu_timed::{Report, gpu_timed};

use common::{exclusive, row, time};

const KERNELS: &str = include_str!("../../../../gpu-timed/src/backend/workload/kernels.ptx");

/// Far longer than the launch, which is all that the host clock or another stream would see.
const WORK_NS: u64 = 200_000_000;

/// candle opens cuBLAS and cuRAND with each device. These tests use neither.
macro_rules! succeed {
    ($($function:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(handle: *mut usize) -> i32 {
            if stringify!($function).contains("Create") {
                // SAFETY: both libraries' `Create` functions first take a place for the handle.
                unsafe { handle.write(1) };
            }
            0
        }
    )*};
}

succeed!(cublasCreate_v2 cublasSetStream_v2 cublasDestroy_v2);
succeed!(curandCreateGenerator curandSetStream curandSetPseudoRandomGeneratorSeed curandDestroyGenerator);

/// The linker asks for these, and neither the stand-in nor these tests have a use for them.
macro_rules! never_called {
    ($($function:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function() {
            unreachable!(stringify!($function));
        }
    )*};
}

never_called!(cuMemcpyDtoDAsync_v2 cuMemcpyPeerAsync cuModuleLoad);

/// Launches a kernel of a known length as a custom operation does, on the stream that candle picks.
fn launch(device: &Device) {
    let cuda = device.as_cuda_device().unwrap();
    let spin = cuda.get_or_load_custom_func("spin", "tests", KERNELS);
    let (spin, no_stamps) = (spin.unwrap(), 0u64);
    let mut launch = spin.builder();
    launch.arg(&WORK_NS).arg(&no_stamps);
    // SAFETY: these are the kernel's two arguments, and it touches no memory.
    unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }.unwrap();
}

struct Layer;

impl Layer {
    #[gpu_timed]
    fn forward(&self, x: &Tensor) {
        launch(x.device());
    }
}

fn zeros(device: &Device) -> Tensor {
    Tensor::zeros(4, DType::F32, device).unwrap()
}

#[track_caller]
fn assert_timed_on_cuda(report: &Report, path: &str) {
    let row = row(report, path);
    assert_eq!((row.backend, row.timed), (Backend::Cuda, 1));
    assert_eq!(row.stream_source, StreamSource::Argument);
    let total_ns = time(report, path).total_ns;
    assert!(total_ns >= WORK_NS, "{total_ns}");
}

#[test]
fn a_bare_annotation_times_the_tensors_stream() {
    let _registry = exclusive();
    for device in [Device::new_cuda(0), Device::new_cuda_with_stream(1)] {
        gpu_timed::reset();
        Layer.forward(&zeros(&device.unwrap()));
        assert_timed_on_cuda(&gpu_timed::report(), "Layer::forward");
    }
}

#[test]
fn a_cuda_tensor_or_device_wins_over_a_cpu_tensor_before_it() {
    #[gpu_timed]
    fn gather(indices: &Tensor, table: Option<&Tensor>) {
        assert!(indices.device().is_cpu());
        launch(table.unwrap().device());
    }

    #[gpu_timed]
    fn upload(x: &Tensor, device: &Device) -> Tensor {
        launch(device);
        x.to_device(device).unwrap()
    }

    let _registry = exclusive();
    let device = Device::new_cuda_with_stream(0).unwrap();
    gather(&zeros(&Device::Cpu), Some(&zeros(&device)));
    upload(&zeros(&Device::Cpu), &device);

    let report = gpu_timed::report();
    assert_timed_on_cuda(&report, "gather");
    assert_timed_on_cuda(&report, "upload");
}

#[test]
fn a_cpu_tensor_is_on_the_host_clock_although_a_context_is_current() {
    #[gpu_timed]
    fn square(x: &Tensor) -> Tensor {
        x.sqr().unwrap()
    }

    let _registry = exclusive();
    let _on_gpu = zeros(&Device::new_cuda(0).unwrap());
    square(&zeros(&Device::Cpu));
    assert_eq!(row(&gpu_timed::report(), "square").backend, Backend::Host);
}
