//! `sample` and the budget. The draws differ from run to run, so each bound is many standard
//! deviations wide.

use std::time::{Duration, Instant};

use gpu_timed::report::Reason;
use gpu_timed::{mock, report, scope};

use crate::common::*;
use crate::program::succeed;
use crate::{stream, work};

#[track_caller]
fn within(share: f64, measured: f64, truth: f64) {
    assert!(
        (measured / truth - 1.0).abs() < share,
        "{measured} against a true {truth}"
    );
}

#[test]
fn a_workload_whose_every_fourth_call_is_long_is_not_misjudged() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let stream = clock.stream(0);
    for call in 0..100_000 {
        let _call = scope!("step", stream = stream, sample = 4, items = 2);
        let length = micros(if call % 4 == 0 { 100 } else { 20 });
        stream.launch(length);
        clock.advance(length);
    }
    let report = report();
    let (row, time) = (row(&report, "step"), time(&report, "step"));
    assert_eq!(
        (row.calls, row.timed + untimed(row, Reason::Sampling)),
        (100_000, 100_000)
    );
    within(0.05, row.timed as f64, 25_000.0);
    within(0.05, time.total_ns as f64, 4e9);
    within(1e-9, row.items.unwrap(), 200_000.0);
    within(0.01, time.p50_ns as f64, 20_000.0);
    within(0.01, time.p90_ns as f64, 100_000.0);
    assert!(time.estimated);
}

#[test]
fn calls_that_could_not_have_been_timed_stay_out_of_the_estimate() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let (healthy, failed) = (clock.stream(0), clock.stream(0));
    failed.fail();
    for stream in [&healthy, &failed].iter().cycle().take(40_000) {
        let _call = scope!("step", stream = stream, sample = 4, items = 1);
        healthy.launch(micros(10));
        clock.advance(micros(10));
    }
    let report = report();
    assert_eq!(row(&report, "step").calls, 40_000);
    within(0.05, time(&report, "step").total_ns as f64, 20_000.0 * 10e3);
    within(0.05, row(&report, "step").items.unwrap(), 20_000.0);
}

#[test]
fn the_first_call_is_always_timed_and_never_scaled() {
    let (_registry, stream) = (exclusive(), stream());
    for call in 0..2001 {
        let _call = scope!("step", stream = stream, sample = 20);
        stream.launch(micros(if call == 0 { 50_000 } else { 10 }));
    }
    let report = report();
    assert_eq!(
        (
            time(&report, "step").first_ns,
            time(&report, "step").total_ns
        ),
        (50_000_000, 70_000_000)
    );
}

#[test]
fn an_estimate_from_the_first_calls_alone_has_no_margin() {
    let (_registry, stream) = (exclusive(), stream());
    for _ in 0..100 {
        let _call = scope!("rare", stream = stream, sample = 4_000_000_000);
        stream.launch(micros(10));
    }
    let report = report();
    let time = time(&report, "rare");
    assert_eq!(row(&report, "rare").timed, 32);
    assert_eq!(
        (time.total_ns, time.estimated, time.margin_ns),
        (1_000_000, true, None)
    );
    assert!(note(&report, "few_samples").contains("rare"));
}

#[test]
fn a_call_that_is_left_out_is_still_its_callees_caller() {
    let (_registry, stream) = (exclusive(), stream());
    for _ in 0..1000 {
        let _step = scope!("step", stream = stream, sample = 10);
        stream.launch(micros(3));
        let _layer = scope!("layer");
        stream.launch(micros(7));
    }
    let report = report();
    assert_eq!(
        (
            row(&report, "step/layer").timed,
            time(&report, "step/layer").total_ns
        ),
        (1000, 7_000_000)
    );
    assert_eq!(
        (
            time(&report, "step").total_ns,
            time(&report, "step").self_ns
        ),
        (10_000_000, 3_000_000)
    );
}

fn for_a_while(time: Duration, mut call: impl FnMut()) -> u64 {
    let started = Instant::now();
    (0..)
        .take_while(|_| started.elapsed() < time)
        .map(|_: u64| call())
        .count() as u64
}

#[test]
fn the_budget_thins_a_busy_function_and_keeps_its_total() {
    succeed(&[("GPU_TIMED_BUDGET", "1%")], || {
        let clock = mock::Clock::new();
        let stream = clock.stream(0);
        let call = || (work(&stream, 1), clock.advance(micros(1))).0;
        let calls = for_a_while(Duration::from_millis(400), call);
        let busy = report();
        assert_eq!(
            (row(&busy, "work").calls, time(&busy, "work").total_ns),
            (calls, calls * 1000)
        );
        assert!(
            row(&busy, "work").timed < calls / 4,
            "{:?}",
            row(&busy, "work")
        );
    });
}

#[test]
fn a_budget_that_counting_alone_exceeds_gets_a_note() {
    succeed(&[("GPU_TIMED_BUDGET", "0.001%")], || {
        for_a_while(Duration::from_millis(300), || drop(scope!("tiny")));
        assert!(note(&report(), "budget").contains("GPU_TIMED_FILTER"));
    });
}

