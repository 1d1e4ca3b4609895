//! The switches that every timed call reads, in one word, so that "off" costs one load.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

static WORD: AtomicU32 = AtomicU32::new(State::UNSTARTED);

/// The flags below, and above them a count of changes by which a thread sees that its copy of the
/// settings is stale.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct State(u32);

impl State {
    /// The settings have not been read yet.
    pub const UNSTARTED: u32 = 1;
    pub const TIMING: u32 = 1 << 1;
    /// Ranges are wanted and a tool listens.
    pub const RANGES: u32 = 1 << 2;
    pub const FILTER: u32 = 1 << 3;
    pub const TRACE: u32 = 1 << 4;
    /// The exit report has begun.
    pub const EXITING: u32 = 1 << 5;
    /// This is a forked child: any lock may be held for good, and the driver is unusable.
    pub const FORKED: u32 = 1 << 6;
    const CHANGE: u32 = 1 << 7;
    pub const FINAL: u32 = Self::EXITING | Self::FORKED;

    /// Never the word's value once a call has got past [`State::is_idle`].
    pub const UNSEEN: Self = Self(0);

    #[inline]
    pub fn load() -> Self {
        Self(WORD.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn has(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    pub fn is_idle(self) -> bool {
        cfg!(gpu_timed_off) || !self.has(Self::UNSTARTED | Self::TIMING | Self::RANGES)
    }

    /// Differs after each change of the settings and each reset.
    pub fn generation(self) -> u32 {
        self.0 / Self::CHANGE
    }

    fn change(flags: impl Fn(u32) -> u32) {
        let next = |word: u32| {
            let count = (word & !(Self::CHANGE - 1)).wrapping_add(Self::CHANGE);
            Some(count | flags(word & (Self::CHANGE - 1)))
        };
        let _ = WORD.fetch_update(Ordering::AcqRel, Ordering::Acquire, next);
    }
}

/// Sets the flags that the settings decide, unless the process is past using them.
pub(crate) fn publish(flags: u32) {
    State::change(|old| if old & State::FINAL == 0 { flags } else { old });
}

/// Makes every thread look at the settings and the registry again.
pub(crate) fn touch() {
    State::change(|old| old);
}

/// Ends recording for good. Safe to call from a fork handler.
pub(crate) fn end(reason: u32) {
    State::change(|old| old & (State::FINAL | State::TRACE) | reason);
}

#[inline]
pub(crate) fn is_forked() -> bool {
    State::load().has(State::FORKED)
}

/// Whether the program's own ranges and marks should reach a tool.
pub(crate) fn ranges_wanted() -> bool {
    if State::load().has(State::UNSTARTED) {
        crate::scope::muted(crate::lifecycle::start);
    }
    State::load().has(State::RANGES)
}

/// A number from 1 up that no other thread has had. Unlike `ThreadId`, it can be read while
/// thread-locals are being destroyed.
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}

/// Runs `work` and puts `errno` back, which the program may be about to read. The driver, the
/// loader and a contended lock all change it.
#[inline(always)]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let before = errno::errno();
    let result = work();
    errno::set_errno(before);
    result
}

/// Locks without regard to poison: one panic must not become a panic in every timed call.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
