//! gpu-timed against a CUDA or HIP driver. Each scenario is a process of its own.

mod cuda;
mod gpu;
mod scenario;

fn main() {
    scenario::main(cuda::scenarios());
}
