//! What the driver keeps for each host thread.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Handle;
use super::capture::Mode;

// None has a destructor: the driver must answer in exit handlers and in other destructors.
thread_local! {
    static ID: Cell<u64> = const { Cell::new(0) };
    static CONTEXTS: ManuallyDrop<RefCell<Vec<Handle>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    pub static CAPTURE_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
    pub static ENTRY_POINT: Cell<&'static str> = const { Cell::new("") };
    pub static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
    pub static HIP_DEVICE: Cell<usize> = const { Cell::new(0) };
    pub static HIP_LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

pub fn id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if ID.get() == 0 {
        ID.set(NEXT.fetch_add(1, Relaxed));
    }
    ID.get()
}

pub fn context() -> Option<Handle> {
    CONTEXTS.with(|stack| stack.borrow().last().copied())
}

pub fn push_context(context: Handle) {
    CONTEXTS.with(|stack| stack.borrow_mut().push(context));
}

pub fn pop_context() -> Option<Handle> {
    CONTEXTS.with(|stack| stack.borrow_mut().pop())
}
