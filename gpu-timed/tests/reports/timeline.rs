//! The timeline, held to the rules by which Perfetto imports one.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use gpu_timed::{Op, gpu_timed, mock, scope};
use serde_json::Value;

use crate::build::{AWKWARD_NAMES, MS, assert_has};
use crate::command::{Folder, play, run, succeed};

#[derive(Debug, Clone)]
struct Slice {
    process: String,
    track: String,
    name: String,
    start_ns: u64,
    end_ns: u64,
    measured_ns: u64,
}

struct Trace {
    slices: Vec<Slice>,
    /// Each with its kind.
    arrows: Vec<(String, [Slice; 2])>,
    dropped: u64,
}

impl Trace {
    /// Runs the calling test's program.
    fn record() -> Self {
        let folder = Folder::new();
        succeed(&mut folder.program("", "run.trace.json"));
        Self::read(&folder.text("run.trace.json"))
    }

    /// Panics at anything that Perfetto would drop.
    fn read(text: &str) -> Self {
        let file: Value = serde_json::from_str(text).unwrap();
        let events = file["traceEvents"].as_array().unwrap();
        let of = |phase: &'static str| events.iter().filter(move |event| event["ph"] == phase);
        let text = |value: &Value| {
            let text = value.as_str().unwrap();
            assert!(!text.ends_with('\\'), "Perfetto misreads {value}");
            text.trim_end().to_owned()
        };
        let nanos = |micros: &Value| (micros.as_f64().unwrap() * 1e3).round() as u64;
        let track = |event: &Value| (event["pid"].as_u64(), event["tid"].as_u64());
        let place = |event: &Value| (track(event), nanos(&event["ts"]));

        let names = of("M").map(|event| (track(event), text(&event["args"]["name"])));
        let names = BTreeMap::from_iter(names);
        let mut slices = BTreeMap::new();
        for event in of("X") {
            let slice = Slice {
                process: names[&(event["pid"].as_u64(), Some(0))].clone(),
                track: names[&track(event)].clone(),
                name: text(&event["name"]),
                start_ns: nanos(&event["ts"]),
                end_ns: nanos(&event["ts"]) + nanos(&event["dur"]),
                measured_ns: event["args"]["measured_ns"].as_u64().unwrap(),
            };
            let twin = slices.insert(place(event), slice);
            assert!(twin.is_none(), "an arrow cannot tell {twin:?} from {event}");
        }

        let mut open = Vec::<(_, &Slice)>::new();
        for (&(track, _), slice) in &slices {
            let is_over =
                |(on, outer): &mut (_, &Slice)| *on != track || outer.end_ns <= slice.start_ns;
            while open.pop_if(is_over).is_some() {}
            if let Some((_, outer)) = open.last() {
                assert!(
                    slice.end_ns <= outer.end_ns,
                    "{slice:?} sticks out of {outer:?}"
                );
            }
            open.push((track, slice));
        }

        let ids = BTreeSet::from_iter(of("s").map(|event| event["id"].as_u64()));
        assert_eq!([of("s").count(), of("f").count()], [ids.len(); 2]);
        let arrow = |(start, finish): (&Value, &Value)| {
            assert_eq!(start["id"], finish["id"]);
            let [from, to] = [start, finish].map(|end| slices[&place(end)].clone());
            assert!(
                from.start_ns <= to.start_ns,
                "{to:?} starts before {from:?}"
            );
            (text(&start["name"]), [from, to])
        };
        Self {
            arrows: of("s").zip(of("f")).map(arrow).collect(),
            slices: slices.into_values().collect(),
            dropped: file["otherData"]["dropped_calls"].as_u64().unwrap(),
        }
    }

    /// Each as `name on track > name on track`, sorted.
    fn arrows(&self, kind: &str) -> Vec<String> {
        let arrows = self.arrows.iter().filter(|arrow| arrow.0 == kind);
        let describe = |slice: &Slice| format!("{} on {}", slice.name, slice.track);
        let mut arrows: Vec<_> = arrows
            .map(|(_, ends)| ends.each_ref().map(describe).join(" > "))
            .collect();
        arrows.sort();
        arrows
    }
}

