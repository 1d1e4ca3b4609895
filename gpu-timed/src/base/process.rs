//! The hooks for exit and fork.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::first_hook;
use super::state;

/// Enough for a driver to have loaded all its parts, and a bound for programs that keep
/// making contexts.
const MAX_EXIT_HOOKS: u32 = 64;

static EXIT_REPORT: OnceLock<fn()> = OnceLock::new();
/// How many [`Unforkable`] values exist.
static UNFORKABLE: AtomicU32 = AtomicU32::new(0);

/// While one of these exists a lock may be held, so a child that is forked then must stay silent.
pub(crate) struct Unforkable(());

impl Unforkable {
    pub fn new() -> Self {
        install_hooks();
        UNFORKABLE.fetch_add(1, Ordering::SeqCst);
        Self(())
    }

    /// Silences every later child. From the first timed call or use of a driver on, a child would
    /// repeat its parent's calls, and could use neither its locks nor its driver.
    pub fn for_good() {
        static DONE: AtomicBool = AtomicBool::new(false);
        if !DONE.load(Ordering::Acquire) {
            std::mem::forget(Self::new());
            DONE.store(true, Ordering::Release);
        }
    }
}

impl Drop for Unforkable {
    fn drop(&mut self) {
        UNFORKABLE.fetch_sub(1, Ordering::SeqCst);
    }
}

/// The machine's name. Miri's `uname` leaves part of its answer unset.
pub(crate) fn host() -> String {
    #[cfg(any(miri, web))]
    return String::new();
    #[cfg(not(any(miri, web)))]
    gethostname::gethostname().to_string_lossy().into()
}

/// Sets what happens at exit: `read` before any other exit hook, if a CUDA or HIP driver is in use,
/// and `report` in its turn.
pub(crate) fn on_exit(read: fn(), report: fn()) {
    first_hook::set(read);
    EXIT_REPORT.get_or_init(|| report);
}

fn install_hooks() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // Miri has no `atexit`, no `fork` and no libraries.
    if !cfg!(miri) && !INSTALLED.load(Ordering::Relaxed) && !INSTALLED.swap(true, Ordering::Relaxed)
    {
        #[cfg(unix)]
        {
            // SAFETY: the handler only uses atomics, which is safe in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        #[cfg(not(web))]
        stay_loaded();
        hook_exit();
    }
}

/// Exit hooks run last first, and a driver shuts down in one of its own. Hooking again once the
/// driver is up puts the report ahead of that.
///
/// Each driver has its own count in `hooks`, so that a busy one leaves room for a later one.
pub(crate) fn report_before_driver_exits(hooks: &AtomicU32) {
    Unforkable::for_good();
    let count = |hooks| (hooks < MAX_EXIT_HOOKS).then_some(hooks + 1);
    if hooks
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, count)
        .is_ok()
    {
        hook_exit();
        first_hook::enable();
    }
}

fn hook_exit() {
    first_hook::register(at_exit);
}

extern "C" fn at_exit() {
    if let Some(report) = EXIT_REPORT.get().filter(|_| !state::is_forked()) {
        let _ = std::panic::catch_unwind(report);
    }
    state::exit();
}

/// Windows ends all other threads before it runs a library's exit hooks, and starts no new one.
/// The hooks of a program whose `main` returns run before that.
pub(crate) fn has_lost_its_threads() -> bool {
    #[cfg(windows)]
    {
        #[link(name = "ntdll")]
        unsafe extern "system" {
            safe fn RtlDllShutdownInProgress() -> u8;
        }
        RtlDllShutdownInProgress() != 0
    }
    #[cfg(not(windows))]
    false
}

#[cfg(unix)]
extern "C" fn in_child() {
    if UNFORKABLE.load(Ordering::SeqCst) > 0 {
        state::silence_child();
    }
}

/// Keeps `dlclose` from unmapping a library that this crate is part of. Thread-local destructors,
/// driver callbacks and the interval thread would be left pointing into it.
#[cfg(unix)]
fn stay_loaded() {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `found` if it succeeds. With `RTLD_NOLOAD`, `dlopen` runs no code.
    unsafe {
        if libc::dladdr(at_exit as *const libc::c_void, found.as_mut_ptr()) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            // It fails for the executable itself, and that error is not the program's to find.
            if libc::dlopen(found.assume_init().dli_fname, flags).is_null() {
                libc::dlerror();
            }
        }
    }
}

#[cfg(windows)]
fn stay_loaded() {
    const PIN_THE_MODULE_AT_THIS_ADDRESS: u32 = 1 | 4;
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const u16, module: *mut usize) -> i32;
    }
    // SAFETY: the address is only looked up, and the pointer is valid for the call.
    unsafe { GetModuleHandleExW(PIN_THE_MODULE_AT_THIS_ADDRESS, at_exit as *const _, &mut 0) };
}
