//! The CUDA cases on the tests' stand-in driver, which can also count what it is asked.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use stand_in::{Control, Setting};

use crate::Result;
use crate::cuda::Cuda;
use crate::device::{CALLS, Device, timed_steps};
use crate::measure::table;

const NAME: &str = "CUDA stand-in at 2.5 µs a record (not a GPU)";

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

fn print_counts(cuda: &Cuda, driver: Control) {
    let calls = 8 * CALLS;
    let batch = || (0..8).for_each(|_| timed_steps(cuda.stream()));
    batch();
    driver.set(Setting::ForgetCalls);
    ALLOCATIONS.set(0);
    batch();
    let allocations = ALLOCATIONS.get();

    let mut counts = [
        ("Event records", "EventRecord"),
        ("Capture checks", "StreamIsCapturing"),
        ("Event queries", "EventQuery"),
        ("Stream queries", "StreamQuery"),
        ("Elapsed-time readings", "ElapsedTime"),
        ("Readings of the current context and its id", "CtxGet"),
        ("Exchanges of the thread's capture mode", "CaptureMode"),
        ("Event creations", "EventCreate"),
        ("Waits", "Synchronize"),
    ]
    .map(|(name, function)| (name, driver.calls(function)))
    .to_vec();
    let listed: u64 = counts.iter().map(|(_, count)| count).sum();
    counts.push(("Other driver calls", driver.calls("") - listed));
    counts.push(("**All driver calls**", driver.calls("")));
    counts.push(("Allocations", allocations));

    table(
        &format!("What a warm call does: {NAME}"),
        &["Work", "Per call"],
    );
    for (name, count) in counts {
        println!("| {name} | {:.3} |", count as f64 / calls as f64);
    }
}

pub fn run() -> Result {
    let driver = Control::cuda();
    driver.set(Setting::RecordCost(Duration::from_nanos(2_500)));
    let cuda = Cuda::open()?;
    print_counts(&cuda, driver);
    cuda.measure(NAME)
}
