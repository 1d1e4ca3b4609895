//! The call tree across threads: pools that run one job inside another, `Parent` and `root`.

use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use gpu_timed::report::{Backend, Reason, StreamSource};
use gpu_timed::{Parent, Report, gpu_timed, mock, report, scope, snapshot};
use rayon::prelude::*;

use crate::common::*;
use crate::{stream, work};

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap()
}

fn has_note(report: &Report, kind: &str) -> bool {
    report.notes.iter().any(|note| note.kind == kind)
}

#[test]
fn a_call_that_a_waiting_worker_runs_on_another_stream_is_no_recursion() {
    #[gpu_timed]
    fn request(stream: &mock::Stream) {
        while rayon::yield_now() == Some(rayon::Yield::Executed) {}
        stream.launch(micros(1000));
    }
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let streams: Vec<_> = (0..64).map(|_| clock.stream(0)).collect();
    pool(4).install(|| streams.par_iter().with_max_len(1).for_each(request));
    let report = report();
    assert_eq!(paths(&report), ["request"]);
    let (row, time) = (row(&report, "request"), time(&report, "request"));
    assert_eq!((row.calls, row.recursive_calls), (64, 0));
    assert_eq!((time.total_ns, time.self_ns), (64_000_000, 64_000_000));
}

#[test]
fn recursion_onto_another_device_goes_beside_the_running_call() {
    #[gpu_timed]
    fn stage(stream: &mock::Stream, rest: &[mock::Stream]) {
        work(stream, 5000);
        if let [next, rest @ ..] = rest {
            stage(next, rest);
        }
    }
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let first = clock.stream(0);
    let _run = scope!("run", host);
    stage(&first, &[clock.stream(1), clock.stream(2), first.clone()]);
    let report = report();
    let figures = |row: &&gpu_timed::report::Row| {
        (
            row.device,
            row.calls,
            row.recursive_calls,
            row.time.as_ref().unwrap().total_ns,
        )
    };
    assert_eq!(
        rows(&report, "run/stage")
            .iter()
            .map(figures)
            .collect::<Vec<_>>(),
        [
            (Some(0), 1, 1, 10_000_000),
            (Some(1), 1, 0, 5_000_000),
            (Some(2), 1, 0, 5_000_000)
        ]
    );
}

#[test]
fn recursion_with_another_label_on_the_same_stream_is_a_callee() {
    #[gpu_timed(label = depth)]
    fn nest(stream: &mock::Stream, depth: u32) {
        stream.launch(micros(1000));
        if depth > 0 {
            nest(stream, depth - 1);
        }
    }
    let _registry = exclusive();
    nest(&stream(), 1);
    let report = report();
    let times = |path| (time(&report, path).total_ns, time(&report, path).self_ns);
    assert_eq!(times("nest [1]"), (2_000_000, 1_000_000));
    assert_eq!(times("nest [1]/nest [0]"), (1_000_000, 1_000_000));
}

#[test]
fn a_root_job_takes_neither_the_caller_nor_the_stream_of_the_call_that_runs_it() {
    #[gpu_timed(root)]
    fn tokenize() {
        drop(scope!("split"));
    }
    #[gpu_timed]
    fn decode(stream: &mock::Stream) {
        stream.launch(micros(1000));
        rayon::yield_now();
        drop(scope!("after"));
    }
    let (_registry, stream) = (exclusive(), stream());
    pool(1).install(|| {
        rayon::scope(|jobs| {
            jobs.spawn(|_| tokenize());
            decode(&stream);
        })
    });
    let report = report();
    assert_eq!(
        paths(&report),
        ["decode", "decode/after", "tokenize", "tokenize/split"]
    );
    let clocks =
        ["tokenize", "tokenize/split", "decode/after"].map(|path| row(&report, path).backend);
    assert_eq!(clocks, [Backend::Host, Backend::Host, Backend::Mock]);
}

