//! Locking that ignores poison, so that one panic does not become a panic in every timed call.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use super::state::State;

/// No lock is held for nearly this long by a thread that is still running.
const PATIENCE: Duration = Duration::from_secs(1);

#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// For the locks that the exit report takes. At exit the holder may never run again: Windows has
/// ended the other threads, and a signal handler may call `exit` on the holder's own. So this gives
/// up then, and at any other time it is [`lock`].
#[inline]
pub(crate) fn lock_unless_stuck<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match State::load().has(State::EXITING) {
        true => lock_within(mutex, PATIENCE),
        false => Some(lock(mutex)),
    }
}

#[cold]
pub(crate) fn lock_within<T>(mutex: &Mutex<T>, patience: Duration) -> Option<MutexGuard<'_, T>> {
    let started = Instant::now();
    loop {
        let guard = try_lock(mutex);
        if guard.is_some() || started.elapsed() > patience {
            return guard;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}
