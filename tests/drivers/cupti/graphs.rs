//! A graph's kernels go to the functions that captured them, under the call that launches it.

use cudarc::driver::CudaStream;
use gpu_timed::cuda::GraphTimers;
use gpu_timed::{Config, gpu_timed, scope};
use stand_in::Install;

use super::{launched, with_kernels};
use crate::expect::*;
use crate::gpu::{Gpu, begin_capture, capture, end_capture, ms};
use crate::scenario::{Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        anywhere(overlapping_replays_need_no_timers_and_outlast_a_reset).also_under_valgrind(),
        anywhere(with_timers_the_kernels_are_in_the_replays_rows),
        anywhere(what_the_capturing_function_launches_itself_stays_with_it),
        anywhere(a_snapshot_spares_a_capture),
    ];
    let mut all = Vec::from_iter(all.map(with_kernels));
    all.push(
        stand_in(a_graph_from_before_goes_to_the_call_that_launches_it)
            .driver(Install::cuda().with_cupti()),
    );
    all
}

#[gpu_timed]
fn forward(gpu: &Gpu, stream: &std::sync::Arc<CudaStream>) {
    gpu.work(stream, ms(1));
    for layer in 0..2 {
        let _layer = scope!("layer", label = layer);
        gpu.work(stream, ms(2 + layer));
    }
}

fn overlapping_replays_need_no_timers_and_outlast_a_reset() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let graph = {
        let _setup = scope!("setup", host);
        capture(&stream, || forward(&gpu, &stream))
    };
    let before = report();
    assert!(
        before.rows.iter().all(|row| row.kernels.is_empty())
            && !has_note(&before, "kernels_missing")
    );
    gpu_timed::reset();
    for _ in 0..10 {
        let _decode = scope!("decode", stream = stream);
        graph.launch().unwrap();
    }
    graph.launch().unwrap();
    drop(graph);
    let report = report();
    launched(&report, "decode", 0, ms(60));
    launched(&report, "decode/forward", 10, ms(60));
    launched(&report, "decode/forward/layer [1]", 10, ms(30));
    launched(&report, "forward/layer [0]", 1, ms(2));
}

fn with_timers_the_kernels_are_in_the_replays_rows() {
    let (gpu, timers) = (Gpu::new(0), GraphTimers::new());
    let stream = gpu.stream();
    let graph = capture(&stream, || timers.capture(|| forward(&gpu, &stream)));
    for _ in 0..10 {
        let _decode = scope!("decode", stream = stream);
        timers.launch(&stream, &graph).unwrap();
    }
    let report = report();
    counts(&report, "decode/forward/layer [1]", 10, &[]);
    launched(&report, "decode/forward/layer [1]", 10, ms(30));
}

fn what_the_capturing_function_launches_itself_stays_with_it() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let _main = scope!("main", host);
    let graph = {
        let _build = scope!("build", host);
        capture(&stream, || gpu.work(&stream, ms(4)))
    };
    let plain = capture(&stream, || gpu.work(&stream, ms(1)));
    (0..3).for_each(|_| graph.launch().and_then(|()| plain.launch()).unwrap());
    let report = report();
    launched(&report, "main/build", 3, ms(12));
    launched(&report, "main", 3, ms(15));
}

fn a_graph_from_before_goes_to_the_call_that_launches_it() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let graph = capture(&stream, || forward(&gpu, &stream));
    Config::new().kernels(true).apply();
    {
        let _decode = scope!("decode", stream = stream);
        graph.launch().unwrap();
    }
    launched(&report(), "decode", 3, ms(6));
}

fn a_snapshot_spares_a_capture() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    forward(&gpu, &stream);
    begin_capture(&stream);
    forward(&gpu, &stream);
    snapshot();
    end_capture(&stream).unwrap();
}
