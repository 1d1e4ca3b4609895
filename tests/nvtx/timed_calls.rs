//! The ranges that timed calls make, and the switches.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::{mem, panic, thread};

use gpu_timed::nvtx::{self, Color, Range};
use gpu_timed::{gpu_timed, scope};

use crate::fake_tool::{watch, watch_with};

#[gpu_timed(color = Color::RED)]
pub fn outer() {
    inner();
    let _block = scope!("block", color = 0x123456, label = 7);
}

#[gpu_timed]
pub fn inner() {}

const OUTER: [&str; 6] = [
    "push outer",
    "push inner",
    "pop inner",
    "push block [7]",
    "pop block [7]",
    "pop outer",
];

/// Completes at its second poll.
#[gpu_timed(label = name)]
pub async fn task(name: &str) {
    let mut polled = false;
    poll_fn(|_| {
        if mem::replace(&mut polled, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    inner();
}

pub fn poll(future: Pin<&mut impl Future>) {
    let _ = future.poll(&mut Context::from_waker(Waker::noop()));
}

#[test]
fn names_are_registered_once_for_all_calls_and_threads() {
    let log = watch(|| {
        outer();
        thread::spawn(outer).join().unwrap();
        gpu_timed::reset();
        outer();
    });
    assert_eq!(log.events(), OUTER.repeat(3));
    assert_eq!(log.of("register").len(), 3);
    assert!(log.of("push").iter().all(|call| call.registered));
}

#[test]
fn ranges_stay_balanced_however_a_call_ends() {
    #[gpu_timed]
    fn recurses_then_unwinds(depth: u32) {
        if depth == 0 {
            panic::resume_unwind(Box::new(()));
        }
        recurses_then_unwinds(depth - 1);
    }

    let log = watch(|| {
        panic::catch_unwind(|| recurses_then_unwinds(100)).unwrap_err();

        let (first, second) = (scope!("first"), scope!("second"));
        drop(first);
        drop(second);

        let begun_on = (scope!("on"), Range::new("on").push());
        gpu_timed::set_enabled(false);
        drop(begun_on);
        let begun_off = (scope!("off"), Range::new("off").push());
        gpu_timed::set_enabled(true);
        drop(begun_off);
    });
    let events = log.events();
    assert_eq!(events[0], "push recurses_then_unwinds");
    let last = ["push first", "push second", "pop second", "pop first"];
    let last = [last, ["push on", "push on", "pop on", "pop on"]].concat();
    assert_eq!(events[events.len() - 8..], last);
}

#[test]
fn calls_left_out_by_sampling_are_ranges_and_filtered_ones_are_not() {
    #[gpu_timed(sample = 1000)]
    fn sampled() {}

    let filter = [("GPU_TIMED_FILTER", "-nvtx::timed_calls::inner")];
    let log = watch_with(&filter, || {
        (0..50).for_each(|_| sampled());
        inner();
    });
    assert_eq!(log.events(), ["push sampled", "pop sampled"].repeat(50));
}

#[test]
fn async_calls_close_their_own_range_once() {
    let log = watch(|| {
        drop(task("never polled"));
        let mut moved = pin!(task("moved"));
        let mut cancelled = Box::pin(task("cancelled"));
        poll(moved.as_mut());
        poll(cancelled.as_mut());
        thread::scope(|scope| drop(scope.spawn(|| poll(moved))));
    });
    let expected = [
        "start task [moved]",
        "start task [cancelled]",
        "push inner",
        "pop inner",
        "end task [moved]",
        "end task [cancelled]",
    ];
    assert_eq!(log.events(), expected);
    assert_ne!(log.of("start")[0].thread, log.of("end")[0].thread);
}

#[test]
fn ranges_only_mode_times_nothing() {
    let log = watch_with(&[("GPU_TIMED", "nvtx")], || {
        outer();
        assert!(gpu_timed::snapshot().rows.is_empty());
    });
    assert_eq!(log.events(), OUTER);
}

#[test]
fn off_does_not_even_load_the_tool() {
    let log = watch_with(&[("GPU_TIMED", "off")], || {
        outer();
        let mut range = Range::new("range");
        let _pushed = range.push();
        range.start();
        nvtx::mark("mark");
    });
    assert!(log.0.is_empty(), "{log:?}");
}

#[test]
fn a_forked_child_does_not_call_the_tool() {
    let log = watch(|| {
        let mut range = Range::new("range");
        range.start();
        let open = (scope!("scope"), range.push());
        // SAFETY: the child uses only this crate, which takes no lock after a fork, and `_exit`.
        unsafe {
            if libc::fork() == 0 {
                outer();
                nvtx::mark("child");
                drop((open, range));
                libc::_exit(0);
            }
            let mut status = -1;
            libc::wait(&raw mut status);
            assert_eq!(status, 0);
        }
    });
    assert_eq!(log.events().len(), 6, "{log:?}");
}