fn on_thread(name: &str, work: impl FnOnce() + Send) {
    thread::scope(|threads| {
        thread::Builder::new()
            .name(name.into())
            .spawn_scoped(threads, work)
            .unwrap();
    });
}

#[gpu_timed]
fn kernel(stream: &mock::Stream, nanos: u64) {
    stream.launch(Duration::from_nanos(nanos));
}

#[test]
fn each_thread_and_stream_has_a_track_and_each_call_an_arrow() {
    play(|| {
        let clock = mock::Clock::new();
        on_thread("first", || kernel(&clock.stream(0), 3 * MS));
        on_thread("second", || {
            let _outer = scope!("prepare", host);
            kernel(&clock.stream(1), 5 * MS);
        });
    });
    let trace = Trace::record();
    assert_eq!(
        trace.arrows("launch"),
        [
            "kernel on first > kernel on mock:0 stream 1",
            "kernel on second > kernel on mock:1 stream 1",
        ]
    );
    let on_devices = trace
        .slices
        .iter()
        .filter(|slice| slice.track.starts_with("mock"));
    let mut lengths: Vec<_> = on_devices
        .map(|slice| slice.end_ns - slice.start_ns)
        .collect();
    lengths.sort();
    assert_eq!(lengths, [3 * MS, 5 * MS]);
    let on_second = trace.slices.iter().filter(|slice| slice.track == "second");
    assert_eq!(
        Vec::from_iter(on_second.map(|slice| &slice.name)),
        ["prepare", "kernel"]
    );
}

#[test]
fn an_arrow_leads_from_an_op_to_the_next() {
    play(|| {
        let clock = mock::Clock::new();
        let (near, far) = (clock.stream(0), clock.stream(1));
        let produce = Op::new("produce", [&near]);
        let consume = Op::new("consume", [&far]).after(&produce);
        produce
            .run(|| near.launch(Duration::from_millis(4)))
            .unwrap();
        consume
            .run(|| far.launch(Duration::from_millis(1)))
            .unwrap();
    });
    let trace = Trace::record();
    assert_eq!(
        trace.arrows("after"),
        ["produce on mock:0 stream 1 > consume on mock:1 stream 1"]
    );
    let (_, [produce, consume]) = trace
        .arrows
        .iter()
        .find(|arrow| arrow.0 == "after")
        .unwrap();
    assert!(
        consume.start_ns >= produce.end_ns,
        "{produce:?} {consume:?}"
    );
}

#[test]
fn random_calls_nest_and_keep_their_length() {
    fn call(
        streams: &[mock::Stream],
        clock: &mock::Clock,
        rng: &mut Rng,
        left: &mut u32,
        depth: u32,
    ) {
        let stream = &streams[rng.usize(..streams.len())];
        // A site on its own path would fold as recursion, so each depth has one.
        let _scope = match depth {
            0 => scope!("outer", stream = stream),
            1 => scope!("middle", stream = stream),
            _ => scope!("inner", stream = stream),
        };
        *left -= 1;
        while depth < 2 && *left > 0 && rng.bool() {
            call(streams, clock, rng, left, depth + 1);
        }
        stream.launch(Duration::from_nanos(
            [0, 500, 15_000, 2 * MS][rng.usize(..4)],
        ));
        clock.advance(Duration::from_nanos([0, 0, 3_000, MS][rng.usize(..4)]));
    }
    play(|| {
        let clock = mock::Clock::new();
        let streams = [clock.stream(0), clock.stream(0)];
        thread::scope(|threads| {
            for seed in 0..3 {
                let (streams, clock) = (&streams, &clock);
                threads.spawn(move || {
                    let (mut rng, mut left) = (Rng::with_seed(seed), 1000);
                    while left > 0 {
                        call(streams, clock, &mut rng, &mut left, 0);
                    }
                });
            }
        });
    });
    let trace = Trace::record();
    assert_eq!((trace.slices.len(), trace.arrows.len()), (6000, 3000));
    for slice in &trace.slices {
        let drawn = slice.end_ns - slice.start_ns;
        assert!(drawn.abs_diff(slice.measured_ns) <= 20_000, "{slice:?}");
    }
}

