//! An exit hook that runs before all others, whenever they were registered.
//!
//! cudart registers a hook at its first call, and takes the driver down in it. That call may come
//! after the last timed call, so no earlier moment is right for registering ours. But glibc's
//! `exit` destroys the exiting thread's thread-locals before it runs any hook, and hooks run last
//! first. So a thread-local registers the hook as it is destroyed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::state::State;

static HOOK: OnceLock<fn()> = OnceLock::new();
static AFTER_IT: OnceLock<fn()> = OnceLock::new();
static IS_WANTED: AtomicBool = AtomicBool::new(false);

pub(super) fn set(hook: fn()) {
    HOOK.get_or_init(|| hook);
}

/// Adds a second step, for a backend that has something to finish whether or not timing is on.
#[allow(dead_code, reason = "only some features have such a backend")]
pub(crate) fn then(hook: fn()) {
    AFTER_IT.get_or_init(|| hook);
}

/// Makes the hook run if this thread or the main thread ends the process. Each thread that calls
/// this adds an entry to the C library's list of hooks when it ends.
pub(super) fn enable() {
    IS_WANTED.store(true, Relaxed);
    watch_this_thread();
}

fn watch_this_thread() {
    thread_local!(static WATCH: Watch = const { Watch });
    if cfg!(target_os = "linux") {
        // It fails only if the thread is already ending.
        let _ = WATCH.try_with(|_| ());
    }
}

/// Adds an exit hook.
#[cfg_attr(web, expect(unused_variables, reason = "a page never exits"))]
pub(super) fn register(hook: extern "C" fn()) {
    #[cfg(not(web))]
    // SAFETY: such a function does not unwind, and our code stays loaded once it has a hook.
    unsafe {
        libc::atexit(hook);
    }
}

struct Watch;

impl Drop for Watch {
    fn drop(&mut self) {
        if IS_WANTED.load(Relaxed) && !State::load().has(State::FINAL) {
            register(run);
        }
    }
}

extern "C" fn run() {
    if IS_WANTED.swap(false, Relaxed) && !State::load().has(State::FINAL) {
        for hook in [&HOOK, &AFTER_IT].into_iter().filter_map(OnceLock::get) {
            let _ = std::panic::catch_unwind(hook);
        }
    }
}

/// The main thread may never make a timed call, so it is watched from the start. That is left out
/// in a library, which the thread-local would keep from being unloaded.
#[cfg(all(target_os = "linux", not(miri), not(gpu_timed_off)))]
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_THE_MAIN_THREAD: extern "C" fn() = {
    fn file_of(address: *const libc::c_void) -> Option<*mut libc::c_void> {
        let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` takes any address, and fills `found` if it succeeds.
        unsafe {
            (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init().dli_fbase)
        }
    }

    extern "C" fn at_start() {
        // SAFETY: `getauxval` has no preconditions.
        let in_the_program = unsafe { libc::getauxval(libc::AT_PHDR) };
        if file_of(at_start as *const _) == file_of(in_the_program as *const _) {
            watch_this_thread();
        }
    }
    at_start
};
