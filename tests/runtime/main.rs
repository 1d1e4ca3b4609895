//! The runtime on mock streams, whose figures are exact, and on the host's clock.

mod caps;
#[path = "../common/mod.rs"]
mod common;
mod events;
mod exit;
mod finish;
mod guards;
mod layer;
mod model;
mod ops;
mod processes;
mod program;
mod recordings;
mod sampling;
mod self_time;
mod self_time_model;
mod settings;
mod statistics;
mod threads;

use gpu_timed::{gpu_timed, mock};

fn stream() -> mock::Stream {
    mock::Clock::new().stream(0)
}

#[gpu_timed]
fn work(stream: &mock::Stream, micros: u64) {
    stream.launch(common::micros(micros));
}
