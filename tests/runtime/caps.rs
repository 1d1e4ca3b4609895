//! Past each cap, calls share a row or are sampled, and no time is lost.

use std::time::Duration;

use gpu_timed::report::Reason;
use gpu_timed::{Op, Stream, report, scope};

use crate::common::*;
use crate::program::succeed;
use crate::{stream, work};

const QUIET: &[(&str, &str)] = &[("GPU_TIMED_QUIET", "1")];

#[test]
fn past_the_row_cap_labels_share_a_row_and_every_total_stays_exact() {
    let (_registry, stream) = (exclusive(), stream());
    for length in 0..256 {
        let forward = scope!("forward", stream = &stream, label = length);
        for layer in 0..80 {
            let _attention = scope!("attention", label = layer);
            stream.launch(Duration::from_micros(100));
        }
        drop(forward);
        gpu_timed::flush();
    }
    {
        let _save = scope!("save", stream = &stream);
        stream.launch(Duration::from_secs(5));
    }
    let report = report();
    let sums = |name: &str| {
        let rows = report
            .rows
            .iter()
            .filter(|row| row.path.last().unwrap().starts_with(name));
        let times = rows.map(|row| row.time.as_ref().unwrap());
        times.fold((0, 0), |sum, time| {
            (sum.0 + time.total_ns, sum.1 + time.self_ns)
        })
    };
    assert_eq!(sums("attention"), (2_048_000_000, 2_048_000_000));
    assert_eq!(sums("forward"), (2_048_000_000, 0));
    assert_eq!(sums("save"), (5_000_000_000, 5_000_000_000));
    assert_eq!(row(&report, "forward [(other)]").timed, 53);
    assert!(note(&report, "row_cap").contains("16,384"));
    assert!(report.notes.iter().all(|note| note.kind != "label_cap"));
}

#[test]
fn with_no_room_for_its_path_a_function_is_timed_under_other() {
    let (_registry, stream) = (exclusive(), stream());
    let ops = Vec::from_iter((0..300).map(|op| Op::new(format!("op {op}"), [&stream])));
    for outer in &ops {
        let callees =
            || (ops[..100].iter()).for_each(|inner| inner.run(|| work(&stream, 1)).unwrap());
        outer.run(callees).unwrap();
        gpu_timed::flush();
    }
    let report = report();
    assert!(report.rows.len() < 21_000, "{}", report.rows.len());
    let self_ns = |is_work: bool| -> u64 {
        let rows = report
            .rows
            .iter()
            .filter(|row| row.function.ends_with("work") == is_work);
        rows.filter_map(|row| Some(row.time.as_ref()?.self_ns))
            .sum()
    };
    assert_eq!((self_ns(true), self_ns(false)), (30_000_000, 0));
    assert!(row(&report, "(other)/work").timed > 10_000);
}

#[test]
fn a_reset_frees_the_names_that_were_given_at_run_time() {
    let _registry = exclusive();
    for shape in 0..5000 {
        gpu_timed::record(&format!("matmul {shape}"), "npu", Duration::from_millis(1));
    }
    let full = report();
    assert_eq!(time(&full, "(other)").total_ns, (5000 - 4096) * 1_000_000);
    assert!(note(&full, "row_cap").contains("4,096 names"));
    gpu_timed::reset();
    gpu_timed::record("save", "npu", Duration::from_secs(5));
    assert_eq!(time(&report(), "save").total_ns, 5_000_000_000);
}

#[test]
fn run_time_names_past_the_cap_are_counted() {
    succeed(QUIET, || {
        for name in 0..5000 {
            Op::new(name.to_string(), [Stream::host()])
                .run(|| ())
                .unwrap();
        }
        let report = report();
        assert_eq!(
            (report.rows.len(), row(&report, "(other)").calls),
            (4096 + 1, 5000 - 4096)
        );
        assert!(note(&report, "row_cap").contains("4,096"));
    });
}

#[test]
fn threads_share_one_set_of_labels() {
    let _registry = exclusive();
    let calls = |from: u32| {
        move || (from..from + 200).for_each(|label| drop(scope!("call", label = label)))
    };
    [0, 100, 200]
        .into_iter()
        .for_each(|from| std::thread::spawn(calls(from)).join().unwrap());
    let report = report();
    assert_eq!(
        (report.rows.len(), row(&report, "call [150]").calls),
        (256 + 1, 2)
    );
    assert_eq!(row(&report, "call [(other)]").calls, 44 + 144);
    assert!(note(&report, "label_cap").contains("256"));
}