#[test]
fn overlapping_async_calls_go_to_further_tracks() {
    #[gpu_timed]
    async fn request() {
        let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
        std::future::poll_fn(|_| polls.next().unwrap()).await;
    }
    play(|| {
        on_thread("executor", || {
            for _wave in 0..2 {
                let mut requests = Vec::from_iter((0..50).map(|_| Box::pin(request())));
                for index in (0..50).chain(0..50) {
                    let _ = requests[index]
                        .as_mut()
                        .poll(&mut Context::from_waker(Waker::noop()));
                    thread::sleep(Duration::from_micros(100));
                }
            }
        });
    });
    let trace = Trace::record();
    let mut per_track = BTreeMap::<_, u32>::new();
    for slice in &trace.slices {
        *per_track.entry(&*slice.track).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(per_track.values().copied()), [2; 50]);
    assert!(
        per_track.contains_key("executor (overlapping 49)"),
        "{per_track:?}"
    );
}

#[test]
fn the_most_recent_calls_are_kept() {
    play(|| {
        (0..7).for_each(|_| drop(scope!("old")));
        (0..100_000).for_each(|_| drop(scope!("recent")));
    });
    let trace = Trace::record();
    assert_eq!((trace.slices.len(), trace.dropped), (100_000, 7));
    assert!(trace.slices.iter().all(|slice| slice.name == "recent"));
}

#[test]
fn names_stay_text() {
    play(|| {
        for (name, _) in AWKWARD_NAMES {
            on_thread(&name.replace('\0', ""), || {
                drop(scope!("call", label = name))
            });
        }
    });
    let trace = Trace::record();
    for (_, shown) in AWKWARD_NAMES {
        let slice = trace
            .slices
            .iter()
            .find(|slice| slice.name == format!("call [{shown}]"));
        assert_eq!(slice.expect(shown).track, shown.replace(r"\u{0}", ""));
    }
}

/// Three ranks that ran one after another, in the order 2, 0, 1, each with a call named for the
/// wall-clock time just before it and one for the time just after.
fn three_ranks() -> Folder {
    play(|| {
        let now = || UNIX_EPOCH.elapsed().unwrap().as_nanos();
        let stream = mock::Clock::new().stream(0);
        kernel(&stream, 1234);
        let before = now();
        drop(scope!("mark", host, label = before));
        drop(scope!("after", host, label = now()));
    });
    let folder = Folder::new();
    for rank in ["2", "0", "1"] {
        succeed(folder.program("", "run.trace.json").env("RANK", rank));
    }
    folder
}