#[test]
fn work_in_a_pool_keeps_its_caller_and_stream_through_a_parent() {
    let (_registry, stream, turns) = (exclusive(), stream(), Mutex::new(()));
    for _ in 0..10 {
        let _frame = scope!("frame", stream = stream);
        stream.launch(micros(500));
        let parent = Parent::current();
        (0..4).into_par_iter().for_each(|_| {
            let (_parent, _turn) = (parent.enter(), turns.lock());
            let _tile = scope!("tile");
            stream.launch(micros(1000));
        });
    }
    let report = report();
    assert_eq!(
        row(&report, "frame/tile").stream_source,
        StreamSource::Current
    );
    assert_eq!(time(&report, "frame/tile").self_ns, 40_000_000);
    assert_eq!(time(&report, "frame").self_ns, 5_000_000);
    assert!(!has_note(&report, "overlap"), "{:?}", report.notes);
}

/// Four callees that are all open at once, each of which then does `work`.
fn side_by_side(work: impl Fn() + Sync) {
    let (parent, all) = (Parent::current(), Barrier::new(4));
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let _parent = parent.enter();
                let _tile = scope!("tile");
                all.wait();
                work();
                all.wait();
            });
        }
    });
}

#[test]
fn callees_that_overlap_come_off_the_self_time_once() {
    let (_registry, stream) = (exclusive(), stream());
    for _ in 0..200 {
        let _frame = scope!("frame", stream = stream, sample = 3);
        stream.launch(micros(10_000));
        side_by_side(|| stream.launch(micros(1000)));
    }
    let report = report();
    assert_eq!(time(&report, "frame/tile").mean_ns, 4_000_000);
    let frame = time(&report, "frame");
    assert_eq!(
        (frame.total_ns, frame.self_ns),
        (200 * 14_000_000, 200 * 10_000_000)
    );
    assert!(note(&report, "overlap").contains("tile"));
}

#[test]
fn callees_that_overlap_on_the_host_leave_the_caller_its_own_time() {
    let _registry = exclusive();
    {
        let _frame = scope!("frame");
        thread::sleep(Duration::from_millis(20));
        side_by_side(|| thread::sleep(Duration::from_millis(30)));
    }
    let report = report();
    let frame = time(&report, "frame");
    assert!(
        (20_000_000..=frame.total_ns - 30_000_000).contains(&frame.self_ns),
        "{frame:?}"
    );
}

#[test]
fn unrelated_calls_that_overlap_on_one_stream_get_a_note_with_the_remedy() {
    let (_registry, stream) = (exclusive(), stream());
    {
        let _frame = scope!("frame", stream = stream);
        thread::scope(|threads| drop(threads.spawn(|| work(&stream, 1000))));
    }
    let note = note(&report(), "overlap");
    assert!(
        note.starts_with("frame, work:") && note.contains("Parent"),
        "{note}"
    );
}

#[test]
fn a_callee_that_outlasts_its_parent_is_under_it_and_not_taken_off_its_time() {
    let (_registry, stream) = (exclusive(), stream());
    let submit = scope!("submit", stream = stream);
    stream.launch(micros(100));
    let parent = Parent::current();
    drop(submit);
    thread::scope(|threads| {
        threads.spawn(|| {
            let _parent = parent.enter();
            work(&stream, 1000);
        });
    });
    let report = report();
    assert_eq!(time(&report, "submit/work").total_ns, 1_000_000);
    assert_eq!(time(&report, "submit").self_ns, 100_000);
}

#[test]
fn a_parent_keeps_its_path_over_a_reset_and_folds_recursion() {
    fn divide(stream: &mock::Stream, depth: u32) {
        let _call = scope!("divide", stream = stream);
        let parent = Parent::current();
        let half = || {
            let _parent = parent.enter();
            if depth == 0 {
                work(stream, 10)
            } else {
                divide(stream, depth - 1)
            }
        };
        rayon::join(half, half);
    }
    let (_registry, stream) = (exclusive(), stream());
    let outer = scope!("outer", label = "a");
    let parent = Parent::current();
    drop(outer);
    gpu_timed::reset();
    let _parent = parent.enter();
    divide(&stream, 3);
    let report = report();
    assert_eq!(
        paths(&report),
        ["outer [a]/divide", "outer [a]/divide/work"]
    );
    assert_eq!(row(&report, "outer [a]/divide").recursive_calls, 14);
    assert_eq!(time(&report, "outer [a]/divide").self_ns, 0);
}

