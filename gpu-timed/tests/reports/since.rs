//! `Report::since`.

use std::time::Duration;

use fastrand::Rng;
use gpu_timed::report::{Format, Reason, Report};
use gpu_timed::{ErrorKind, gpu_timed, mock, scope};
use serde_json::json;

use crate::build::{File, MS, US, assert_has, file, find, row, written};
use crate::command::{Folder, play, succeed};
use crate::random;

/// Runs `program` in a process of its own, so that no other test's calls are in its reports.
fn alone(program: impl FnOnce()) {
    play(program);
    succeed(&mut Folder::new().program("", "run.json"));
}

fn settled() -> Report {
    gpu_timed::flush();
    gpu_timed::snapshot()
}

#[gpu_timed(items = 4)]
fn request(stream: &mock::Stream, nanos: u64) {
    stream.launch(Duration::from_nanos(nanos / 4));
    let _decode = scope!("decode");
    stream.launch(Duration::from_nanos(nanos / 4 * 3));
}

#[test]
fn twenty_slow_requests_are_not_lost_among_six_thousand_fast_ones() {
    alone(|| {
        let stream = mock::Clock::new().stream(0);
        drop(scope!("start-up"));
        // The host is far ahead of the mock stream, so some of these are left to an estimate.
        (0..6000).for_each(|_| request(&stream, 240 * US));
        let earlier = settled();
        (0..20).for_each(|_| request(&stream, 120 * MS));
        drop(scope!("new"));
        let later = settled();
        let recent = later.since(&earlier).unwrap();

        let paths = Vec::from_iter(recent.rows.iter().map(|row| row.path.join(" > ")));
        assert_eq!(paths, ["new", "request", "request > decode"]);
        assert_eq!(find(&recent, "new"), find(&later, "new"));
        assert_eq!(recent.wall_ns, later.wall_ns - earlier.wall_ns);
        let row = find(&recent, "request");
        assert_eq!((row.calls, row.timed, row.items), (20, 20, Some(80.0)));
        let time = row.time.as_ref().unwrap();
        assert_eq!((time.total_ns, time.self_ns), (2400 * MS, 600 * MS));
        assert_eq!((time.mean_ns, time.estimated), (120 * MS, false));
        for ns in [time.min_ns, time.p50_ns, time.p99_ns, time.max_ns] {
            assert!(ns.abs_diff(120 * MS) < 1200 * US, "{time:?}");
        }

        let table = written(&recent, Format::Text);
        assert_has(&table, "33.3 items/s");
        assert_has(&table, "in an interval of");
        let json = written(&recent, Format::Json);
        assert_eq!(Report::read(json.as_bytes()).unwrap(), recent);
    });
}

#[test]
fn a_backlog_is_estimated_from_the_calls_of_its_own_interval() {
    alone(|| {
        let stream = mock::Clock::new().stream(0);
        (0..100).for_each(|_| request(&stream, 240 * US));
        let earlier = settled();
        (0..12_000).for_each(|_| request(&stream, 120 * MS));
        let recent = settled().since(&earlier).unwrap();
        let row = find(&recent, "request");
        assert!(row.untimed[&Reason::Backlog] > 1000, "{row:?}");
        assert_eq!(row.items, Some(48_000.0));
        let time = row.time.as_ref().unwrap();
        assert!(
            time.estimated && time.mean_ns.abs_diff(120 * MS) < MS,
            "{time:?}"
        );
        assert_eq!((time.total_ns, time.margin_ns), (1_440_000 * MS, Some(0)));
        assert!(
            time.self_ns.abs_diff(360_000 * MS) < 72_000 * MS,
            "{time:?}"
        );
    });
}

#[test]
fn a_span_that_is_renamed_for_a_new_namesake_keeps_its_past() {
    let span = |name: &str, module: &str, calls: usize| {
        let outer = row(name, &vec![MS; calls]).with(json!({ "function": module }));
        [outer, row(&format!("{name} > matmul"), &vec![MS; calls])]
    };
    let earlier = file(span("forward", "mlp", 10)).read();
    let rows = [
        span("attention::forward", "attention", 2),
        span("mlp::forward", "mlp", 13),
    ];
    let interval = file(rows.concat()).read().since(&earlier).unwrap();
    let calls = interval.rows.iter().map(|row| row.calls);
    assert_eq!(Vec::from_iter(calls), [2, 2, 3, 3]);
}

#[test]
fn an_interval_shows_no_first_call_that_it_does_not_hold() {
    let after = |calls: usize| file([row("step", &vec![MS; calls])]).read();
    let interval = after(9).since(&after(3)).unwrap();
    for report in [Report::merge([interval.clone()]).unwrap(), interval] {
        assert!(!written(&report, Format::Text).contains("first"));
        assert!(!written(&report, Format::Prometheus).contains("first_call_seconds{"));
        let csv = crate::csv::parse(&written(&report, Format::Csv));
        assert_eq!(
            (&*csv[0]["first_ns"], &*csv[0]["total_ns"]),
            ("", "6000000")
        );
    }
}

