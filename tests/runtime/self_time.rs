//! Each stretch of a stream's time is the self time of one call, and each call is counted once.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::sync::Barrier;
use std::task::{Context, Waker};

use gpu_timed::report::Reason;
use gpu_timed::{Parent, gpu_timed, mock, report, scope};

use crate::common::*;
use crate::{stream, work};

type Job = Pin<Box<dyn Future<Output = ()>>>;

fn poll(future: Pin<&mut (impl Future + ?Sized)>) -> bool {
    future
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

/// Launches half of its work in each of two polls.
#[gpu_timed]
async fn halves(stream: &mock::Stream, length: u64) {
    stream.launch(micros(length / 2));
    tokio::task::yield_now().await;
    stream.launch(micros(length / 2));
}

#[test]
fn overlapping_async_callees_come_off_by_what_they_cover_together() {
    let (_registry, stream) = (exclusive(), stream());
    {
        let _request = scope!("request", stream = &stream);
        stream.launch(micros(1));
        let (mut first, mut second) = (pin!(halves(&stream, 20)), pin!(halves(&stream, 200)));
        assert!(!poll(first.as_mut()) && !poll(second.as_mut()));
        assert!(poll(first) && poll(second));
        stream.launch(micros(2));
        work(&stream, 4);
    }
    assert_eq!(time(&report(), "request").self_ns, 3000);
}

#[test]
fn a_sibling_that_panics_changes_nothing_for_the_others() {
    let (_registry, stream, turn) = (exclusive(), stream(), Barrier::new(2));
    let frame = scope!("frame", stream = &stream);
    let parent = Parent::current();
    std::thread::scope(|threads| {
        let bad = threads.spawn(|| {
            let _parent = parent.enter();
            let _bad = scope!("bad");
            let _ = (turn.wait(), turn.wait());
            std::panic::resume_unwind(Box::new(()));
        });
        turn.wait();
        work(&stream, 100);
        turn.wait();
        bad.join().unwrap_err();
    });
    drop(frame);
    let report = report();
    assert_eq!(
        (
            time(&report, "frame").total_ns,
            time(&report, "frame").self_ns
        ),
        (100_000, 0)
    );
    assert_eq!(untimed(row(&report, "frame/bad"), Reason::Error), 1);
}

#[test]
fn indirect_recursion_has_its_own_time_and_work_and_one_total() {
    #[gpu_timed(flops = length)]
    fn sequential(stream: &mock::Stream, length: u64, is_nested: bool) {
        stream.launch(micros(length));
        if is_nested {
            let _block = scope!("block");
            sequential(stream, 10, false);
        }
    }
    let _registry = exclusive();
    sequential(&stream(), 1, true);
    let report = report();
    let (row, outer) = (row(&report, "sequential"), time(&report, "sequential"));
    assert_eq!(
        (row.calls, row.recursive_calls, row.flops),
        (1, 1, Some(11.0))
    );
    assert_eq!((outer.total_ns, outer.self_ns), (11_000, 11_000));
    assert_eq!(time(&report, "sequential/block").self_ns, 0);
}

#[test]
fn follow_up_jobs_are_calls_however_long_the_chain() {
    let (_registry, stream) = (exclusive(), stream());
    let mut parent = Parent::current();
    for _ in 0..1000 {
        let _entered = parent.enter();
        let _job = scope!("job", stream = &stream);
        stream.launch(micros(1));
        parent = Parent::current();
    }
    let report = report();
    assert_eq!(paths(&report), ["job"]);
    assert_eq!(
        (row(&report, "job").calls, time(&report, "job").self_ns),
        (1000, 1_000_000)
    );
}

#[test]
fn a_task_that_spawns_itself_is_no_recursion() {
    thread_local!(static QUEUE: RefCell<Vec<Job>> = RefCell::default());
    #[gpu_timed]
    fn tick(stream: mock::Stream, left: u32) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(async move {
            stream.launch(micros(1));
            if left > 1 {
                let next = tick(stream.clone(), left - 1);
                QUEUE.with_borrow_mut(|queue| queue.push(next));
            }
        })
    }
    let (_registry, stream) = (exclusive(), stream());
    let executor = scope!("executor", stream = &stream);
    let mut next = Some(tick(stream.clone(), 1000));
    while let Some(mut job) = next {
        assert!(poll(job.as_mut()));
        next = QUEUE.with_borrow_mut(Vec::pop);
    }
    drop(executor);
    let report = report();
    let tick = row(&report, "executor/tick");
    assert_eq!((tick.calls, tick.recursive_calls), (1000, 0));
    assert_eq!(time(&report, "executor/tick").self_ns, 1_000_000);
    assert_eq!(time(&report, "executor").self_ns, 0);
}

#[test]
fn a_dropped_future_stays_out_of_times_and_rates() {
    #[gpu_timed(bytes = 1000)]
    async fn upload(stream: &mock::Stream, has_turn: bool) {
        if !has_turn {
            std::future::pending::<()>().await;
        }
        stream.launch(micros(1000));
    }
    let (_registry, stream) = (exclusive(), stream());
    (0..100).for_each(|call| _ = poll(pin!(upload(&stream, call % 10 == 9))));
    let report = report();
    let row = row(&report, "upload");
    assert_eq!(
        (row.timed, untimed(row, Reason::Cancelled), row.bytes),
        (10, 90, Some(10_000.0))
    );
    assert_eq!(time(&report, "upload").min_ns, 1_000_000);
    assert!(note(&report, "cancelled").starts_with("upload: 90 calls"));
}

#[test]
fn a_call_that_holds_the_work_of_another_thread_is_marked() {
    let (_registry, stream, turn) = (exclusive(), stream(), Barrier::new(2));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let _tiny = scope!("tiny", stream = &stream);
            stream.launch(micros(1));
            let _ = (turn.wait(), turn.wait());
        });
        turn.wait();
        work(&stream, 100);
        turn.wait();
    });
    drop(scope!("alone", stream = &stream));
    let report = report();
    assert_eq!(row(&report, "tiny").overlapped_ns, 101_000);
    assert_eq!(row(&report, "alone").overlapped_ns, 0);
    let mut table = Vec::new();
    report
        .write(gpu_timed::report::Format::Text, &mut table)
        .unwrap();
    let table = String::from_utf8(table).unwrap();
    assert!(
        table.contains("tiny ‖") && table.contains("‖ ran beside"),
        "{table}"
    );
    assert!(note(&report, "overlap").starts_with("tiny, work:"));
}

#[test]
fn a_call_that_begins_in_a_pause_hands_on_its_stream() {
    let (_registry, stream) = (exclusive(), stream());
    gpu_timed::set_enabled(false);
    let unused = || -> u32 { panic!("a label is of no use in a pause") };
    let train = scope!("train", stream = &stream, label = unused());
    for index in 0..70 {
        gpu_timed::set_enabled(index >= 20);
        let _step = scope!("step");
        stream.launch(micros(1));
    }
    drop(train);
    let report = report();
    assert_eq!(
        (row(&report, "step").calls, time(&report, "step").total_ns),
        (50, 50_000)
    );
    assert!(report.notes.is_empty(), "{:?}", report.notes);
}
