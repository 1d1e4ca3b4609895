//! The switches that every timed call reads, in one word, so that "off" costs one load.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

/// The web has as little as a forked child, and is as silent from the start.
static WORD: AtomicU32 = AtomicU32::new(match cfg!(web) {
    true => State::FORKED,
    false => State::UNSTARTED | State::FIRST_CALL,
});

/// The flags below, and above them a count of changes by which a thread sees that its copy of the
/// settings is stale. The default is never the word's value once a call has got past [`State::is_idle`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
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
    /// The next call may be the process's first, and must go through the runtime before it begins.
    pub const FIRST_CALL: u32 = 1 << 7;
    /// A call on an encoder is also a debug group.
    pub const GROUPS: u32 = 1 << 8;
    /// The program has paused timing, so a call only hands on its stream.
    pub const PAUSED: u32 = 1 << 9;
    /// Timing is on, and launches are counted too.
    pub const KERNELS: u32 = 1 << 10;
    const CHANGE: u32 = 1 << 11;
    pub const FINAL: u32 = Self::EXITING | Self::FORKED;

    #[inline]
    pub fn load() -> Self {
        Self(WORD.load(Ordering::Acquire))
    }

    #[inline]
    pub fn has(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    /// Those of `flags` that are set.
    #[inline]
    pub fn only(self, flags: u32) -> u32 {
        self.0 & flags
    }

    #[inline]
    pub fn is_idle(self) -> bool {
        cfg!(gpu_timed_off)
            || !self.has(Self::FIRST_CALL | Self::TIMING | Self::RANGES | Self::PAUSED)
    }

    /// Differs after each change of the settings and each reset.
    pub fn generation(self) -> u32 {
        self.0 / Self::CHANGE
    }

    /// Gives the state before.
    fn change(flags: impl Fn(u32) -> u32) -> Self {
        let next = |word: u32| {
            let count = (word & !(Self::CHANGE - 1)).wrapping_add(Self::CHANGE);
            Some(count | flags(word & (Self::CHANGE - 1)))
        };
        let (Ok(before) | Err(before)) =
            WORD.fetch_update(Ordering::AcqRel, Ordering::Acquire, next);
        Self(before)
    }
}

/// Sets the flags that the settings decide, unless the process is past using them.
pub(crate) fn publish(flags: u32) {
    let is_on = flags & (State::TIMING | State::RANGES) != 0;
    let flags = flags | if is_on { State::FIRST_CALL } else { 0 };
    State::change(|old| if old & State::FINAL == 0 { flags } else { old });
}

/// Clears [`State::FIRST_CALL`], and says whether it was set.
pub(crate) fn take_first_call() -> bool {
    WORD.fetch_and(!State::FIRST_CALL, Ordering::AcqRel) & State::FIRST_CALL != 0
}

/// Makes every thread look at the settings and the registry again.
pub(crate) fn touch() {
    State::change(|old| old);
}

/// Ends recording for good, because the process is exiting. Says whether this call was the first to.
pub(crate) fn exit() -> bool {
    let before = State::change(|old| old & (State::FINAL | State::TRACE) | State::EXITING);
    !before.has(State::FINAL)
}

/// Ends recording for good in a forked child. If timing was on, the child's first call says so.
/// Safe to call from a fork handler.
#[cfg(unix)]
pub(crate) fn silence_child() {
    State::change(|old| {
        let warns = if old & State::TIMING != 0 {
            State::FIRST_CALL
        } else {
            0
        };
        old & State::FINAL | State::FORKED | warns
    });
}

#[inline]
pub(crate) fn is_forked() -> bool {
    State::load().has(State::FORKED)
}

/// Takes a lock that the exit report needs. At exit its holder may never run again: Windows has
/// ended the other threads, and a signal handler may call `exit` on the holder's own. So at exit
/// this gives up after a second, which is far longer than a running thread holds any lock.
#[inline]
pub(crate) fn lock_unless_stuck<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    mutex
        .try_lock()
        .or_else(|| match State::load().has(State::EXITING) {
            true => mutex.try_lock_for(Duration::from_secs(1)),
            false => Some(mutex.lock()),
        })
}
