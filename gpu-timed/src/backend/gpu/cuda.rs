//! What only CUDA has: contexts.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};

use once_cell::sync::Lazy;

use super::api::{self, Common, SUCCESS, Status, answer, entry_points};
use crate::backend::events::Saved;
use crate::backend::{Fault, Handle};
use crate::base::library::Library;

entry_points! {
    struct Calls {
        error_name = "cuGetErrorName": fn(Status, *mut *const c_char) -> Status;
        current = "cuCtxGetCurrent": fn(*mut Handle) -> Status;
        push = "cuCtxPushCurrent_v2": fn(Handle) -> Status;
        pop = "cuCtxPopCurrent_v2": fn(*mut Handle) -> Status;
        device = "cuCtxGetDevice": fn(*mut c_int) -> Status;
        primary_state = "cuDevicePrimaryCtxGetState": fn(c_int, *mut c_uint, *mut c_int) -> Status;
        primary_retain = "cuDevicePrimaryCtxRetain": fn(*mut Handle, c_int) -> Status;
        primary_release = "cuDevicePrimaryCtxRelease_v2": fn(c_int) -> Status;
        stream_context = "cuStreamGetCtx": fn(Handle, *mut Handle) -> Status;
    }
    optional {
        context_id = "cuCtxGetId": fn(Handle, *mut u64) -> Status;
        stream_contexts = "cuStreamGetCtx_v2": fn(Handle, *mut Handle, *mut Handle) -> Status;
        record_with_flags = "cuEventRecordWithFlags": fn(Handle, Handle, c_uint) -> Status;
        capture_info = "cuStreamGetCaptureInfo_v2": fn(Handle, *mut c_int, *mut u64, *mut Handle, *mut *const Handle, *mut usize) -> Status;
        user_object_create = "cuUserObjectCreate": fn(*mut Handle, *mut c_void, extern "system" fn(*mut c_void), c_uint, c_uint) -> Status;
        user_object_release = "cuUserObjectRelease": fn(Handle, c_uint) -> Status;
        graph_nodes = "cuGraphGetNodes": fn(Handle, *mut Handle, *mut usize) -> Status;
        node_type = "cuGraphNodeGetType": fn(Handle, *mut c_int) -> Status;
        node_event = "cuGraphEventRecordNodeGetEvent": fn(Handle, *mut Handle) -> Status;
        set_node_event = "cuGraphExecEventRecordNodeSetEvent": fn(Handle, Handle, Handle) -> Status;
        graph_launch = "cuGraphLaunch": fn(Handle, Handle) -> Status;
        graph_retain = "cuGraphRetainUserObject": fn(Handle, Handle, c_uint, c_uint) -> Status;
    }
}

pub(super) struct Cuda {
    pub common: Common,
    pub calls: Calls,
}

/// The names that a program may have loaded the driver by; the last is the driver's own.
const NAMES: &[&str] = if cfg!(windows) {
    &["nvcuda.dll"]
} else {
    &["libcuda.so", "libcuda.so.1"]
};

/// Loading the driver does not initialise it. It is loaded even if the program has not yet done
/// so, because asking again on every call would cost far more.
static DRIVER: Lazy<Result<Cuda, Fault>> = Lazy::new(|| {
    let load = || {
        // SAFETY: the driver's initialisers are made to run in any process.
        let library = unsafe { Library::new(NAMES[NAMES.len() - 1]) }.ok()?;
        Some(&*Box::leak(Box::new(library)))
    };
    let library = NAMES
        .iter()
        .find_map(|name| api::already_loaded(name))
        .or_else(load);
    let library = library.ok_or(Fault::Failed("no CUDA driver is installed"))?;
    Ok(Cuda {
        common: Common::load(library, api::CUDA_SPELLING)?,
        calls: Calls::load(library, 0)?,
    })
});

#[inline]
pub(super) fn driver() -> Result<&'static Cuda, Fault> {
    DRIVER.as_ref().map_err(|&fault| fault)
}

