//! Counts this program's allocations. The stand-in has its own allocator, so it is left out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub fn allocations(during: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.load(Relaxed);
    during();
    ALLOCATIONS.load(Relaxed) - before
}

/// How many more bytes are allocated afterwards.
pub fn growth(during: impl FnOnce()) -> usize {
    let before = LIVE_BYTES.load(Relaxed);
    during();
    LIVE_BYTES.load(Relaxed).saturating_sub(before)
}
