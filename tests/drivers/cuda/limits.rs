//! Memory and events stay bounded, and no call is lost from the counts.

use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cudarc::driver::CudaStream;
use gpu_timed::report::Reason::{Backlog, Pending};
use gpu_timed::report::Row;
use gpu_timed::{Op, scope};
use stand_in::{Control, Count};

use super::{empty, work};
use crate::expect::*;
use crate::gpu::Gpu;
use crate::heap;
use crate::scenario::{Scenario, soaking, stand_in};

const IN_FLIGHT: u64 = 8192;
const MIB: usize = 1 << 20;

pub fn scenarios() -> Vec<Scenario> {
    let threads = |case, stream: fn(&Gpu) -> Arc<CudaStream>| {
        stand_in(move || ten_thousand_threads_each_have_a_stream(stream))
            .named("cuda::limits::ten_thousand_threads_each_have_a_stream")
            .case(case)
    };
    vec![
        stand_in(a_reset_frees_its_rows_while_their_calls_are_still_in_flight),
        stand_in(a_stalled_stream_is_sampled_ever_more_thinly_and_others_go_on),
        stand_in(a_finished_call_has_its_time_while_later_ones_are_stuck),
        threads("own", Gpu::stream),
        threads("per_thread", |gpu| gpu.context.per_thread_stream()),
        stand_in(more_live_streams_than_the_cap_are_all_counted),
        stand_in(memory_and_events_stay_flat_over_many_calls),
        stand_in(recursion_ten_thousand_deep_takes_one_pair_of_events),
        stand_in(calls_nested_past_the_cap_are_all_timed),
        stand_in(a_million_labels_share_a_bounded_number_of_rows),
    ]
}

fn a_stalled_stream_is_sampled_ever_more_thinly_and_others_go_on() {
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let (stalled, healthy) = (gpu.stream(), gpu.stream());
    let hold = gpu.hold(&stalled);
    let calls = || {
        for _ in 0..10_000 {
            empty(&stalled);
            work(&gpu, &healthy, Duration::ZERO);
        }
    };
    (0..4).for_each(|_| calls());
    let growth = heap::growth(calls);
    assert!(growth < MIB / 2, "{growth} bytes");
    let events = driver.count(Count::Events);
    assert!(events < 5 * IN_FLIGHT, "{events} events");

    healthy.synchronize().unwrap();
    let meanwhile = snapshot();
    counts(&meanwhile, "work", 50_000, &[]);
    let pending = row(&meanwhile, "empty").untimed[&Pending];
    assert!(pending > IN_FLIGHT, "{pending}");
    counts(
        &meanwhile,
        "empty",
        0,
        &[(Pending, pending), (Backlog, 50_000 - pending)],
    );
    assert!(has_note(&meanwhile, "backlog"));

    // The stream is timed again once it moves, with no report to prompt that.
    drop(hold);
    stalled.synchronize().unwrap();
    (0..1000).for_each(|_| drop(scope!("resumed", stream = stalled)));
    let report = report();
    assert!(row(&report, "resumed").timed >= 850);
    assert!(time(&report, "empty").estimated);
}

fn a_finished_call_has_its_time_while_later_ones_are_stuck() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    empty(&stream);
    gpu_timed::flush();
    let first = gpu.hold(&stream);
    let handle = scope!("request", stream = stream).finish();
    let finished = stream.record_event(None).unwrap();
    let _second = gpu.hold(&stream);
    (0..100).for_each(|_| empty(&stream));
    assert_eq!(handle.try_elapsed().unwrap(), None);
    drop(first);
    finished.synchronize().unwrap();
    assert!(handle.try_elapsed().unwrap().is_some());
}

fn ten_thousand_threads_each_have_a_stream(stream: fn(&Gpu) -> Arc<CudaStream>) {
    let (driver, gpu) = (Control::cuda(), Gpu::new(0));
    let five_thousand = || {
        for _ in 0..5000 {
            thread::scope(|threads| {
                threads
                    .spawn(|| work(&gpu, &stream(&gpu), Duration::ZERO))
                    .join()
                    .unwrap()
            });
        }
    };
    five_thousand();
    let growth = heap::growth(five_thousand);
    assert!(growth < MIB, "{growth} bytes");
    let held = [Count::Events, Count::Streams].map(|count| driver.count(count));
    assert!(
        held.iter().all(|&count| count < 1000),
        "{held:?} events and streams"
    );
    counts(&report(), "work", 10_000, &[]);
    assert_eq!(driver.count(Count::Streams), 0);
}

