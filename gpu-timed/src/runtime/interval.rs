//! The thread that rewrites the output files. It exists only once an interval has been set.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::Duration;

use super::PUBLISHED;
use crate::scope::muted;
use crate::state::{State, lock};
use crate::{config, export};

static INTERVAL: Mutex<Option<Duration>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();

pub(crate) fn set_interval(interval: Option<Duration>) {
    static SPAWN: Once = Once::new();
    if std::mem::replace(&mut *lock(&INTERVAL), interval) == interval {
        return;
    }
    CHANGED.notify_all();
    SPAWN.call_once(|| {
        let thread = std::thread::Builder::new().name("gpu-timed".into());
        if let Err(error) = without_signals(|| thread.spawn(|| muted(run))) {
            export::warn(&format!("GPU_TIMED_INTERVAL is ignored: {error}"));
        }
    });
}

fn run() {
    let mut failing = Vec::new();
    loop {
        wait();
        let _outputs = lock(&PUBLISHED);
        if State::load().has(State::FINAL) {
            return;
        }
        let settings = config::settings();
        let report = super::look(&settings);
        if report.rows.is_empty() && !State::load().has(State::TIMING) {
            continue;
        }
        // A full disk gets one warning, and another only after it has recovered.
        let failed_before = std::mem::take(&mut failing);
        super::save(&report, &settings, |path, error| {
            if !failed_before.iter().any(|failed| failed == path) {
                export::warn(&error.to_string());
            }
            failing.push(path.to_owned());
        });
    }
}

/// Returns when a whole interval has passed with no change to it.
fn wait() {
    let mut interval = lock(&INTERVAL);
    loop {
        let current = *interval;
        let waited =
            CHANGED.wait_timeout_while(interval, current.unwrap_or(Duration::MAX), |now| {
                *now == current
            });
        let (guard, result) = waited.unwrap_or_else(PoisonError::into_inner);
        if result.timed_out() && current.is_some() {
            return;
        }
        interval = guard;
    }
}

/// A new thread inherits the mask, and so never takes a signal that the program waits for elsewhere.
#[cfg(unix)]
fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    let [mut all, mut before] = [std::mem::MaybeUninit::<libc::sigset_t>::uninit(); 2];
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        result
    }
}

#[cfg(not(unix))]
fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}