#[test]
fn long_labels_are_cut_at_a_character_and_stay_apart() {
    let _registry = exclusive();
    let long = |end: &str| "x".repeat(200) + end;
    for label in [
        "x".repeat(128),
        long("f32"),
        long("f64"),
        long("f32"),
        "层".repeat(100_000),
    ] {
        drop(scope!("call", label = label));
    }
    let rows = report().rows;
    let mut found = Vec::from_iter(rows.iter().map(|row| {
        let label = row.label.as_deref().unwrap();
        assert!(label.len() <= 128);
        (label.split('…').next().unwrap().to_owned(), row.calls)
    }));
    found.sort();
    let cut = "x".repeat(117);
    assert_eq!(
        found,
        [
            (cut.clone(), 1),
            (cut, 2),
            ("x".repeat(128), 1),
            ("层".repeat(39), 1)
        ]
    );
}

#[test]
fn a_reset_frees_the_labels_and_the_rows() {
    let _registry = exclusive();
    let _outer = scope!("outer", label = "kept");
    for round in 0..70 {
        gpu_timed::reset();
        (0..256).for_each(|label| drop(scope!("call", label = round * 256 + label)));
    }
    let report = report();
    assert_eq!(report.rows.len(), 256);
    assert_eq!(
        row(&report, &format!("outer [kept]/call [{}]", 70 * 256 - 1)).timed,
        1
    );
    assert!(report.notes.iter().all(|note| !note.kind.ends_with("_cap")));
}

#[test]
fn a_crowded_stream_whose_calls_drift_keeps_its_total_and_its_work() {
    let (_registry, stream) = (exclusive(), stream());
    for step in 0..60_000 {
        let length = if step < 30_000 { 10 } else { 110 };
        let _step = scope!("step", stream = &stream, items = length);
        stream.launch(micros(length));
    }
    let report = report();
    let (row, time) = (row(&report, "step"), time(&report, "step"));
    assert!(untimed(row, Reason::Backlog) > 30_000);
    assert_eq!(row.items, Some(3_600_000.0));
    // The standard error is under 1%.
    assert!(
        time.total_ns.abs_diff(3_600_000_000) < 180_000_000,
        "{time:?}"
    );
    assert!(
        (10_000_000..180_000_000).contains(&time.margin_ns.unwrap()),
        "{time:?}"
    );
    assert!(time.p99_ns > 109_000);
}

#[test]
fn a_crowded_stream_has_room_for_a_late_rare_call() {
    let (_registry, stream) = (exclusive(), stream());
    {
        let _step = scope!("step", stream = &stream);
        (0..30_000).for_each(|_| work(&stream, 10));
        for _ in 0..5 {
            let _late = scope!("late");
            stream.launch(Duration::from_secs(1));
        }
    }
    let report = report();
    assert_eq!(time(&report, "step/late").total_ns, 5_000_000_000);
    assert_eq!(time(&report, "step/work").total_ns, 300_000_000);
    let step = time(&report, "step");
    assert!(step.self_ns < 1000 && step.self_estimated, "{step:?}");
}

#[test]
fn no_call_is_lost_with_a_stream_for_each_request() {
    let (_registry, clock) = (exclusive(), gpu_timed::mock::Clock::new());
    for _ in 0..50_000 {
        work(&clock.stream(0), 100);
        clock.advance(micros(100));
    }
    assert_eq!(row(&report(), "work").timed, 50_000);
}

#[test]
fn no_recorded_time_is_lost_while_eight_threads_are_busy() {
    let _registry = exclusive();
    std::thread::scope(|threads| {
        for thread in 0..8 {
            let record = move |_| gpu_timed::record("inference", "npu", micros(10 + 100 * thread));
            threads.spawn(move || (0..20_000).for_each(record));
        }
    });
    let report = report();
    assert_eq!(row(&report, "inference").timed, 160_000);
    assert_eq!(time(&report, "inference").total_ns, 57_600_000_000);
}

#[test]
fn a_thread_with_a_small_stack_can_make_the_first_call() {
    let ended = succeed(&[], || {
        let calls = || {
            let stream = stream();
            for _ in 0..300 {
                drop(scope!("on the host", label = 1));
                work(&stream, 1);
            }
        };
        let thread = std::thread::Builder::new().stack_size(32 << 10);
        thread.spawn(calls).unwrap().join().unwrap();
    });
    assert!(ended.stderr.contains("on the host"));
}