fn more_live_streams_than_the_cap_are_all_counted() {
    let gpu = Gpu::new(0);
    let streams: Vec<_> = (0..17_000).map(|_| gpu.stream()).collect();
    let hold = gpu.hold(&streams[0]);
    let gate = streams[0].record_event(None).unwrap();
    for stream in &streams {
        stream.wait(&gate).unwrap();
        empty(stream);
    }
    drop(hold);
    let report = report();
    counts(&report, "empty", 16_384, &[(Backlog, 17_000 - 16_384)]);
    assert!(has_note(&report, "stream_cap"));
}

fn memory_and_events_stay_flat_over_many_calls() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    let calls = |count| {
        for _ in 0..count / 100 {
            (0..100).for_each(|_| empty(&stream));
            stream.synchronize().unwrap();
        }
    };
    let (warm_up, all) = (50_000, if soaking() { 100_000_000 } else { 150_000 });
    calls(warm_up);
    let growth = heap::growth(|| calls(all - warm_up));
    println!("{growth} bytes more after {all} calls than after {warm_up}");
    assert!(growth < MIB / 8, "{growth} bytes");
    assert!(driver.count(Count::Events) < 1000);
    counts(&report(), "empty", all, &[]);
}

fn a_reset_frees_its_rows_while_their_calls_are_still_in_flight() {
    let stream = gpu_timed::mock::Clock::new().stream(0);
    stream.launch(Duration::MAX);
    let quick = gpu_timed::Config::new().timeout(Duration::from_millis(10));
    quick.apply();
    let mut parents = Vec::new();
    let growth = heap::growth(|| {
        for _ in 0..4000 {
            let _step = scope!("step", stream = &stream);
            parents.push(gpu_timed::Parent::current());
            gpu_timed::reset();
        }
    });
    assert!(growth < 4000 * 4096, "{growth} bytes");
}

fn recursion_ten_thousand_deep_takes_one_pair_of_events() {
    let (driver, stream) = (Control::cuda(), Gpu::new(0).stream());
    let mut open: Vec<_> = (0..10_000)
        .map(|_| scope!("level", stream = stream))
        .collect();
    assert!(driver.count(Count::Events) < 1000);
    while open.pop().is_some() {}
    let report = report();
    counts(&report, "level", 1, &[]);
    assert_eq!(row(&report, "level").recursive_calls, 9999);
}

/// Each op is a site of its own, so none folds into another as recursion does.
fn calls_nested_past_the_cap_are_all_timed() {
    fn descend(ops: &[Op]) {
        if let [op, rest @ ..] = ops {
            op.run(|| descend(rest)).unwrap();
        }
    }
    let stream = Gpu::new(0).stream();
    let ops: Vec<_> = (0..200)
        .map(|level| Op::new(format!("level {level}"), [&stream]))
        .collect();
    descend(&ops);
    let report = report();
    let sum = |count: fn(&Row) -> u64| report.rows.iter().map(count).sum::<u64>();
    assert_eq!((sum(|row| row.calls), sum(|row| row.timed)), (200, 200));
    assert!(has_note(&report, "depth_cap"));
}

/// Sampling leaves the driver out of most calls, which keeps this quick.
fn a_million_labels_share_a_bounded_number_of_rows() {
    let stream = Gpu::new(0).stream();
    let calls = |labels: Range<u32>| {
        labels.for_each(|label| drop(scope!("call", stream = stream, label = label, sample = 100)))
    };
    calls(0..100_000);
    let growth = heap::growth(|| calls(100_000..1_000_000));
    assert!(growth < MIB / 8, "{growth} bytes");
    let report = report();
    assert_eq!(report.rows.len(), 257);
    assert_eq!(row(&report, "call [(other)]").calls, 1_000_000 - 256);
    assert!(has_note(&report, "label_cap"));
}
