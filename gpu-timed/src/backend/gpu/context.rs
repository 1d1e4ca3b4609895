//! The events of a CUDA context or a HIP device.
//!
//! Every `unsafe` call here passes handles that the caller of the trait keeps alive, with the
//! context entered.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::api::{self, Common, NOT_READY, SUCCESS, Status, answer};
use super::{cuda, hip};
use crate::backend::events::{Context, EventFlags, Rules, Saved, record_again};
use crate::backend::{self, DeviceId, DeviceInfo, Fault, Handle, StreamKey};
use crate::base::process;

/// Above the default of 0. Both drivers take a priority that they lack as the nearest that they have.
const HIGH_PRIORITY: c_int = -1;

pub(super) enum Vendor {
    Cuda(cuda::Hold),
    Hip(&'static hip::Hip),
}

pub(in crate::backend) struct Gpu {
    pub(super) vendor: Vendor,
    device: c_int,
    /// Only on CUDA.
    idle_stream: OnceLock<Option<Handle>>,
}

/// The one value that holds the context of `key`, made now if there is none.
pub(super) fn share(
    key: StreamKey,
    open: impl FnOnce(c_int) -> Result<Vendor, Fault>,
) -> Result<Arc<Gpu>, Fault> {
    static EXIT_HOOKS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
    static OPEN: Mutex<Vec<(DeviceId, Handle, Weak<Gpu>)>> = Mutex::new(Vec::new());

    let newest = OPEN
        .lock()
        .iter()
        .rfind(|open| (open.0, open.1) == (key.device, key.context))
        .and_then(|open| open.2.upgrade());
    if let Some(gpu) = newest.filter(|gpu| gpu.is_intact()) {
        return Ok(gpu);
    }
    let device = key.device.ordinal().unwrap_or(0) as c_int;
    let gpu = Arc::new(Gpu {
        vendor: open(device)?,
        device,
        idle_stream: OnceLock::new(),
    });
    let is_hip = matches!(gpu.vendor, Vendor::Hip(_));
    process::report_before_driver_exits(&EXIT_HOOKS[usize::from(is_hip)]);
    let mut all = OPEN.lock();
    all.retain(|open| open.2.strong_count() > 0);
    all.push((key.device, key.context, Arc::downgrade(&gpu)));
    drop(all);
    Ok(gpu)
}

impl Gpu {
    fn api(&self) -> &'static Common {
        match &self.vendor {
            Vendor::Cuda(hold) => &hold.cuda.common,
            Vendor::Hip(hip) => &hip.common,
        }
    }

    #[inline(always)]
    fn ok(&self, status: Status) -> Result<(), Fault> {
        if status == SUCCESS {
            Ok(())
        } else {
            Err(self.fault(status))
        }
    }

    #[cold]
    fn fault(&self, status: Status) -> Fault {
        let checked = match &self.vendor {
            Vendor::Cuda(hold) => hold.cuda.check(status),
            Vendor::Hip(hip) => hip.check(status),
        };
        checked.err().unwrap_or(Fault::NotReady)
    }

    #[inline(always)]
    fn get<T>(&self, blank: T, call: impl FnOnce(*mut T) -> Status) -> Result<T, Fault> {
        let (value, status) = answer(blank, call);
        self.ok(status).map(|()| value)
    }

    fn is_intact(&self) -> bool {
        match &self.vendor {
            Vendor::Cuda(hold) => hold.is_intact().is_ok(),
            Vendor::Hip(_) => true,
        }
    }
}

impl Context for Gpu {
    fn rules(&self) -> Rules {
        Rules {
            reuses_finished: true,
            reuses_pending: matches!(self.vendor, Vendor::Cuda(_)),
            waits_across_contexts: true,
            runs_in_order: true,
            is_simulated: false,
            holds_commands: matches!(self.vendor, Vendor::Cuda(_)) && *cuda::HOLDS_COMMANDS,
        }
    }

    #[inline(always)]
    fn enter(&self) -> Result<Saved, Fault> {
        match &self.vendor {
            Vendor::Cuda(hold) => hold.enter(),
            Vendor::Hip(hip) => hip.enter(self.device),
        }
    }

    /// CUDA's usual case, in which the context is current already, takes three calls and nothing else.
    #[inline(always)]
    fn record_again(&self, stream: Handle, event: &mut Handle) -> Result<bool, Fault> {
        let Vendor::Cuda(hold) = &self.vendor else {
            return record_again(self, stream, event);
        };
        if backend::usable().is_err() || !hold.is_current() {
            return record_again(self, stream, event);
        }
        let api = &hold.cuda.common;
        // SAFETY: see the module's comment.
        match answer(0, |out| unsafe { (api.stream_is_capturing)(stream, out) }) {
            (api::CAPTURE_STATUS_NONE, SUCCESS) => {
                // SAFETY: see the module's comment.
                self.ok(unsafe { (api.event_record)(*event, stream) })
                    .map(|()| true)
            }
            (_, status) => self
                .ok(status)
                .and_then(|()| Err(crate::backend::see_capture())),
        }
    }

    fn is_on_other_device(&self) -> bool {
        match &self.vendor {
            Vendor::Cuda(hold) => hold.is_on_other_device(),
            Vendor::Hip(_) => true,
        }
    }

    fn relax(&self, saved: &mut Saved) {
        // In any other mode, a query here would break a global-mode capture on any thread.
        if saved.capture_mode.is_none() {
            saved.capture_mode = self.api().exchange_capture_mode(api::CAPTURE_MODE_RELAXED);
        }
    }

