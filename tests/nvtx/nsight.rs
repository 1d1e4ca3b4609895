//! What the real Nsight Systems records, read back from its SQLite export.

use std::pin::pin;
use std::process::Command;
use std::thread;

use gpu_timed::nvtx::{self, Color, Range};
use serde_json::Value;

use crate::child;
use crate::timed_calls::{inner, outer, poll, task};

// Values of `NVTX_EVENTS.eventType`.
const MARK: u64 = 34;
const PUSH_POP: u64 = 59;
const START_END: u64 = 60;

const QUERY: &str = "
    SELECT e.eventType AS kind, coalesce(s.value, e.text) AS name, e.color, e.start, e.end,
           e.globalTid AS thread, e.endGlobalTid AS end_thread
    FROM NVTX_EVENTS e
    LEFT JOIN StringIds s ON s.id = e.textId
    JOIN NVTX_EVENTS d ON d.eventType = 75 AND d.domainId = e.domainId AND d.text = 'gpu-timed'
    WHERE e.eventType <> 75 ORDER BY e.start";

/// The events of the `gpu-timed` domain in order of their start.
fn profile(options: &[&str], scenario: impl FnOnce()) -> Vec<Value> {
    child::play(scenario);
    let folder = tempfile::tempdir().unwrap();
    let nsys = "nsys profile --trace=nvtx --sample=none --cpuctxsw=none --export=sqlite -o run";
    let nsys: Vec<_> = nsys.split(' ').chain(options.iter().copied()).collect();
    child::succeed(
        child::command(&nsys)
            .current_dir(&folder)
            .env("HOME", folder.path()),
    );

    let mut sqlite = Command::new("sqlite3");
    sqlite
        .current_dir(&folder)
        .args(["-json", "run.sqlite", QUERY]);
    serde_json::from_slice(&child::succeed(&mut sqlite).stdout).expect("no events")
}

#[track_caller]
fn assert_shows(events: &[Value], expected: &[(u64, &str, Color)]) {
    let shown = events.iter().map(|event| {
        let (kind, color) = (event["kind"].as_u64(), event["color"].as_u64());
        (
            kind.unwrap(),
            event["name"].as_str().unwrap(),
            color.unwrap(),
        )
    });
    let expected = expected
        .iter()
        .map(|&(kind, name, color)| (kind, name, color.argb().into()));
    assert_eq!(shown.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

fn encloses(outer: &Value, inner: &Value) -> bool {
    let time = |event: &Value, field| event[field].as_u64().unwrap();
    time(outer, "start") <= time(inner, "start") && time(inner, "end") <= time(outer, "end")
}

#[test]
#[ignore = "needs Nsight Systems and sqlite3"]
fn users_ranges_and_marks_arrive_with_their_text_and_color() {
    let unregistered = "long ".repeat(60);
    let events = profile(&[], || {
        let _outer = Range::new("naïve 层").color(Color::VIOLET).push();
        drop(Range::new("a\0b").color(Color::rgb(0x123456)).push());
        nvtx::mark("halfway");
        drop(Range::new(&unregistered).color(Color::RED).push());

        let mut request = Range::new("request").color(Color::GREEN_2);
        request.start();
        request.start();
        thread::spawn(move || request.end()).join().unwrap();
    });
    assert_shows(
        &events,
        &[
            (PUSH_POP, "naïve 层", Color::VIOLET),
            (PUSH_POP, "a\u{FFFD}b", Color::rgb(0x123456)),
            (MARK, "halfway", Color::from_name("halfway")),
            (PUSH_POP, &unregistered, Color::RED),
            (START_END, "request", Color::GREEN_2),
            (START_END, "request", Color::GREEN_2),
        ],
    );
    assert!(encloses(&events[0], &events[1]) && !encloses(&events[1], &events[3]));
    assert!(encloses(&events[0], &events[5]) && !encloses(&events[4], &events[5]));
    assert!(events[5]["end_thread"].is_u64());
    assert_ne!(events[5]["end_thread"], events[5]["thread"]);
}

fn assert_shows_outer(events: &[Value]) {
    let expected = [
        (PUSH_POP, "outer", Color::RED),
        (PUSH_POP, "inner", Color::from_name("inner")),
        (PUSH_POP, "block [7]", Color::rgb(0x123456)),
    ];
    assert_shows(events, &expected);
}

#[test]
#[ignore = "needs Nsight Systems and sqlite3"]
fn timed_calls_nest_with_their_names_and_colors() {
    for mode in ["--env-var=GPU_TIMED=on", "--env-var=GPU_TIMED=nvtx"] {
        let events = profile(&[mode], outer);
        assert_shows_outer(&events);
        assert!(encloses(&events[0], &events[1]) && encloses(&events[0], &events[2]));
        assert!(events[1]["end"].as_u64() <= events[2]["start"].as_u64());
    }
}

#[test]
#[ignore = "needs Nsight Systems and sqlite3"]
fn an_async_call_is_one_range_across_threads() {
    let events = profile(&[], || {
        let mut moved = pin!(task("moved"));
        poll(moved.as_mut());
        thread::scope(|scope| drop(scope.spawn(|| poll(moved))));
    });
    assert_shows(
        &events,
        &[
            (START_END, "task [moved]", Color::from_name("task")),
            (PUSH_POP, "inner", Color::from_name("inner")),
        ],
    );
    assert!(encloses(&events[0], &events[1]));
    assert_eq!(events[0]["end_thread"], events[1]["thread"]);
    assert_ne!(events[0]["thread"], events[1]["thread"]);
}

#[test]
#[ignore = "needs Nsight Systems and sqlite3"]
fn a_capture_can_start_on_an_annotated_function() {
    let options = [
        "--capture-range=nvtx",
        "--nvtx-capture=outer@gpu-timed",
        "--capture-range-end=stop",
    ];
    let events = profile(&options, || {
        inner();
        outer();
        inner();
    });
    assert_shows_outer(&events);
}