#[test]
fn spawned_and_blocking_tasks_keep_their_caller_and_stream() {
    #[gpu_timed]
    async fn upload() {
        tokio::task::yield_now().await;
        drop(scope!("copy"));
    }
    #[gpu_timed]
    async fn serve(stream: &mock::Stream) {
        tokio::spawn(Parent::current().wrap(upload()))
            .await
            .unwrap();
        let (parent, stream) = (Parent::current(), stream.clone());
        let blocking = tokio::task::spawn_blocking(move || {
            let _parent = parent.enter();
            work(&stream, 700);
        });
        blocking.await.unwrap();
    }
    let _registry = exclusive();
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    runtime.block_on(serve(&stream()));
    let report = report();
    assert_eq!(
        paths(&report),
        ["serve", "serve/upload", "serve/upload/copy", "serve/work"]
    );
    assert!(report.rows.iter().all(|row| row.backend == Backend::Mock));
    assert_eq!(
        (
            time(&report, "serve").total_ns,
            time(&report, "serve").self_ns
        ),
        (700_000, 0)
    );
}

#[test]
fn the_callees_of_an_open_or_failed_call_stay_out_of_the_self_time() {
    for on_device in [true, false] {
        let (_registry, clock) = (exclusive(), mock::Clock::new());
        let stream = clock.stream(0);
        let spend = |millis| match on_device {
            true => stream.launch(Duration::from_millis(millis)),
            false => thread::sleep(Duration::from_millis(millis)),
        };
        let epoch = |steps| {
            let epoch = scope!("epoch", stream = on_device.then_some(&stream));
            spend(5);
            (0..steps).for_each(|_| (scope!("step"), spend(2)).1);
            epoch
        };
        drop(epoch(1));
        let failing = std::panic::AssertUnwindSafe(|| {
            let _epoch = epoch(5);
            std::panic::resume_unwind(Box::new(()))
        });
        std::panic::catch_unwind(failing).unwrap_err();
        let _open = epoch(10);
        clock.advance(Duration::from_secs(1));
        let report = snapshot();
        let (row, time) = (row(&report, "epoch"), time(&report, "epoch"));
        assert_eq!(
            [Reason::Pending, Reason::Error].map(|it| untimed(row, it)),
            [1, 1]
        );
        for time in [time]
            .into_iter()
            .chain(row.host.as_ref().filter(|_| !on_device))
        {
            assert!(
                (5_000_000..=time.total_ns - 2_000_000).contains(&time.self_ns),
                "{time:?}"
            );
        }
    }
}

#[test]
fn open_async_calls_leave_a_stream_its_places_for_plain_ones() {
    #[gpu_timed]
    async fn connection(stream: &mock::Stream) {
        std::hint::black_box(stream);
        std::future::pending().await
    }
    let (_registry, stream) = (exclusive(), stream());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let mut open: Vec<_> = (0..10_000).map(|_| Box::pin(connection(&stream))).collect();
    assert!(
        open.iter_mut()
            .all(|it| it.as_mut().poll(&mut context).is_pending())
    );
    (0..100).for_each(|_| work(&stream, 10));
    let report = report();
    assert_eq!(
        (row(&report, "work").timed, time(&report, "work").total_ns),
        (100, 1_000_000)
    );
    assert!(!has_note(&report, "overlap"));
}

