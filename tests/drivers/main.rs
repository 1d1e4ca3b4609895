//! gpu-timed against a CUDA or HIP driver. Each scenario is a process of its own.

#[path = "../common/mod.rs"]
mod common;
mod cuda;
mod cupti;
mod examples;
mod expect;
mod gpu;
mod headers;
mod heap;
mod hip;
mod linking;
mod scenario;
mod timers;
mod toolchain;
mod trace;

fn main() {
    let topics = [
        cuda::scenarios(),
        cupti::scenarios(),
        examples::scenarios(),
        headers::scenarios(),
        hip::scenarios(),
        linking::scenarios(),
        timers::scenarios(),
        toolchain::scenarios(),
    ];
    scenario::main(topics.into_iter().flatten().collect());
}
