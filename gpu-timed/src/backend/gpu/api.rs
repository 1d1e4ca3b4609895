//! The entry points that CUDA and HIP have in common, looked up at run time.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::backend::{Fault, Handle};
use crate::base::library::Library;

/// `CUresult` or `hipError_t`. The values that matter here are the same in both.
pub(crate) type Status = c_int;

pub(crate) const SUCCESS: Status = 0;
pub(super) const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const INVALID_HANDLE: Status = 400;
pub(super) const NOT_READY: Status = 600;
const CAPTURE_UNSUPPORTED: Status = 900;
const CAPTURE_WRONG_THREAD: Status = 908;
const STREAM_DETACHED: Status = 917;

pub(super) const EVENT_BLOCKING_SYNC: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const CAPTURE_MODE_RELAXED: c_int = 2;
pub(super) const CAPTURE_STATUS_NONE: c_int = 0;
pub(super) const STREAM_LEGACY: Handle = Handle::number(1);
pub(super) const STREAM_PER_THREAD: Handle = Handle::number(2);

/// Declares a struct of entry points, and `load`, which finds each by its name or by one of its
/// names. Those after `optional` may be missing.
macro_rules! entry_points {
    (
        struct $table:ident {
            $($field:ident = $($name:literal)|+: fn($($arg:ty),*) -> $ret:ty;)*
        }
        optional {
            $($extra:ident = $($extra_name:literal)|+: fn($($extra_arg:ty),*) -> $extra_ret:ty;)*
        }
    ) => {
        pub(crate) struct $table {
            $(pub $field: unsafe extern "system" fn($($arg),*) -> $ret,)*
            $(pub $extra: Option<unsafe extern "system" fn($($extra_arg),*) -> $extra_ret>,)*
        }

        impl $table {
            /// `spelling` picks among an entry's names.
            pub fn load(library: &'static crate::base::library::Library, spelling: usize) -> Result<Self, Fault> {
                use $crate::backend::gpu::api::symbol;
                Ok(Self {
                    // SAFETY: the signature is the header's.
                    $($field: unsafe { symbol(library, [$($name),+][spelling]) }?,)*
                    // SAFETY: the signature is the header's.
                    $($extra: unsafe { symbol(library, [$($extra_name),+][spelling]) }.ok(),)*
                })
            }
        }
    };
}
pub(crate) use entry_points;

pub(crate) const CUDA_SPELLING: usize = 0;
pub(crate) const HIP_SPELLING: usize = 1;

entry_points! {
    struct Common {
        device_name = "cuDeviceGetName" | "hipDeviceGetName": fn(*mut c_char, c_int, c_int) -> Status;
        version = "cuDriverGetVersion" | "hipRuntimeGetVersion": fn(*mut c_int) -> Status;
        event_create = "cuEventCreate" | "hipEventCreateWithFlags": fn(*mut Handle, c_uint) -> Status;
        event_destroy = "cuEventDestroy_v2" | "hipEventDestroy": fn(Handle) -> Status;
        event_elapsed = "cuEventElapsedTime" | "hipEventElapsedTime": fn(*mut f32, Handle, Handle) -> Status;
        event_query = "cuEventQuery" | "hipEventQuery": fn(Handle) -> Status;
        event_record = "cuEventRecord" | "hipEventRecord": fn(Handle, Handle) -> Status;
        event_wait = "cuEventSynchronize" | "hipEventSynchronize": fn(Handle) -> Status;
        stream_create = "cuStreamCreateWithPriority" | "hipStreamCreateWithPriority": fn(*mut Handle, c_uint, c_int) -> Status;
        stream_destroy = "cuStreamDestroy_v2" | "hipStreamDestroy": fn(Handle) -> Status;
        stream_is_capturing = "cuStreamIsCapturing" | "hipStreamIsCapturing": fn(Handle, *mut c_int) -> Status;
        stream_wait = "cuStreamWaitEvent" | "hipStreamWaitEvent": fn(Handle, Handle, c_uint) -> Status;
    }
    optional {
        exchange_capture_mode = "cuThreadExchangeStreamCaptureMode" | "hipThreadExchangeStreamCaptureMode": fn(*mut c_int) -> Status;
    }
}

impl Common {
    /// Gives the thread's earlier mode, unless the driver has none or failed.
    pub(super) fn exchange_capture_mode(&self, mode: c_int) -> Option<c_int> {
        let exchange = self.exchange_capture_mode?;
        // SAFETY: the pointer is valid for the call.
        let (old, status) = answer(mode, |mode| unsafe { exchange(mode) });
        (status == SUCCESS).then_some(old)
    }
}

/// # Safety
///
/// `F` must be the type of the function called `name`.
pub(crate) unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F, Fault> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    let found = unsafe { library.get::<F>(name) };
    // Each table is loaded once, so this leaks once.
    let missing = |_| Fault::Failed(format!("the driver has no {name}").leak());
    found.map(|symbol| *symbol).map_err(missing)
}

/// The library of this name, if the program has loaded it. It then stays loaded.
pub(super) fn already_loaded(name: &str) -> Option<&'static Library> {
    Some(Box::leak(Box::new(open_if_loaded(name)?)))
}

pub(crate) fn open_if_loaded(name: &str) -> Option<Library> {
    #[cfg(unix)]
    // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no initialiser runs.
    let library = unsafe {
        libloading::os::unix::Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY)
    };
    #[cfg(windows)]
    let library = libloading::os::windows::Library::open_already_loaded(name);
    #[cfg(web)]
    let library: Result<Library, _> = Err(name);
    Some(library.ok()?.into())
}

/// Sorts a failure by what it means for the other events of the context.
///
/// # Safety
///
/// `name` must give null or a string that lives for good.
pub(super) unsafe fn check(
    status: Status,
    name: impl FnOnce() -> *const c_char,
) -> Result<(), Fault> {
    let kind = match status {
        SUCCESS => return Ok(()),
        NOT_READY => return Err(Fault::NotReady),
        CAPTURE_UNSUPPORTED..=CAPTURE_WRONG_THREAD => return Err(crate::backend::see_capture()),
        INVALID_VALUE | OUT_OF_MEMORY | INVALID_HANDLE | STREAM_DETACHED => Fault::Failed,
        _ => Fault::Lost,
    };
    // SAFETY: the caller's promise.
    Err(kind(unsafe { error_name(name()) }))
}

/// # Safety
///
/// `name` must be null or a string that lives for good.
pub(crate) unsafe fn error_name(name: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    name.and_then(|name| name.to_str().ok())
        .unwrap_or("an error that the driver has no name for")
}

/// Calls a function that answers through a pointer.
pub(crate) fn answer<T>(mut value: T, call: impl FnOnce(*mut T) -> Status) -> (T, Status) {
    let status = call(&raw mut value);
    (value, status)
}