    #[inline(always)]
    fn leave(&self, saved: &Saved) {
        if let Some(mode) = saved.capture_mode {
            self.api().exchange_capture_mode(mode);
        }
        match &self.vendor {
            Vendor::Cuda(hold) => hold.leave(saved),
            Vendor::Hip(hip) => hip.leave(saved),
        }
    }

    fn describe(&self) -> DeviceInfo {
        let mut name = [0u8; 256];
        // SAFETY: the buffer is longer than the length given, so it stays terminated.
        unsafe { (self.api().device_name)(name.as_mut_ptr().cast(), 255, self.device) };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        // SAFETY: the pointer is valid for the call.
        let version = self.get(0, |out| unsafe { (self.api().version)(out) });
        let driver = version.ok().map(|version| match self.vendor {
            Vendor::Cuda(_) => format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
            Vendor::Hip(_) => format!("HIP {}.{}", version / 10_000_000, version / 100_000 % 100),
        });
        DeviceInfo {
            name: name.to_string_lossy().into_owned(),
            driver,
        }
    }

    #[inline(always)]
    fn check(&self, stream: Handle) -> Result<(), Fault> {
        // SAFETY: see the module's comment.
        match self.get(0, |out| unsafe {
            (self.api().stream_is_capturing)(stream, out)
        })? {
            api::CAPTURE_STATUS_NONE => Ok(()),
            _ => Err(crate::backend::see_capture()),
        }
    }

    #[inline(always)]
    fn record(
        &self,
        stream: Handle,
        spare: Option<Handle>,
        flags: EventFlags,
    ) -> Result<Handle, Fault> {
        let event = spare.map_or_else(|| self.create(flags), Ok)?;
        // SAFETY: see the module's comment.
        let recorded = self.ok(unsafe { (self.api().event_record)(event, stream) });
        if recorded.is_err() && spare.is_none() {
            self.destroy(event);
        }
        // A span flushes for itself, at its end only.
        if !flags.only_measures && recorded.is_ok() && self.rules().holds_commands {
            let _ = self.is_complete(event);
        }
        recorded.map(|()| event)
    }

    fn create(&self, flags: EventFlags) -> Result<Handle, Fault> {
        let blocking = u32::from(flags.blocking_wait) * api::EVENT_BLOCKING_SYNC;
        if let Vendor::Hip(hip) = self.vendor {
            return hip.create_event(blocking, flags.only_measures);
        }
        let bits = blocking | (u32::from(flags.no_timing) * api::EVENT_DISABLE_TIMING);
        // SAFETY: the pointer is valid for the call.
        self.get(Handle::NULL, |out| unsafe {
            (self.api().event_create)(out, bits)
        })
    }

    fn is_complete(&self, event: Handle) -> Result<bool, Fault> {
        let status = match self.vendor {
            // SAFETY: see the module's comment.
            Vendor::Cuda(_) => unsafe { (self.api().event_query)(event) },
            Vendor::Hip(hip) => hip.query_event(event),
        };
        match status {
            NOT_READY => Ok(false),
            status => self.ok(status).map(|()| true),
        }
    }

    #[inline(always)]
    fn elapsed(&self, start: Handle, end: Handle) -> Result<f64, Fault> {
        // SAFETY: see the module's comment.
        let millis = self.get(0.0, |out| unsafe {
            (self.api().event_elapsed)(out, start, end)
        })?;
        Ok(match (f64::from(millis) * 1e6, &self.vendor) {
            (ns, Vendor::Hip(_)) if (-hip::JITTER_NS..0.0).contains(&ns) => 0.0,
            (ns, _) => ns,
        })
    }

    fn wait(&self, event: Handle) -> Result<(), Fault> {
        self.ok(match self.vendor {
            // SAFETY: see the module's comment.
            Vendor::Cuda(_) => unsafe { (self.api().event_wait)(event) },
            Vendor::Hip(hip) => hip.wait_for_event(event),
        })
    }

    fn make_wait(&self, stream: Handle, event: Handle) -> Result<(), Fault> {
        // SAFETY: see the module's comment. The event may be of another context.
        self.ok(unsafe { (self.api().stream_wait)(stream, event, 0) })
    }

    fn destroy(&self, event: Handle) {
        // SAFETY: see the module's comment. A pending event is freed once it has happened.
        unsafe { (self.api().event_destroy)(event) };
    }

    fn idle_stream(&self) -> Option<Handle> {
        // On HIP each priority has hardware queues of its own. So this stream takes none from the
        // program's ordinary streams, and does not wait behind their kernels.
        let create = self.api().stream_create;
        let create = || {
            // SAFETY: the pointer is valid for the call.
            self.get(Handle::NULL, |out| unsafe {
                create(out, api::STREAM_NON_BLOCKING, HIGH_PRIORITY)
            })
            .ok()
        };
        match self.vendor {
            Vendor::Cuda(_) => *self.idle_stream.get_or_init(create),
            Vendor::Hip(hip) => hip.idle_stream(self.device, create),
        }
    }

    fn is_abandoned(&self) -> bool {
        #[cfg(cudarc)]
        if let Vendor::Cuda(cuda::Hold {
            owner: Some(owner), ..
        }) = &self.vendor
        {
            return Arc::strong_count(owner.get()) == 1;
        }
        false
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if let Some(&Some(stream)) = self.idle_stream.get()
            && let Ok(mut saved) = backend::usable().and_then(|()| self.enter())
        {
            self.relax(&mut saved);
            // SAFETY: the stream is ours, and its context is entered.
            unsafe { (self.api().stream_destroy)(stream) };
            self.leave(&saved);
        }
    }
}
