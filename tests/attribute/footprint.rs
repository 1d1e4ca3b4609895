//! The memory and the stack that timed futures take.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Waker};

use gpu_timed::gpu_timed;

use crate::common::{exclusive, row};

thread_local! {
    /// The bytes that this thread has allocated, less those that it has freed.
    static HELD: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Boxes a future as an executor would, and polls it once.
fn started<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    let _ = future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    future
}

/// The heap that each of many values from `make` holds.
fn bytes_each<T>(mut make: impl FnMut() -> T) -> isize {
    drop(make());
    let before = HELD.get();
    let _kept: Vec<T> = (0..500).map(|_| make()).collect();
    (HELD.get() - before) / 500
}

#[test]
fn a_small_future_does_not_keep_the_room_of_a_large_one_before_it() {
    #[gpu_timed]
    async fn handshake() {
        let buffer = [1u8; 16_000];
        std::future::ready(()).await;
        black_box(&buffer);
    }
    #[gpu_timed]
    async fn idle() {
        std::future::pending::<()>().await;
    }

    let _registry = exclusive();
    for enabled in [true, false] {
        gpu_timed::set_enabled(enabled);
        let each = bytes_each(|| {
            drop(started(handshake()));
            started(idle())
        });
        assert!(each < 2048, "{each} bytes");
    }
}

#[test]
#[allow(clippy::large_types_passed_by_value)]
fn a_large_argument_takes_no_more_room_than_without_the_attribute() {
    async fn plain(block: [u8; 16_000]) {
        black_box(&block);
        std::future::pending::<()>().await;
    }
    #[gpu_timed(bytes = block.len())]
    async fn timed(block: [u8; 16_000]) {
        black_box(&block);
        std::future::pending::<()>().await;
    }

    let _registry = exclusive();
    let without = bytes_each(|| started(plain([0; 16_000])));
    let with = bytes_each(|| started(timed([0; 16_000])));
    assert!(with < without + 2048, "{with} against {without} bytes");
}

/// A future is on the stack once while it is made, with or without the attribute. A second copy
/// would overflow this thread's stack and abort the tests.
#[test]
#[allow(clippy::large_stack_arrays, clippy::large_futures)]
fn a_future_that_takes_most_of_the_stack_still_fits() {
    const SIZE: usize = 1 << 20;
    async fn plain() {
        let buffer = [1u8; SIZE];
        std::future::ready(()).await;
        black_box(&buffer);
    }
    #[gpu_timed]
    async fn timed() {
        let buffer = [1u8; SIZE];
        std::future::ready(()).await;
        black_box(&buffer);
    }
    #[gpu_timed]
    fn returned() -> impl Future<Output = ()> {
        plain()
    }
    fn run<F: Future + 'static>(make: fn() -> F) {
        let thread = std::thread::Builder::new().stack_size(SIZE * 3 / 2);
        let finishes = move || {
            let future = std::pin::pin!(make());
            future
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
        };
        assert!(thread.spawn(finishes).unwrap().join().unwrap());
    }

    let _registry = exclusive();
    run(plain);
    run(timed);
    run(returned);
    let report = gpu_timed::report();
    assert_eq!(
        row(&report, "timed").timed + row(&report, "returned").timed,
        2
    );
}