#[test]
fn a_long_call_is_timed_even_when_counting_uses_up_the_budget() {
    succeed(&[("GPU_TIMED_BUDGET", "0.001%")], || {
        let stream = stream();
        let calls = for_a_while(Duration::from_millis(300), || {
            work(&stream, 1_000_000_000_000);
            gpu_timed::flush();
            (0..100).for_each(|_| drop(scope!("tiny")));
        });
        assert_eq!(row(&report(), "work").timed, calls);
    });
}

/// Mostly 20 µs, with a burst of 10 ms now and then. Gives the true total.
fn bursts(calls: u64, call: impl Fn(u64)) -> f64 {
    let lengths = (0..calls).map(|call| if call % 2000 >= 1995 { 10_000 } else { 20 });
    lengths.inspect(|&length| call(length)).sum::<u64>() as f64 * 1e3
}

#[test]
fn a_call_with_far_more_work_than_usual_is_always_timed_and_stands_for_itself() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let stream = clock.stream(0);
    let truth = bursts(40_000, |length| {
        let _call = scope!("step", stream = stream, sample = 100, items = length);
        stream.launch(micros(length));
    });
    let report = report();
    assert_eq!(time(&report, "step").total_ns as f64, truth);
    within(1e-9, row(&report, "step").items.unwrap(), truth / 1e3);
    assert!(row(&report, "step").timed < 700);
}

#[test]
fn bursts_are_right_under_a_budget_too() {
    succeed(
        &[("GPU_TIMED_BUDGET", "1%"), ("GPU_TIMED_QUIET", "1")],
        || {
            let clock = mock::Clock::new();
            let stream = clock.stream(0);
            let truth = bursts(200_000, |length| {
                let _call = scope!("step", stream = stream, bytes = length);
                stream.launch(micros(length));
                clock.advance(micros(length));
            });
            let report = report();
            assert!(time(&report, "step").estimated);
            within(0.05, time(&report, "step").total_ns as f64, truth);
        },
    );
}

#[test]
fn an_estimate_has_a_margin_and_marks_the_self_time_that_rests_on_it() {
    let (_registry, stream) = (exclusive(), stream());
    let run = scope!("run", stream = stream);
    for call in 0..20_000 {
        let _step = scope!("step", sample = 10);
        stream.launch(micros(10 + call % 3 * 10));
    }
    drop(run);
    let report = report();
    let (run, step) = (time(&report, "run"), time(&report, "run/step"));
    assert_eq!(
        (run.estimated, run.margin_ns, run.self_estimated),
        (false, None, true)
    );
    // One standard error is 0.87% of the total.
    within(
        0.2,
        step.margin_ns.unwrap() as f64,
        2.6 * 0.0087 * run.total_ns as f64,
    );
}

#[test]
fn the_budget_thins_threads_that_each_make_few_calls() {
    succeed(
        &[("GPU_TIMED_BUDGET", "1%"), ("GPU_TIMED_QUIET", "1")],
        || {
            let stream = stream();
            for _ in 0..1000 {
                let stream = stream.clone();
                std::thread::spawn(move || (0..50).for_each(|_| work(&stream, 0)))
                    .join()
                    .unwrap();
            }
            let report = report();
            let row = row(&report, "work");
            assert!(row.calls == 50_000 && row.timed < 2500, "{row:?}");
        },
    );
}

#[test]
fn the_margin_holds_with_a_rare_long_call_in_a_run_and_in_an_interval() {
    let (_registry, stream) = (exclusive(), stream());
    let run = || {
        for call in 0..1000 {
            let _call = scope!("call", stream = &stream, sample = 100);
            stream.launch(micros(if call % 20 == 7 { 400 } else { 20 }));
        }
        report()
    };
    let holds = |report: &gpu_timed::Report| {
        let time = report.rows[0].time.as_ref();
        u32::from(time.is_some_and(|it| Some(it.total_ns.abs_diff(39_000_000)) <= it.margin_ns))
    };
    let (mut whole, mut interval) = (0, 0);
    for _ in 0..200 {
        gpu_timed::reset();
        let earlier = run();
        whole += holds(&earlier);
        interval += holds(&run().since(&earlier).unwrap());
    }
    println!("{whole} and {interval} of 200");
    assert!(whole >= 180 && interval >= 180);
}

#[test]
fn work_is_summed_exactly_whichever_calls_are_timed() {
    let (_registry, stream) = (exclusive(), stream());
    for call in 0..10_000_u64 {
        let _call = scope!("call", stream = &stream, sample = 100, items = 1 + call % 3);
        stream.launch(micros(1));
    }
    let report = report();
    let row = row(&report, "call");
    assert_eq!(
        (row.items, row.running.as_ref().unwrap().items),
        (Some(19_999.0), Some(19_999.0))
    );
}