/// Under Windows' display driver, which WSL uses too, the driver holds commands on the host until
/// something flushes them. A container under WSL has the device and not the variable.
pub(super) static HOLDS_COMMANDS: Lazy<bool> = Lazy::new(|| {
    cfg!(windows)
        || std::env::var_os("WSL_DISTRO_NAME").is_some()
        || std::path::Path::new("/dev/dxg").exists()
});

/// A context, and what keeps it from being destroyed under our events.
pub(super) struct Hold {
    pub cuda: &'static Cuda,
    context: Handle,
    device: c_int,
    /// A reset keeps the handle and changes the id. Drivers before 12.0 have none.
    id: Option<u64>,
    retained: bool,
    #[cfg(cudarc)]
    pub owner: Option<super::owner::Owner<cudarc::driver::CudaContext>>,
}

impl Cuda {
    #[inline]
    pub fn check(&self, status: Status) -> Result<(), Fault> {
        if status == SUCCESS {
            Ok(())
        } else {
            self.explain(status)
        }
    }

    #[cold]
    fn explain(&self, status: Status) -> Result<(), Fault> {
        // SAFETY: the pointer is valid for the call, and the driver's names are constants.
        unsafe {
            api::check(status, || {
                answer(std::ptr::null(), |name| {
                    (self.calls.error_name)(status, name)
                })
                .0
            })
        }
    }

    pub fn get<T>(&self, blank: T, call: impl FnOnce(*mut T) -> Status) -> Result<T, Fault> {
        let (value, status) = answer(blank, call);
        self.check(status).map(|()| value)
    }

    #[inline]
    fn current(&self) -> Option<Handle> {
        // SAFETY: the pointer is valid for the call.
        let (context, status) = answer(Handle::NULL, |out| unsafe { (self.calls.current)(out) });
        (status == SUCCESS && context != Handle::NULL).then_some(context)
    }

    /// Makes `context` current, and says whether it had to be pushed.
    fn push(&self, context: Handle) -> Result<bool, Fault> {
        if self.current() == Some(context) {
            return Ok(false);
        }
        // SAFETY: every caller holds the context, or a stream of it.
        self.check(unsafe { (self.calls.push)(context) })
            .map(|()| true)
    }

    fn pop(&self) {
        // SAFETY: the pointer is valid for the call.
        answer(Handle::NULL, |out| unsafe { (self.calls.pop)(out) });
    }

    /// Runs `work` with `context` current, even if `work` destroys it.
    pub fn under<R>(&self, context: Handle, work: impl FnOnce() -> R) -> R {
        let pushed = self.push(context) == Ok(true);
        let result = work();
        // Destroying the current context pops it.
        if pushed && self.current() == Some(context) {
            self.pop();
        }
        result
    }

    /// The context and device of a raw stream.
    ///
    /// For a stream that was made in a green context this is the primary context. Its events serve
    /// that stream too, and unlike the green context it can be kept until they have been read. A
    /// default stream belongs to whichever context is current, green or not.
    pub fn locate(&self, stream: Handle, is_default: bool) -> Result<(Handle, c_int), Fault> {
        let mut green = Handle::NULL;
        // SAFETY: `Stream::from_cuda`'s caller vouches for the stream.
        let context = self.get(Handle::NULL, |out| unsafe {
            match self.calls.stream_contexts {
                Some(both) if !is_default => both(stream, out, &raw mut green),
                _ => (self.calls.stream_context)(stream, out),
            }
        })?;
        Ok((context, self.under(context, || self.current_device())?))
    }

    fn current_device(&self) -> Result<c_int, Fault> {
        // SAFETY: the pointer is valid for the call.
        self.get(0, |out| unsafe { (self.calls.device)(out) })
    }

    fn id(&self, context: Handle) -> Result<Option<u64>, Fault> {
        let id = |call: unsafe extern "system" fn(_, _) -> _| {
            // SAFETY: the context is held, current or null, and a reset leaves its handle valid.
            self.get(0, |out| unsafe { call(context, out) })
        };
        self.calls.context_id.map(id).transpose()
    }

