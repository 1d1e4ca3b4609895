//! A shared library with its own copy of gpu-timed.

use std::ffi::c_void;

use gpu_timed::{Stream, scope};

/// Makes one timed call.
///
/// # Safety
/// `stream` is a live `CUstream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plugin_call(stream: *mut c_void) {
    // SAFETY: the caller's promise.
    let stream = unsafe { Stream::from_cuda(stream) };
    let _call = scope!("plugin_call", stream = stream);
}
