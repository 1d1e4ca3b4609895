//! Times that were measured elsewhere, and the names of clocks.

use std::time::Duration;

use gpu_timed::report::Reason;
use gpu_timed::{Report, mock, record, scope};

use crate::common::{exclusive, micros, note, row, rows, time, untimed};
use crate::{clock, program};

#[test]
fn a_time_counts_below_the_current_call_and_takes_nothing_from_it() {
    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    let step = scope!("step", stream = &stream);
    stream.launch(micros(10));
    record("remote", "server", Duration::from_secs(3600));
    record("remote", "server", micros(1));
    drop(scope!("after"));
    drop(step);

    let report = gpu_timed::report();
    let remote = row(&report, "step/remote");
    assert_eq!(
        (clock(remote), remote.calls, remote.timed),
        ("server", 2, 2)
    );
    assert_eq!(time(&report, "step/remote").total_ns, 3_600_000_001_000);
    let step = time(&report, "step");
    assert_eq!((step.total_ns, step.self_ns), (10_000, 10_000));
    assert_eq!(
        row(&report, "step/after").backend,
        row(&report, "step").backend
    );
}

#[test]
fn each_clock_has_its_own_row_and_no_time_is_lost() {
    let _registry = exclusive();
    for _ in 0..20_000 {
        record("step", "left", micros(1));
        record("step", "right", micros(2));
    }
    let report = gpu_timed::report();
    let steps = rows(&report, "step").into_iter();
    let mut totals: Vec<_> = steps
        .map(|row| (clock(row), row.timed, row.time.as_ref().unwrap().total_ns))
        .collect();
    totals.sort();
    assert_eq!(
        totals,
        [("left", 20_000, 20_000_000), ("right", 20_000, 40_000_000)]
    );
}

#[test]
fn nothing_is_counted_while_timing_is_off() {
    let _registry = exclusive();
    gpu_timed::set_enabled(false);
    record("step", "npu", micros(1));
    gpu_timed::set_enabled(true);
    assert_eq!(gpu_timed::report().rows, []);
}

#[test]
fn a_time_that_a_report_cannot_hold_is_invalid() {
    let _registry = exclusive();
    record("step", "npu", Duration::MAX);
    assert_eq!(
        untimed(row(&gpu_timed::report(), "step"), Reason::Invalid),
        1
    );
}

#[test]
fn no_name_reads_back_as_a_built_in_backend() {
    let _registry = exclusive();
    let (long, cut) = ("é".repeat(100), "é".repeat(62) + "…");
    for (given, shown) in [
        ("cuda", "cuda (custom)"),
        ("hip", "hip (custom)"),
        ("opencl", "opencl (custom)"),
        ("mock", "mock (custom)"),
        (" host\n", "host (custom)"),
        ("WGPU", "WGPU (custom)"),
        ("", "custom"),
        ("Apple \"M2\" <GPU>", "Apple \"M2\" <GPU>"),
        (&long, &cut),
    ] {
        gpu_timed::reset();
        record("step", given, micros(1));
        let file = serde_json::to_vec(&gpu_timed::report()).unwrap();
        assert_eq!(clock(row(&Report::read(&*file).unwrap(), "step")), shown);
    }
}

#[test]
fn past_the_limit_on_names_calls_are_counted() {
    let ended = program::succeed(&[("GPU_TIMED_OUT", "report.json")], || {
        (0..1000).for_each(|number| record("step", &format!("npu {number}"), micros(1)));
    });
    // Read as plain JSON, since these names would fill this process's own table.
    let file = std::fs::read(ended.folder.path().join("report.json")).unwrap();
    let mut json: serde_json::Value = serde_json::from_slice(&file).unwrap();
    let all = json["rows"].as_array_mut().unwrap();
    assert_eq!(
        all.iter()
            .map(|row| row["calls"].as_u64().unwrap())
            .sum::<u64>(),
        1000
    );

    all.retain(|row| row["backend"] == "host");
    json["devices"] = serde_json::json!([]);
    let report = Report::read(json.to_string().as_bytes()).unwrap();
    assert_eq!(
        untimed(row(&report, "step"), Reason::Unsupported),
        1000 - 256
    );
    assert!(note(&report, "unsupported").contains("too many names"));
}

#[test]
fn a_name_stays_text_in_every_format() {
    let files = "r.txt,r.md,r.csv,r.prom,r.html,r.trace.json";
    let ended = program::succeed(&[("GPU_TIMED_OUT", files)], || {
        let _step = scope!("step");
        record("remote", "a|b,\"c\"<img>\x1b[2J\nd", micros(1));
    });
    let read = |file| std::fs::read_to_string(ended.folder.path().join(file)).unwrap();
    for text in [ended.stderr.clone(), read("r.txt"), read("r.md")] {
        assert!(!text.contains('\x1b') && !text.contains("\nd"), "{text}");
    }
    let markdown = read("r.md");
    assert!(
        !markdown.contains("a|b") && !markdown.contains("\"<img>"),
        "{markdown}"
    );
    assert!(!read("r.html").contains("<img>"));
    assert!(read("r.csv").contains("\"a|b,\"\"c\"\"<img>"));
    assert!(read("r.prom").contains("a|b,\\\"c\\\"<img>"));
    serde_json::from_str::<serde_json::Value>(&read("r.trace.json")).unwrap();
}
