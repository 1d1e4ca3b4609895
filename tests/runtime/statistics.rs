//! What a row's figures mean.

use std::time::Duration;

use gpu_timed::report::Reason;
use gpu_timed::{mock, report, scope, snapshot};

use crate::common::*;
use crate::{stream, work};

#[test]
fn the_first_call_is_in_the_total_and_in_nothing_else() {
    let (_registry, stream) = (exclusive(), stream());
    work(&stream, 9000);
    let once = report();
    let only = time(&once, "work");
    assert_eq!(
        [only.total_ns, only.mean_ns, only.min_ns, only.p99_ns],
        [9_000_000; 4]
    );

    for length in [2, 4, 4, 4, 5, 5, 7, 9] {
        work(&stream, length);
    }
    let report = report();
    let time = time(&report, "work");
    assert_eq!((time.total_ns, time.first_ns), (9_040_000, 9_000_000));
    assert_eq!(
        [time.mean_ns, time.stddev_ns, time.min_ns, time.max_ns],
        [5000, 2000, 2000, 9000]
    );
    assert!(!time.estimated);
}

#[test]
fn the_first_call_is_the_first_to_begin_and_not_the_first_to_be_read() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    work(&clock.stream(0), 500);
    work(&clock.stream(0), 3);
    clock.advance(micros(10));
    assert_eq!(time(&snapshot(), "work").first_ns, 3000);
    let report = report();
    assert_eq!(
        (time(&report, "work").first_ns, time(&report, "work").max_ns),
        (500_000, 3000)
    );
}

#[test]
fn percentiles_are_within_one_percent_at_every_scale() {
    let (_registry, stream, mut random) = (exclusive(), stream(), fastrand::Rng::with_seed(1));
    for scale in [1e2, 1e5, 1e9, 1e13] {
        let mut lengths: Vec<_> = (0..1001)
            .map(|_| (scale * (4.0 * random.f64()).exp()) as u64)
            .collect();
        gpu_timed::reset();
        for &ns in &lengths {
            let _call = scope!("call", stream = stream);
            stream.launch(Duration::from_nanos(ns));
        }
        let report = report();
        let time = time(&report, "call");
        assert_eq!(time.total_ns, lengths.iter().sum::<u64>());
        lengths[1..].sort();
        for (measured, rank) in [(time.p50_ns, 500), (time.p90_ns, 900), (time.p99_ns, 990)] {
            assert!(
                measured.abs_diff(lengths[rank]) * 100 <= lengths[rank],
                "{measured} for {}",
                lengths[rank]
            );
        }
    }
}

#[test]
fn week_long_calls_keep_their_total_and_a_spread_of_microseconds() {
    const WEEK_US: u64 = 7 * 24 * 3600 * 1_000_000;
    let (_registry, stream) = (exclusive(), stream());
    (0..1001).for_each(|call| work(&stream, WEEK_US + call % 2 * 10));
    let report = report();
    let time = time(&report, "work");
    assert_eq!(
        (time.total_ns, time.stddev_ns),
        ((1001 * WEEK_US + 5000) * 1000, 5000)
    );
}

#[test]
fn self_time_leaves_out_only_callees_on_the_same_stream() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let (main, side) = (clock.stream(0), clock.stream(0));
    for _ in 0..3 {
        let _step = scope!("step", stream = main);
        main.launch(micros(10));
        work(&main, 30);
        work(&side, 70);
    }
    let report = report();
    assert_eq!(time(&report, "step/work").total_ns, 300_000);
    assert_eq!(
        (
            time(&report, "step").total_ns,
            time(&report, "step").self_ns
        ),
        (120_000, 30_000)
    );
}

#[test]
fn host_time_is_apart_from_device_time_and_has_its_own_self() {
    let (_registry, stream) = (exclusive(), stream());
    {
        let _outer = scope!("outer");
        let _inner = scope!("inner", stream = stream);
        stream.launch(micros(1));
        std::thread::sleep(Duration::from_millis(5));
    }
    let report = report();
    let [outer, inner] =
        ["outer", "outer/inner"].map(|path| row(&report, path).host.clone().unwrap());
    assert_eq!(time(&report, "outer/inner").total_ns, 1000);
    assert!(inner.total_ns >= 4_900_000);
    assert_eq!(outer.total_ns, time(&report, "outer").total_ns);
    assert_eq!(outer.self_ns, outer.total_ns - inner.total_ns);
}

