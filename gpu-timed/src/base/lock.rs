//! Locking that ignores poison, so that one panic does not become a panic in every timed call.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use super::state::State;

/// No lock is held for nearly this long by a thread that is still running.
const PATIENCE: Duration = Duration::from_secs(1);
/// Longer than a running thread holds a row's lock.
const SPIN: Duration = Duration::from_micros(100);

#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    try_lock(mutex).unwrap_or_else(|| lock_contended(mutex))
}

/// Spins first. A thread that sleeps is often woken on the core of the one that held the lock, and
/// then waits for milliseconds while that one goes on with its report.
#[cold]
fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let started = Instant::now();
    while started.elapsed() < SPIN {
        (0..32).for_each(|_| std::hint::spin_loop());
        if let Some(guard) = try_lock(mutex) {
            return guard;
        }
    }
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
