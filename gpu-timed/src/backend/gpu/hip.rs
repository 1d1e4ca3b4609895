//! What only HIP has: a current device, a last error that belongs to the program, and events that
//! are not safe to query.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::api::{self, Common, INVALID_VALUE, NOT_READY, SUCCESS, Status, answer, entry_points};
use crate::backend::events::Saved;
use crate::backend::{Fault, Handle};

const EVENT_DISABLE_SYSTEM_FENCE: c_uint = 0x2000_0000;

/// ROCm gives two events with next to nothing between them a time that may be this far below zero.
pub(super) const JITTER_NS: f64 = 10_000.0;
/// No program is likely to get an allocation of this size at the address of an earlier one of ours.
const WITNESS_BYTES: usize = 1237;

/// A wait spins for this long. After that it sleeps for 1% of the time so far between questions.
const SPIN: Duration = Duration::from_millis(5);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

entry_points! {
    struct Calls {
        error_name = "hipGetErrorName": fn(Status) -> *const c_char;
        peek_error = "hipPeekAtLastError": fn() -> Status;
        take_error = "hipGetLastError": fn() -> Status;
        device = "hipGetDevice": fn(*mut c_int) -> Status;
        set_device = "hipSetDevice": fn(c_int) -> Status;
    }
    optional {
        allocate = "hipMalloc": fn(*mut Handle, usize) -> Status;
        allocation = "hipMemGetAddressRange": fn(*mut Handle, *mut usize, Handle) -> Status;
        stream_device = "hipStreamGetDevice": fn(Handle, *mut c_int) -> Status;
        stream_device_id = "hipGetStreamDeviceId": fn(Handle) -> c_int;
    }
}

pub(super) struct Hip {
    pub common: Common,
    calls: Calls,
    /// From ROCm 7 on, a call that succeeds leaves the last error alone.
    keeps_errors: bool,
    /// Old runtimes, such as 5.2, refuse an event without a fence.
    always_fences: AtomicBool,
    /// By device, a stream of ours and an allocation that was made with it.
    idle_streams: Mutex<BTreeMap<c_int, (Handle, Handle)>>,
}

/// Each name of the runtime, and whether it keeps errors. PyTorch's copy has no version.
const NAMES: &[(&str, bool)] = if cfg!(windows) {
    &[
        ("amdhip64_7.dll", true),
        ("amdhip64_6.dll", false),
        ("amdhip64.dll", false),
    ]
} else {
    &[
        ("libamdhip64.so.7", true),
        ("libamdhip64.so.6", false),
        ("libamdhip64.so.5", false),
        ("libamdhip64.so", false),
    ]
};

/// The runtime that the program has loaded. Another copy would not know its streams.
pub(super) fn runtime() -> Result<&'static Hip, Fault> {
    static RUNTIME: OnceCell<Result<Hip, Fault>> = OnceCell::new();
    let found = RUNTIME.get_or_try_init(|| {
        let loaded = |&(name, keeps_errors)| Some((api::already_loaded(name)?, keeps_errors));
        let absent = Fault::Failed("the program has not loaded the HIP runtime (libamdhip64)");
        let (library, keeps_errors) = NAMES.iter().find_map(loaded).ok_or(absent)?;
        Ok(Common::load(library, api::HIP_SPELLING).and_then(|common| {
            Ok(Hip {
                common,
                calls: Calls::load(library, 0)?,
                keeps_errors,
                always_fences: AtomicBool::new(false),
                idle_streams: Mutex::default(),
            })
        }))
    });
    found?.as_ref().map_err(|&fault| fault)
}

impl Hip {
    pub fn check(&self, status: Status) -> Result<(), Fault> {
        // SAFETY: it takes any value, and the runtime's names are constants.
        unsafe { api::check(status, || (self.calls.error_name)(status)) }
    }

    /// Refuses if a call of ours would erase an error that the program has yet to read.
    fn protect_error(&self) -> Result<Saved, Fault> {
        // SAFETY: it takes no arguments.
        let last = unsafe { (self.calls.peek_error)() };
        let had_error = last != SUCCESS && last != NOT_READY;
        if had_error && !self.keeps_errors {
            // SAFETY: as in `check`.
            return Err(Fault::Unread(unsafe {
                api::error_name((self.calls.error_name)(last))
            }));
        }
        Ok(Saved {
            had_error,
            ..Saved::default()
        })
    }

    fn current_device(&self) -> Result<c_int, Fault> {
        // SAFETY: the pointer is valid for the call.
        let (device, status) = answer(0, |out| unsafe { (self.calls.device)(out) });
        self.check(status).map(|()| device)
    }

