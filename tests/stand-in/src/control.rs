//! Steers the loaded driver from inside the process that loaded it.

use std::ffi::CStr;
use std::time::Duration;

use crate::driver::{self, Driver};

/// A change to the driver's behaviour.
#[derive(Debug, Clone, Copy)]
pub enum Setting {
    /// Creating an event fails while this many exist.
    EventLimit(usize),
    /// Every elapsed time is this many milliseconds; `None` gives the true time again.
    ElapsedMs(Option<f32>),
    /// Recording an event keeps the calling thread busy for this long.
    RecordCost(Duration),
    /// The next event query returns this much later, as if another thread had the driver's lock.
    StallQuery(Duration),
    /// The devices' clock jumps forward.
    JumpClock(Duration),
    /// cudart is first used now. It registers an exit handler, after which the driver is shut down.
    StartCudart,
    /// Whether CUPTI has no room for records, and drops them.
    DropRecords(bool),
    /// All calls are counted from zero again.
    ForgetCalls,
}

/// A number that the driver keeps.
#[derive(Debug, Clone, Copy)]
pub enum Count<'a> {
    /// Calls of the entry points whose names contain this text.
    Calls(&'a str),
    /// Events that exist.
    Events,
    /// The times that HIP was made to write back and invalidate the device's caches.
    Fences,
    /// Streams that were created and still exist.
    Streams,
    /// Contexts that exist on a device.
    Contexts(usize),
    /// Contexts that were ever made on a device.
    ContextsMade(usize),
    /// The reading of `CLOCK_MONOTONIC`, in nanoseconds, at which a kernel read this device time.
    HostTime(u64),
}

enum Request<'a> {
    Set(Setting),
    Get(Count<'a>),
}

/// The stand-in that this process has on its library path.
#[derive(Debug, Clone, Copy)]
pub struct Control(fn(Request) -> u64);

impl Control {
    /// Loads `libcuda.so.1`, which must be the stand-in.
    pub fn cuda() -> Self {
        Self::load(c"libcuda.so.1")
    }

    /// Loads `libamdhip64.so`, which must be the stand-in.
    pub fn hip() -> Self {
        Self::load(c"libamdhip64.so")
    }

    fn load(name: &CStr) -> Self {
        // SAFETY: both strings end in NUL, and the library is never unloaded.
        let entry = unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "{name:?} is not on the library path");
            libc::dlsym(library, c"stand_in_control".as_ptr())
        };
        assert!(!entry.is_null(), "{name:?} is not the stand-in");
        // SAFETY: this is `stand_in_control` below. One run of the compiler made both copies of
        // this crate, so they agree on its calling convention and on `Request`.
        Self(unsafe { std::mem::transmute::<*mut libc::c_void, fn(Request) -> u64>(entry) })
    }

    /// Applies a setting.
    pub fn set(self, setting: Setting) {
        self.0(Request::Set(setting));
    }

    /// Reads a number.
    pub fn count(self, count: Count) -> u64 {
        self.0(Request::Get(count))
    }

    /// The calls so far of the entry points whose names contain `text`.
    pub fn calls(self, text: &str) -> u64 {
        self.count(Count::Calls(text))
    }
}

#[unsafe(no_mangle)]
fn stand_in_control(request: Request) -> u64 {
    let mut driver = driver::lock();
    match request {
        Request::Get(count) => read(&driver, count),
        Request::Set(setting) => {
            apply(&mut driver, setting);
            0
        }
    }
}

fn apply(driver: &mut Driver, setting: Setting) {
    match setting {
        Setting::EventLimit(limit) => driver.event_limit = limit,
        Setting::ElapsedMs(ms) => driver.elapsed_ms = ms,
        Setting::RecordCost(cost) => driver.record_cost_ns = cost.as_nanos() as u64,
        Setting::StallQuery(stall) => driver.query_stall_ns = stall.as_nanos() as u64,
        Setting::JumpClock(by) => driver.clock.jump(by.as_nanos() as u64),
        Setting::StartCudart => driver::shut_down_at_exit(),
        Setting::DropRecords(drops) => driver.drops_records = drops,
        Setting::ForgetCalls => driver.calls.clear(),
    }
}

fn read(driver: &Driver, count: Count) -> u64 {
    match count {
        Count::Calls(text) => {
            let named = driver.calls.iter().filter(|(name, _)| name.contains(text));
            named.map(|(_, calls)| calls).sum()
        }
        Count::Events => driver.events.len() as u64,
        Count::Fences => driver.fences,
        Count::Streams => driver
            .streams
            .iter()
            .filter(|(_, stream)| stream.created)
            .count() as u64,
        Count::Contexts(device) => {
            let live = driver.contexts.iter().filter(|(_, context)| context.active);
            live.filter(|(_, context)| context.device == device).count() as u64
        }
        Count::ContextsMade(device) => driver.devices[device].contexts_made,
        Count::HostTime(device_ns) => driver.clock.host_time(device_ns),
    }
}