#[test]
fn work_is_summed_over_the_calls_that_have_a_time() {
    let (_registry, stream) = (exclusive(), stream());
    for length in [micros(1), micros(1), Duration::MAX] {
        let _call = scope!(
            "copy",
            stream = stream,
            bytes = 100,
            items = -1,
            flops = f64::NAN
        );
        stream.launch(length);
    }
    gpu_timed::Config::new().timeout(Duration::ZERO).apply();
    let report = report();
    gpu_timed::Config::new()
        .timeout(Duration::from_secs(10))
        .apply();
    stream.fail();
    let row = row(&report, "copy");
    assert_eq!((row.bytes, row.items, row.flops), (Some(200.0), None, None));
    assert_eq!(untimed(row, Reason::Pending), 1);
}

#[test]
fn a_call_on_two_streams_of_one_device_counts_once_with_the_slower() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let streams = [0, 0, 1].map(|device| clock.stream(device));
    for _ in 0..2 {
        let _call = scope!("scatter", streams = streams);
        streams
            .iter()
            .zip([20, 50, 7])
            .for_each(|(stream, length)| stream.launch(micros(length)));
    }
    let report = report();
    let rows = report.rows.iter().map(|row| {
        (
            row.device,
            row.calls,
            row.timed,
            row.time.as_ref().unwrap().total_ns,
        )
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [(Some(0), 2, 2, 100_000), (Some(1), 2, 2, 14_000)]
    );
}

#[test]
fn host_bound_is_the_share_of_calls_that_left_the_stream_dry() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let stream = clock.stream(0);
    for host_micros in [20, 20, 20, 5] {
        let _call = scope!("launch", stream = stream);
        stream.launch(micros(10));
        clock.advance(micros(host_micros));
    }
    let report = report();
    assert_eq!(
        (
            row(&report, "launch").host_bound,
            time(&report, "launch").total_ns
        ),
        (Some(0.75), 70_000)
    );
    assert!(note(&report, "host_bound").contains("launch"));
}

#[test]
fn threads_add_up_in_one_row_whether_they_have_ended_or_not() {
    let _registry = exclusive();
    let calls = || (0..3000).for_each(|_| drop(scope!("call")));
    let [counted, read] = [(); 2].map(|()| std::sync::Barrier::new(2));
    let report = std::thread::scope(|threads| {
        [(); 3]
            .map(|()| threads.spawn(calls))
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        threads.spawn(|| (calls(), counted.wait(), read.wait()));
        counted.wait();
        (snapshot(), read.wait()).0
    });
    assert_eq!(
        (row(&report, "call").calls, row(&report, "call").timed),
        (12_000, 12_000)
    );
}

#[test]
fn snapshots_and_resets_among_busy_threads_always_add_up() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let shared = clock.stream(0);
    let calls = || {
        for _ in 0..if cfg!(miri) { 40 } else { 5000 } {
            let _outer = scope!("outer");
            work(&shared, 1);
            clock.advance(micros(1));
        }
    };
    std::thread::scope(|threads| {
        let busy = [(); 3].map(|()| threads.spawn(calls));
        while !busy.iter().all(|thread| thread.is_finished()) {
            for row in snapshot().rows {
                assert_eq!(
                    row.calls,
                    row.timed + untimed(&row, Reason::Pending),
                    "{row:?}"
                );
                assert!(row.calls <= 15_000);
            }
            gpu_timed::reset();
        }
    });
    assert!(report().rows.iter().all(|row| row.untimed.is_empty()));
}

#[test]
fn a_call_is_host_bound_if_it_was_open_for_over_half_its_time_and_had_started() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let stream = clock.stream(0);
    let launches = || (0..20).for_each(|_| (clock.advance(micros(10)), stream.launch(micros(1))).1);
    let kernel_and_then = |host_micros| {
        stream.launch(micros(5000));
        clock.advance(micros(host_micros));
    };
    let during = |_call: gpu_timed::Guard, body: &dyn Fn()| body();
    for _ in 0..10 {
        during(scope!("launches", stream = stream), &launches);
        during(scope!("waits", stream = stream), &|| kernel_and_then(5001));
        during(scope!("kernel", stream = stream), &|| kernel_and_then(5));
        during(scope!("backed up", stream = stream), &launches);
        clock.advance(micros(10_000));
    }
    let report = report();
    let shares =
        ["launches", "waits", "kernel", "backed up"].map(|path| row(&report, path).host_bound);
    assert_eq!(shares, [1.0, 1.0, 0.0, 0.0].map(Some));
    let note = note(&report, "host_bound");
    let words = ["may hold gaps", "launches came", "waits for the device"];
    assert!(
        words.iter().all(|word| note.contains(word)) && !note.contains("idle"),
        "{note}"
    );
}

#[test]
fn a_function_of_which_only_the_making_of_its_future_is_timed_gets_a_note() {
    #[gpu_timed::gpu_timed]
    fn ready() -> impl Future<Output = ()> + Clone {
        std::future::ready(())
    }
    let _registry = exclusive();
    drop(ready());
    assert!(note(&report(), "untimed_future").starts_with("ready:"));
}