    /// The stream's device; the current one for a default stream, or if the runtime cannot say.
    pub fn locate(&self, stream: Handle, is_default: bool) -> Result<c_int, Fault> {
        let saved = self.protect_error()?;
        let device = match (self.calls.stream_device, self.calls.stream_device_id) {
            (Some(call), _) if !is_default => {
                // SAFETY: `Stream::from_hip`'s caller vouches for the stream.
                let (device, status) = answer(0, |out| unsafe { call(stream, out) });
                self.check(status).map(|()| device)
            }
            // SAFETY: as above.
            (_, Some(call)) if !is_default => match unsafe { call(stream) } {
                ..0 => Err(Fault::Failed("the HIP runtime does not know the stream")),
                device => Ok(device),
            },
            _ => self.current_device(),
        };
        self.leave(&saved);
        device
    }

    /// Every event has timing, because [`Self::query_event`] needs it. That costs nothing, since
    /// ROCm takes a timestamp either way.
    ///
    /// By default an event also writes back and invalidates the device's caches, which slows the
    /// kernels after it. One that `only_measures` does not.
    pub fn create_event(&self, flags: c_uint, only_measures: bool) -> Result<Handle, Fault> {
        let create = |flags| {
            // SAFETY: the pointer is valid for the call.
            let create = |out| unsafe { (self.common.event_create)(out, flags) };
            answer(Handle::NULL, create)
        };
        if only_measures && !self.always_fences.load(Relaxed) {
            match create(flags | EVENT_DISABLE_SYSTEM_FENCE) {
                (_, INVALID_VALUE) => self.always_fences.store(true, Relaxed),
                (event, status) => return self.check(status).map(|()| event),
            }
        }
        let (event, status) = create(flags);
        self.check(status).map(|()| event)
    }

    /// From ROCm 6.2 on, `hipEventQuery` looks at the stream that the event was last recorded on.
    /// It breaks a capture that has since begun there, and reads freed memory if the stream is
    /// gone. The time from an event to itself gives the same answer and does neither.
    pub fn query_event(&self, event: Handle) -> Status {
        // SAFETY: the caller of the backend keeps the event alive, and the pointer is valid.
        answer(0.0, |ms| unsafe {
            (self.common.event_elapsed)(ms, event, event)
        })
        .1
    }

    /// Polls, because `hipEventSynchronize` looks at the event's stream too.
    pub fn wait_for_event(&self, event: Handle) -> Status {
        let began = Instant::now();
        loop {
            match (self.query_event(event), began.elapsed()) {
                (NOT_READY, waited) if waited < SPIN => std::thread::yield_now(),
                (NOT_READY, waited) => std::thread::sleep(LONGEST_SLEEP.min(waited / 100)),
                (status, _) => return status,
            }
        }
    }

    /// The current device's stream of ours, which `create` makes if there is none.
    ///
    /// `hipDeviceReset` destroys it, and newer runtimes read a dead stream unchecked in every call. The
    /// reset also frees all memory, and any address can be asked about. So a small allocation stands
    /// witness for the stream. Both stay for good, because freeing either waits for the device.
    pub fn idle_stream(
        &self,
        device: c_int,
        create: impl FnOnce() -> Option<Handle>,
    ) -> Option<Handle> {
        let (allocate, allocation) = self.calls.allocate.zip(self.calls.allocation)?;
        let is_there = |&(_, witness): &(Handle, Handle)| {
            let mut base = Handle::NULL;
            // SAFETY: the pointers are valid for the call, and the address is only looked up.
            let found = answer(0, |bytes| unsafe {
                allocation(&raw mut base, bytes, witness)
            });
            (base, found) == (witness, (WITNESS_BYTES, SUCCESS))
        };
        let known = self.idle_streams.lock().get(&device).copied();
        if let Some((stream, _)) = known.filter(is_there) {
            return Some(stream);
        }
        // SAFETY: the pointer is valid for the call.
        let (witness, status) = answer(Handle::NULL, |out| unsafe { allocate(out, WITNESS_BYTES) });
        let stream = (status == SUCCESS).then(create)??;
        self.idle_streams.lock().insert(device, (stream, witness));
        Some(stream)
    }

    pub fn enter(&self, device: c_int) -> Result<Saved, Fault> {
        let mut saved = self.protect_error()?;
        let switched = self.current_device().and_then(|current| {
            if current != device {
                // SAFETY: it checks the ordinal itself.
                self.check(unsafe { (self.calls.set_device)(device) })?;
                saved.previous = Some(current);
            }
            Ok(())
        });
        switched.inspect_err(|_| self.leave(&saved))?;
        Ok(saved)
    }

    pub fn leave(&self, saved: &Saved) {
        if let Some(device) = saved.previous {
            // SAFETY: this device was current before.
            unsafe { (self.calls.set_device)(device) };
        }
        if !saved.had_error {
            // SAFETY: it takes no arguments. Any error that it clears is ours.
            unsafe { (self.calls.take_error)() };
        }
    }
}
