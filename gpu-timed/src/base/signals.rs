//! Puts off death by SIGINT or SIGTERM until there is a report.
//!
//! The handler only wakes a thread. The program runs on meanwhile, because the thread that was
//! interrupted may hold a lock that the report needs, such as the allocator's.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The signal that the process is to die of, or zero.
static CAUGHT: AtomicI32 = AtomicI32::new(0);

/// The name of the signal that has been caught, if one has.
pub(crate) fn caught() -> Option<&'static str> {
    const SIGINT: i32 = 2;
    match CAUGHT.load(SeqCst) {
        _ if super::state::is_forked() => None,
        0 => None,
        SIGINT => Some("SIGINT"),
        _ => Some("SIGTERM"),
    }
}

#[cfg(all(unix, not(miri), not(web)))]
pub(crate) use unix::{catch, die_if_caught, leave_alone};

#[cfg(not(all(unix, not(miri), not(web))))]
pub(crate) use other::{catch, die_if_caught, leave_alone};

#[cfg(all(unix, not(miri), not(web)))]
mod unix {
    use std::ffi::{c_int, c_void};
    use std::ptr::{null, null_mut};
    use std::sync::Once;
    use std::sync::atomic::AtomicU32;

    use super::*;
    use crate::base::thread::{self, keeping_errno};

    const SIGNALS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];

    static ALARM: Once = Once::new();
    /// A forked child has the handler, and not the thread.
    static WAITERS_PROCESS: AtomicU32 = AtomicU32::new(0);

    /// Handles each signal that has its default action. `report` then runs on a thread of our own.
    pub(crate) fn catch(report: fn()) {
        // The default action does not end a container's first process.
        if std::process::id() == 1 || caught().is_some() {
            return;
        }
        for signal in SIGNALS
            .into_iter()
            .filter(|&it| action(it) == libc::SIG_DFL)
        {
            if WAITERS_PROCESS.load(SeqCst) == 0
                && !thread::without_signals(|| start_waiter(report))
            {
                return;
            }
            WAITERS_PROCESS.store(std::process::id(), SeqCst);
            set_action(signal, ours());
        }
    }

    /// Gives back the default action of each signal that we handle.
    pub(crate) fn leave_alone() {
        for signal in SIGNALS.into_iter().filter(|&it| action(it) == ours()) {
            set_action(signal, libc::SIG_DFL);
        }
    }

    pub(crate) fn die_if_caught() {
        if caught().is_some() {
            die_of(CAUGHT.load(SeqCst));
        }
    }

    /// A thread of the standard library's allocates as it starts, for which glibc reserves 64 MiB of
    /// the program's address space.
    fn start_waiter(report: fn()) -> bool {
        extern "C" fn wait(report: *mut c_void) -> *mut c_void {
            ALARM.wait();
            // SAFETY: it was made from a `fn()` below.
            let _ = std::panic::catch_unwind(unsafe {
                std::mem::transmute::<*mut c_void, fn()>(report)
            });
            die_if_caught();
            null_mut()
        }
        let mut waiter = std::mem::MaybeUninit::uninit();
        // SAFETY: the pointer is valid for the call, and our code stays loaded.
        unsafe {
            libc::pthread_create(waiter.as_mut_ptr(), null(), wait, report as *mut c_void) == 0
        }
    }

    extern "C" fn handler(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        keeping_errno(|| {
            // `signal-hook`, and so tokio, calls the handler that was there before its own.
            if action(signal) != ours() && CAUGHT.load(SeqCst) == 0 {
                return;
            }
            let pid = std::process::id();
            if WAITERS_PROCESS.load(SeqCst) != pid || CAUGHT.swap(signal, SeqCst) != 0 {
                return die_of(signal);
            }
            leave_alone();
            // This only changes an atomic and wakes the thread, which is safe here.
            ALARM.call_once(|| ());
            // SAFETY: with `SA_SIGINFO` it is valid, and the sender's id is zero for the terminal.
            let sender = unsafe { info.as_ref().map(|info| info.si_pid()) };
            // A program that raises the signal itself does not expect to go on.
            while sender == Some(pid.cast_signed()) {
                // SAFETY: it takes no arguments.
                unsafe { libc::pause() };
            }
        });
    }

    fn ours() -> libc::sighandler_t {
        handler as extern "C" fn(_, _, _) as libc::sighandler_t
    }

    fn action(signal: c_int) -> libc::sighandler_t {
        // SAFETY: the struct is plain data, and a null action only asks.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, null(), &raw mut action);
            action.sa_sigaction
        }
    }

    fn set_action(signal: c_int, handler: libc::sighandler_t) {
        // SAFETY: the struct is plain data, and the handler makes only calls that are safe in one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NODEFER;
            libc::sigaction(signal, &raw const action, null_mut());
        }
    }

    fn die_of(signal: c_int) {
        set_action(signal, libc::SIG_DFL);
        // SAFETY: the set is emptied before it is read.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&raw mut set);
            libc::sigaddset(&raw mut set, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, null_mut());
            libc::raise(signal);
        }
    }
}

#[cfg(not(all(unix, not(miri), not(web))))]
mod other {
    pub(crate) fn catch(_: fn()) {}

    pub(crate) fn leave_alone() {}

    pub(crate) fn die_if_caught() {}
}
