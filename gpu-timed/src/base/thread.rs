//! A thread's number, its `errno`, its end, and threads of our own.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

/// A number from 1 up that no other thread has had. Unlike `ThreadId`, it can be read while
/// thread-locals are being destroyed.
#[inline]
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}

thread_local! {
    /// This is a thread of our own, and timed calls on it are no part of the program's work. It
    /// does what `scope::muted` does, for the layers that cannot import that.
    pub(crate) static IS_IGNORED: Cell<bool> = const { Cell::new(false) };
}

/// One thread's `errno`. The program may be about to read it, and the driver, the loader, the
/// allocator and a contended lock all change it.
#[derive(Clone, Copy)]
pub(crate) struct Errno {
    /// Looking it up for each call would add a tenth to a warm one.
    #[cfg(target_os = "linux")]
    address: *mut libc::c_int,
}

// SAFETY: the address is used only by `keep`, whose caller vouches for the thread.
unsafe impl Send for Errno {}

impl Default for Errno {
    /// This thread's.
    #[inline]
    fn default() -> Self {
        Self {
            // SAFETY: it takes no arguments.
            #[cfg(target_os = "linux")]
            address: unsafe { libc::__errno_location() },
        }
    }
}

impl Errno {
    /// Runs `work` and puts `errno` back.
    ///
    /// # Safety
    ///
    /// This value must have been made on this thread.
    #[inline(always)]
    pub unsafe fn keep<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_os = "linux")]
        // SAFETY: the address is valid for as long as its thread runs.
        unsafe {
            let (before, result) = (*self.address, work());
            *self.address = before;
            result
        }
        #[cfg(not(target_os = "linux"))]
        keeping_errno(work)
    }
}

/// Runs `work` and puts `errno` back.
#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: it was made on this thread.
    unsafe { Errno::default().keep(work) }
}

#[cfg(web)]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(not(any(target_os = "linux", web)))]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let before = errno::errno();
    let result = work();
    errno::set_errno(before);
    result
}

/// Has `run` called as this thread ends, and says whether that could be arranged. The process has
/// room for one such function.
///
/// It uses a pthread key, because a Rust thread-local that is first used in another key's
/// destructor is never destroyed.
#[cfg(unix)]
pub(crate) fn at_thread_exit(run: fn()) -> bool {
    unsafe extern "C" fn call(run: *mut libc::c_void) {
        // SAFETY: the key only ever holds a `fn()`, and a destructor is not called for null.
        unsafe { std::mem::transmute::<*mut libc::c_void, fn()>(run)() }
    }
    static KEY: std::sync::LazyLock<Option<libc::pthread_key_t>> = std::sync::LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: the pointer is valid for the call.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(call)) } == 0).then_some(key)
    });
    // SAFETY: the key is never deleted.
    KEY.is_some_and(|key| unsafe { libc::pthread_setspecific(key, run as *const _) } == 0)
}

#[cfg(not(unix))]
pub(crate) fn at_thread_exit(run: fn()) -> bool {
    struct AtExit(Cell<fn()>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.get()();
        }
    }
    thread_local!(static AT_EXIT: AtExit = const { AtExit(Cell::new(|| ())) });
    AT_EXIT.try_with(|at_exit| at_exit.0.set(run)).is_ok()
}

/// Starts a thread with all signals blocked, so that it never takes one that the program waits
/// for elsewhere.
pub(crate) fn spawn<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    without_signals(|| {
        std::thread::Builder::new()
            .name("gpu-timed".into())
            .spawn(work)
    })
}

/// Runs `work` on a new thread, which is left behind if it takes longer than `patience`.
pub(crate) fn run_for<R: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> R + Send + 'static,
) -> io::Result<Option<R>> {
    let (sender, result) = std::sync::mpsc::sync_channel(1);
    spawn(move || _ = sender.send(work()))?;
    Ok(result.recv_timeout(patience).ok())
}

#[cfg(unix)]
pub(super) fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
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
