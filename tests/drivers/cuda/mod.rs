//! The CUDA scenarios, a module per topic.

mod accuracy;
mod bad_drivers;
mod borrowed;
mod captures;
mod contexts;
mod cost;
mod endings;
mod events;
mod failures;
mod graph_timers;
mod green;
mod host_bound;
mod limits;
mod ops;
mod other_streams;
mod processes;
mod rules;
mod streams;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use gpu_timed::{Stream, gpu_timed};

use crate::gpu::Gpu;
use crate::scenario::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let topics = [
        accuracy::scenarios(),
        bad_drivers::scenarios(),
        borrowed::scenarios(),
        captures::scenarios(),
        contexts::scenarios(),
        cost::scenarios(),
        endings::scenarios(),
        events::scenarios(),
        failures::scenarios(),
        graph_timers::scenarios(),
        green::scenarios(),
        host_bound::scenarios(),
        limits::scenarios(),
        ops::scenarios(),
        other_streams::scenarios(),
        processes::scenarios(),
        rules::scenarios(),
        streams::scenarios(),
        timeline::scenarios(),
    ];
    topics.into_iter().flatten().collect()
}

/// A timed call that launches one kernel.
#[gpu_timed]
fn work(gpu: &Gpu, stream: &Arc<CudaStream>, length: Duration) {
    gpu.work(stream, length);
}

/// A timed call that makes no driver call of its own.
#[gpu_timed]
fn empty(stream: &impl gpu_timed::AsStream) {
    std::hint::black_box(stream);
}

/// The stream as another binding would hand it over. Its context must be current.
fn raw(stream: &CudaStream) -> Stream {
    // SAFETY: each caller keeps the stream until its last timed call has returned.
    unsafe { Stream::from_cuda(stream.cu_stream().cast()) }
}