#[test]
fn merge_puts_the_ranks_side_by_side_on_one_clock() {
    let folder = three_ranks();
    let merge = |inputs: &str, out: &str| {
        succeed(&mut folder.gpu_timed(&format!("merge {inputs} -o {out}")));
        folder.text(out)
    };
    let [a, b, c] = [0, 1, 2].map(|rank| format!("run.rank{rank}.trace.json"));
    let text = merge(&format!("{b} {c} {a}"), "job.trace.json");
    assert_eq!(merge(&format!("{a} {b} {c}"), "sorted.trace.json"), text);
    merge(&format!("{a} {b}"), "half.trace.json");
    let again = merge(&format!("{c} half.trace.json"), "again.trace.json");

    for text in [text, again] {
        let trace = Trace::read(&text);
        assert_eq!((trace.slices.len(), trace.arrows.len()), (12, 3));
        let processes = BTreeSet::from_iter(trace.slices.iter().map(|slice| &slice.process));
        assert_eq!(processes.len(), 6, "{processes:?}");
        for (_, [call, work]) in &trace.arrows {
            assert_eq!(call.process.replace(": host", ": devices"), work.process);
            assert_eq!(work.end_ns - work.start_ns, 1234);
        }

        let file: Value = serde_json::from_str(&text).unwrap();
        let origin: u64 = file["otherData"]["origin_unix_ns"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        for rank in 0..3 {
            let [mark, after] = ["mark [", "after ["].map(|name| {
                let mut slices = trace.slices.iter().filter(|it| it.name.starts_with(name));
                let slice = slices
                    .find(|it| it.process.contains(&format!("rank {rank} on")))
                    .unwrap();
                let label = slice.name[name.len()..].trim_end_matches(']');
                (origin + slice.start_ns, label.parse::<u64>().unwrap())
            });
            // The two clocks are read one after the other, and the thread may be held up between.
            let allowed = mark.1 - 50 * MS..after.1 + 50 * MS;
            assert!(allowed.contains(&mark.0), "{} not in {allowed:?}", mark.0);
        }
    }
}

#[test]
fn merge_keeps_nanoseconds_when_a_rank_began_weeks_later() {
    let folder = Folder::new();
    for (rank, origin) in [
        (0, 1_700_000_000_000_000_001u64),
        (1, 1_703_000_000_000_000_004),
    ] {
        let events = serde_json::json!([
            { "ph": "M", "pid": 1, "tid": 0, "ts": 0, "name": "process_name", "args": { "name": "app" } },
            { "ph": "M", "pid": 1, "tid": 3, "ts": 0, "name": "thread_name", "args": { "name": "main" } },
            { "ph": "X", "pid": 1, "tid": 3, "ts": 2.007, "dur": 1, "name": "step", "args": { "measured_ns": 1000 } },
        ]);
        let about = serde_json::json!({ "origin_unix_ns": origin.to_string(), "dropped_calls": 4, "processes": [{ "rank": rank }] });
        let file = serde_json::json!({ "otherData": about, "traceEvents": events });
        folder.put(&format!("{rank}.trace.json"), format!("\u{feff}{file:#}"));
    }
    succeed(&mut folder.gpu_timed("merge 0.trace.json 1.trace.json -o job.trace.json"));
    let text = folder.text("job.trace.json");
    assert_has(&text, r#""ts":2.007,"#);
    assert_has(&text, r#""ts":3000000000002.010,"#);
    assert_eq!(Trace::read(&text).dropped, 8);
}

#[test]
fn merge_refuses_timelines_that_it_cannot_join_and_writes_nothing() {
    let folder = three_ranks();
    let text = folder.text("run.rank0.trace.json");
    folder.put("a.trace.json", &text);
    folder.put("cut.trace.json", &text[..text.len() / 2]);
    folder.put(
        "old.trace.json",
        r#"{"otherData":{"rank":1},"traceEvents":[]}"#,
    );
    folder.put("other.trace.json", r#"{"traceEvents":[]}"#);
    folder.put(
        "odd.trace.json",
        folder.text("run.rank1.trace.json").replace("tid", "x"),
    );
    let before = folder.names();
    for (arguments, cause) in [
        (
            "run.rank0.trace.json -o job.trace.json",
            "same process as a.trace.json",
        ),
        (
            "cut.trace.json -o job.trace.json",
            "cut.trace.json: it is cut off",
        ),
        (
            "old.trace.json -o job.trace.json",
            "does not say when it began",
        ),
        (
            "other.trace.json -o job.trace.json",
            "not a gpu-timed timeline",
        ),
        (
            "odd.trace.json -o job.trace.json",
            "odd.trace.json: it is not a gpu-timed timeline",
        ),
        (
            "run.json -o job.trace.json",
            "cannot merge the timeline a.trace.json with the report run.json",
        ),
        ("-o job.json", "only into a timeline"),
        ("", "only into a timeline"),
        ("-o a.trace.json", "also an input"),
    ] {
        let outcome = run(&mut folder.gpu_timed(&format!("merge a.trace.json {arguments}")));
        assert_eq!(outcome.code, Some(2), "{arguments}");
        assert_has(&outcome.stderr, cause);
    }
    assert_eq!(folder.names(), before);
}