#[test]
fn a_call_belongs_to_the_interval_in_which_it_finishes() {
    alone(|| {
        drop(scope!("warm-up"));
        let start = gpu_timed::snapshot();
        let open = scope!("long");
        let [first, second] = [(); 2].map(|()| gpu_timed::snapshot());
        drop(open);
        let third = settled();
        for waiting in [first.since(&start), second.since(&first)] {
            let untimed = &waiting.unwrap().rows[0].untimed;
            assert_eq!(*untimed, [(Reason::Pending, 1)].into());
        }
        let ended = third.since(&second).unwrap();
        assert_eq!((ended.rows[0].calls, ended.rows[0].timed), (1, 1));
        assert_eq!(settled().since(&third).unwrap().rows, []);
    });
}

#[test]
fn after_a_reset_the_interval_begins_there() {
    alone(|| {
        let steps = |count| (0..count).for_each(|_| drop(scope!("step")));
        steps(5);
        let earlier = settled();
        gpu_timed::reset();
        steps(7);
        let recent = settled().since(&earlier).unwrap();
        assert_eq!(find(&recent, "step").calls, 7);
        assert_has(&recent.notes[0].text, "after a reset");
    });
}

#[test]
fn a_sampled_interval_is_marked_and_its_margin_holds_the_truth() {
    #[gpu_timed(sample = 10)]
    fn step(stream: &mock::Stream, nanos: u64) {
        stream.launch(Duration::from_nanos(nanos));
    }
    alone(|| {
        let (stream, mut rng) = (mock::Clock::new().stream(0), Rng::with_seed(1));
        step(&stream, MS);
        let (mut earlier, mut held) = (settled(), 0);
        for _ in 0..100 {
            let times = Vec::from_iter((0..1000).map(|_| MS + rng.u64(..1000).pow(2) * 3));
            times.iter().for_each(|&nanos| step(&stream, nanos));
            let later = settled();
            let row = later.since(&earlier).unwrap().rows.remove(0);
            let (time, truth) = (row.time.unwrap(), times.iter().sum::<u64>());
            assert!(row.calls == 1000 && time.estimated && time.self_estimated);
            let margin = time.margin_ns.unwrap();
            assert!(margin < truth / 4, "{time:?}");
            held += u32::from(time.total_ns.abs_diff(truth) <= margin);
            earlier = later;
        }
        // It holds 96 times in 100, and the choice of samples cannot be seeded from here.
        assert!(held >= 85, "{held}");
    });
}

#[test]
fn reports_that_are_not_two_snapshots_of_one_process_are_refused() {
    let at = |wall_ms: u64| file([row("step", &[MS; 3])]).with(json!({ "wall_ns": wall_ms * MS }));
    let (earlier, later) = (at(1).read(), at(2).read());
    let bare = row("step", &[MS; 9]).with(json!({ "time": { "histogram": [] } }));
    for (other, kind, cause) in [
        (at(3).read(), ErrorKind::Usage, "is the later"),
        (
            at(1).with(json!({ "pid": 1 })).read(),
            ErrorKind::Mismatch,
            "different processes",
        ),
        (
            at(1).with(json!({ "instance": 1 })).read(),
            ErrorKind::Mismatch,
            "different processes",
        ),
        (
            Report::merge([earlier.clone()]).unwrap(),
            ErrorKind::Usage,
            "merged",
        ),
        (
            later.since(&earlier).unwrap(),
            ErrorKind::Usage,
            "itself an interval",
        ),
        (file([bare]).read(), ErrorKind::Format, "no histograms"),
    ] {
        let error = later.since(&other).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_has(&error.to_string(), cause);
    }
}

/// Files may hold anything, even counts that fall.
#[test]
fn any_interval_can_be_written_and_read_again() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let process = json!({ "host": "node", "pid": 1, "wall_ns": 5 });
        let [earlier, later] = [(); 2].map(|()| random::report(rng).with(process.clone()).read());
        let interval = later.since(&earlier).unwrap();
        let json = written(&interval, Format::Json);
        assert_eq!(
            Report::read(json.as_bytes()).unwrap(),
            interval,
            "seed {seed}"
        );
        assert_has(&written(&interval, Format::Text), "interval");
    }
}

#[test]
fn a_first_call_that_finishes_late_is_in_the_interval_with_its_own_time() {
    alone(|| {
        let clock = mock::Clock::new();
        let streams = [clock.stream(0), clock.stream(0)];
        for (stream, millis) in streams.iter().zip([5000, 1]) {
            let _request = scope!("request", stream = stream);
            stream.launch(Duration::from_millis(millis));
        }
        clock.advance(Duration::from_secs(1));
        let earlier = gpu_timed::snapshot();
        clock.advance(Duration::from_secs(9));
        let time = gpu_timed::snapshot()
            .since(&earlier)
            .unwrap()
            .rows
            .remove(0)
            .time
            .unwrap();
        assert_eq!([time.total_ns, time.p50_ns, time.max_ns], [5000 * MS; 3]);
    });
}