    fn has_primary(&self, device: c_int) -> bool {
        let mut flags = 0;
        // SAFETY: the pointers are valid for the call.
        let active = self.get(0, |out| unsafe {
            (self.calls.primary_state)(device, &raw mut flags, out)
        });
        active.is_ok_and(|active| active != 0)
    }

    /// The device's primary context, which is not made if the program has not done so.
    pub fn active_primary(&self, device: c_int) -> Result<Handle, Fault> {
        if !self.has_primary(device) {
            return Err(Fault::Unsupported(
                "the program has no context on that CUDA device",
            ));
        }
        // SAFETY: the pointer is valid for the call.
        let primary = self.get(Handle::NULL, |out| unsafe {
            (self.calls.primary_retain)(out, device)
        })?;
        self.release(device);
        Ok(primary)
    }

    /// Retains `context` if it is its device's primary one.
    fn retain(&self, context: Handle, device: c_int) -> bool {
        // Retaining a primary context that is not active would create it.
        if !self.has_primary(device) {
            return false;
        }
        // SAFETY: the pointer is valid for the call.
        let primary = self.get(Handle::NULL, |out| unsafe {
            (self.calls.primary_retain)(out, device)
        });
        if primary.is_ok_and(|primary| primary != context) {
            self.release(device);
        }
        primary == Ok(context)
    }

    fn release(&self, device: c_int) {
        // SAFETY: each call follows one successful retain.
        unsafe { (self.calls.primary_release)(device) };
    }

    /// The current context and its device, if it is a primary one.
    #[inline]
    pub fn current_primary(&self) -> Option<(Handle, c_int)> {
        self.primary(self.current()?)
    }

    fn primary(&self, context: Handle) -> Option<(Handle, c_int)> {
        type Verdict = (Handle, Option<u64>, Option<c_int>);
        thread_local!(static LAST: Cell<Verdict> = const { Cell::new((Handle::NULL, None, None)) });

        let id = self.id(context).ok()?;
        let (last, last_id, mut device) = LAST.get();
        if (last, last_id) != (context, id) || id.is_none() {
            device = self
                .current_device()
                .ok()
                .filter(|&device| self.retain(context, device));
            device.inspect(|&device| self.release(device));
            LAST.set((context, id, device));
        }
        Some((context, device?))
    }
}

impl Hold {
    pub fn new(context: Handle, device: c_int) -> Result<Self, Fault> {
        let cuda = driver()?;
        Ok(Self {
            cuda,
            context,
            device,
            id: cuda.id(context)?,
            retained: cuda.retain(context, device),
            #[cfg(cudarc)]
            owner: None,
        })
    }

    /// Whether this is still the context that our events were made in.
    pub fn is_intact(&self) -> Result<(), Fault> {
        let intact = match self.id {
            Some(_) => self.cuda.id(self.context)? == self.id,
            None => !self.retained || self.cuda.has_primary(self.device),
        };
        if intact {
            Ok(())
        } else {
            Err(Fault::Lost("the context was reset"))
        }
    }

    /// Null asks about the current context, so one call shows that ours is current and intact.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        let current = |ask: unsafe extern "system" fn(_, _) -> _| {
            // SAFETY: the pointer is valid for the call.
            answer(0, |out| unsafe { ask(Handle::NULL, out) })
        };
        (self.id.zip(self.cuda.calls.context_id))
            .is_some_and(|(id, ask)| current(ask) == (id, SUCCESS))
    }

    pub fn is_on_other_device(&self) -> bool {
        self.cuda.current().is_some()
            && self.cuda.current_device().is_ok_and(|it| it != self.device)
    }

    pub fn enter(&self) -> Result<Saved, Fault> {
        if self.is_current() {
            return Ok(Saved::default());
        }
        self.is_intact()?;
        Ok(Saved {
            previous: self.cuda.push(self.context)?.then_some(0),
            ..Saved::default()
        })
    }

    #[inline]
    pub fn leave(&self, saved: &Saved) {
        if saved.previous.is_some() {
            self.cuda.pop();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.retained && crate::backend::usable().is_ok() {
            self.cuda.release(self.device);
        }
    }
}