#[test]
fn nothing_is_pending_or_lost_after_a_flush_beside_snapshots() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    thread::scope(|threads| {
        let calls = || {
            let stream = clock.stream(0);
            for call in 0..2000 {
                let _step = scope!("step", label = call % 7);
                work(&stream, 1);
            }
        };
        let workers = [(); 4].map(|()| threads.spawn(calls));
        while !workers.iter().all(|worker| worker.is_finished()) {
            snapshot();
        }
    });
    gpu_timed::flush();
    let report = snapshot();
    assert!(
        report.rows.iter().all(|row| row.untimed.is_empty()),
        "{report:?}"
    );
    assert_eq!(
        report.rows.iter().map(|row| row.timed).sum::<u64>(),
        4 * 2000 * 2
    );
}

#[test]
fn errno_survives_timed_calls_beside_snapshots() {
    #[gpu_timed(label = label)]
    fn close_nothing(stream: Option<&mock::Stream>, label: u32) -> i32 {
        // SAFETY: no descriptor has this number.
        unsafe { libc::close(-1) }
    }
    let (_registry, stream) = (exclusive(), stream());
    thread::scope(|threads| {
        let workers = [None, Some(&stream)].map(|stream| {
            threads.spawn(move || {
                for call in 0..30_000 {
                    assert_eq!(close_nothing(stream, call % 100), -1);
                    assert_eq!(
                        std::io::Error::last_os_error().raw_os_error(),
                        Some(libc::EBADF)
                    );
                }
            })
        });
        while !workers.iter().all(|worker| worker.is_finished()) {
            snapshot();
        }
    });
}

#[test]
fn the_callees_of_a_stolen_call_are_its_own() {
    fn request(stream: &mock::Stream, label: &str, stolen: Option<&mock::Stream>) {
        let _request = scope!("request", stream = stream, label = label);
        stream.launch(micros(1));
        let _layer = scope!("layer");
        stream.launch(micros(10));
        stolen.inspect(|other| request(other, "b", None));
    }
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    request(&clock.stream(0), "a", Some(&clock.stream(0)));
    let report = report();
    for label in ["a", "b"] {
        assert_eq!(time(&report, &format!("request [{label}]")).self_ns, 1000);
        assert_eq!(
            time(&report, &format!("request [{label}]/layer")).total_ns,
            10_000
        );
    }
}

#[test]
fn a_parent_that_is_taken_before_any_timed_call_keeps_the_current_stream() {
    crate::program::succeed(&[("GPU_TIMED_QUIET", "1")], || {
        let _current = gpu_timed::use_stream(&stream());
        let parent = Parent::current();
        let work = move || {
            let _parent = parent.enter();
            drop(scope!("step"));
        };
        thread::spawn(work).join().unwrap();
        assert_eq!(row(&report(), "step").backend, Backend::Mock);
    });
}

#[test]
fn a_callee_that_is_running_when_its_caller_returns_counts_up_to_there() {
    let (_registry, stream, step) = (exclusive(), stream(), Barrier::new(2));
    let frame = scope!("frame", stream = stream);
    stream.launch(micros(100));
    let parent = Parent::current();
    thread::scope(|threads| {
        threads.spawn(|| {
            let (_parent, _call) = (parent.enter(), scope!("straggler"));
            step.wait();
            step.wait();
            stream.launch(micros(5000));
        });
        step.wait();
        work(&stream, 1000);
        drop(frame);
        step.wait();
    });
    let report = report();
    assert_eq!(
        (
            time(&report, "frame").total_ns,
            time(&report, "frame").self_ns
        ),
        (1_100_000, 100_000)
    );
}

#[test]
fn self_time_on_several_streams_of_one_device_is_that_of_the_longest() {
    let (_registry, clock) = (exclusive(), mock::Clock::new());
    let streams = [clock.stream(0), clock.stream(0)];
    {
        let _outer = scope!("outer", streams = streams);
        streams.iter().for_each(|stream| stream.launch(micros(6)));
        let _inner = scope!("inner", streams = streams);
        streams.iter().for_each(|stream| stream.launch(micros(4)));
    }
    assert_eq!(time(&report(), "outer").self_ns, 6000);
}
