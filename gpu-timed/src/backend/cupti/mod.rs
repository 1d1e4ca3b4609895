//! CUPTI, which tells of every CUDA launch as it is made, and later of how long it ran.
//!
//! A callback on the driver's launch functions gives each launch's number. Records of the API's
//! calls would give it too, and cost far more.

mod api;
mod callbacks;
mod load;
mod records;

use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::Handle;
use super::gpu::api::{Status, answer, error_name};
use super::kernels::Listener;
use api::*;
pub(crate) use records::{Flush, flush_unfinished};

const KINDS: [u32; 4] = [
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
];

/// Set before any callback can come.
static LIBRARY: OnceLock<Cupti> = OnceLock::new();
static STARTED: OnceLock<Result<(), String>> = OnceLock::new();

/// It is never stopped again, since that has crashed programs that use graphs.
pub(super) fn start<L: Listener>() {
    STARTED.get_or_init(|| {
        if cfg!(miri) {
            return Err("Miri cannot load CUPTI".into());
        }
        let cupti = load::load()?;
        let cupti = LIBRARY.get_or_init(|| cupti);
        subscribe::<L>(cupti).map_err(|status| explain(cupti, status))
    });
}

/// Why CUPTI did not start, and the remedy.
pub(super) fn failure() -> Option<&'static str> {
    STARTED.get()?.as_ref().err().map(String::as_str)
}

fn check(status: Status) -> Result<(), Status> {
    if status == CUPTI_SUCCESS {
        Ok(())
    } else {
        Err(status)
    }
}

/// Subscribing comes first. It is refused if another tool has CUPTI, whose buffers the later steps
/// would take away.
fn subscribe<L: Listener>(cupti: &Cupti) -> Result<(), Status> {
    // SAFETY: the pointer is valid for the call, and the callback's code stays loaded.
    let (subscriber, status) = answer(Handle::NULL, |out| unsafe {
        (cupti.subscribe)(out, callbacks::callback::<L>, null_mut())
    });
    check(status)?;
    // SAFETY: the subscriber is ours, and the callbacks' code stays loaded.
    unsafe {
        let enabled = callbacks::enable(cupti, subscriber)
            .and_then(|()| check((cupti.register)(records::request, records::complete::<L>)))
            .and_then(|()| {
                KINDS
                    .into_iter()
                    .try_for_each(|kind| check((cupti.enable)(kind)))
            });
        if enabled.is_err() {
            KINDS.into_iter().for_each(|kind| _ = (cupti.disable)(kind));
            (cupti.unsubscribe)(subscriber);
        }
        enabled
    }
}

fn explain(cupti: &Cupti, status: Status) -> String {
    let remedy = match status {
        CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
            return "another tool has CUPTI, such as nsys, ncu, cuda-gdb or torch's profiler. Run without that tool, or see the kernels in it".into();
        }
        CUPTI_ERROR_NOT_INITIALIZED | CUPTI_ERROR_UNKNOWN => {
            "It needs an NVIDIA GPU, and a driver that is at least as new as its own CUDA"
        }
        CUPTI_ERROR_INSUFFICIENT_PRIVILEGES => {
            "Allow profiling for this user, with the driver's NVreg_RestrictProfilingToAdminUsers=0"
        }
        CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED => {
            "It does not work under confidential computing"
        }
        _ => "See NVIDIA's guide to CUPTI for that error",
    };
    // SAFETY: the pointer is valid for the call, and CUPTI's names are constants.
    let name = unsafe { error_name(answer(null(), |out| (cupti.error_name)(status, out)).0) };
    format!("CUPTI refused with error {status} ({name}). {remedy}")
}
