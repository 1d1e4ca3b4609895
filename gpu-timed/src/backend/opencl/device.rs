//! The devices, and what is known of each one's runtime.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use opencl3::device::{self as cl, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU};
use opencl3::platform::get_platforms;

use crate::backend::{DeviceId, DeviceInfo, Fault, Handle};
use crate::base::process;
use crate::report::Backend;

/// When a runtime hands a queue's commands to its device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Submits {
    /// As soon as they are queued.
    AtOnce,
    /// Perhaps only when the queue is flushed, which is all that the specification promises.
    OnFlush,
    /// Never: the thread that flushes or waits runs them itself. So a flush blocks.
    WhileWaiting,
}

/// What we may rely on beyond the specification. Each claim is tested on the real runtime.
#[derive(Clone, Copy)]
pub(super) struct Behavior {
    /// A marker has a time of its own, taken when the commands before it have ended. AMD's and
    /// Intel's GPU drivers give it the time of a command near it, with no error.
    pub times_markers: bool,
    pub submits: Submits,
    /// A command's event holds a reference to its queue.
    pub events_keep_queue: bool,
}

impl Behavior {
    const SPECIFIED: Self = Self {
        times_markers: false,
        submits: Submits::OnFlush,
        events_keep_queue: false,
    };

    fn of(platform: &str, is_cpu: bool) -> Self {
        let mut known = Self::SPECIFIED;
        let is_pocl = platform == "Portable Computing Language";
        if platform == "Oclgrind" {
            (known.times_markers, known.submits) = (true, Submits::WhileWaiting);
        } else if is_cpu && (is_pocl || platform == "Intel(R) OpenCL") {
            (known.times_markers, known.submits) = (true, Submits::AtOnce);
        }
        known.events_keep_queue = is_pocl || platform == "rusticl";
        known
    }
}

pub(super) struct Device {
    handle: Handle,
    pub id: DeviceId,
    pub info: DeviceInfo,
    pub behavior: Behavior,
    /// OpenCL 1.1 lacks the commands that we queue, and calling one would crash.
    pub is_too_old: bool,
    has_no_clock: AtomicBool,
    wrong_times: String,
    exit_hooks: AtomicU32,
}

struct Platform {
    handle: Handle,
    devices: Vec<Device>,
    /// Stands for one of the devices, when it is not known which.
    any: Device,
}

static PLATFORMS: LazyLock<Vec<Platform>> = LazyLock::new(|| {
    let mut ordinals = 0..;
    let platforms = get_platforms().unwrap_or_default().into_iter();
    Vec::from_iter(platforms.map(|platform| {
        let name = platform.name().unwrap_or_default();
        let devices = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        let numbered = devices.into_iter().zip(&mut ordinals);
        Platform {
            handle: Handle(platform.id()),
            devices: Vec::from_iter(numbered.map(|(id, at)| Device::new(&name, Handle(id), at))),
            any: Device::unidentified(&name),
        }
    }))
});

static UNLISTED: LazyLock<Device> = LazyLock::new(|| Device::unidentified("of this device"));

impl Device {
    fn new(platform: &str, handle: Handle, ordinal: u32) -> Self {
        let device = cl::Device::new(handle.0);
        let info = DeviceInfo {
            name: device.name().unwrap_or_default(),
            driver: device.driver_version().ok(),
        };
        let driver = info.driver.as_deref().unwrap_or("of unknown version");
        let version = device.version().unwrap_or_default();
        // Apple silicon has given mach ticks of 125/3 ns for nanoseconds, and nothing tells whether a
        // given macOS still does.
        let counts_ticks = platform == "Apple" && info.name.starts_with("Apple");
        Self {
            handle,
            has_no_clock: AtomicBool::new(counts_ticks),
            id: DeviceId::new(Backend::OpenCl, Some(ordinal)),
            behavior: Behavior::of(platform, device.dev_type() == Ok(CL_DEVICE_TYPE_CPU)),
            is_too_old: version.starts_with("OpenCL 1.0 ") || version.starts_with("OpenCL 1.1 "),
            wrong_times: wrong_times(&format!("{platform} (driver {driver})")),
            info,
            ..Self::unidentified(platform)
        }
    }

    fn unidentified(platform: &str) -> Self {
        Self {
            handle: Handle::NULL,
            id: DeviceId::new(Backend::OpenCl, None),
            info: DeviceInfo::default(),
            behavior: Behavior::of(platform, false),
            is_too_old: false,
            has_no_clock: AtomicBool::new(false),
            wrong_times: wrong_times(platform),
            exit_hooks: AtomicU32::new(0),
        }
    }

    /// A sub-device counts as its parent.
    pub fn find(mut handle: Handle) -> &'static Self {
        while handle != Handle::NULL {
            let mut all = PLATFORMS.iter().flat_map(|platform| &platform.devices);
            if let Some(device) = all.find(|device| device.handle == handle) {
                return device;
            }
            handle = (cl::Device::new(handle.0).parent_device()).map_or(Handle::NULL, Handle);
        }
        &UNLISTED
    }

    /// What an event alone says about its device: its platform, which may have only one.
    ///
    /// # Safety
    ///
    /// `event` must be a valid event.
    pub unsafe fn of_event(event: Handle) -> &'static Self {
        // SAFETY: only a loader offers several platforms, and under one (`cl_khr_icd`) every object
        // starts with a pointer to its platform's table of functions.
        let table = |object: Handle| unsafe { object.0.cast::<usize>().read() };
        let is_its = |one: &&Platform| PLATFORMS.len() == 1 || table(one.handle) == table(event);
        let mut platforms = PLATFORMS.iter().filter(is_its);
        match (platforms.next(), platforms.next()) {
            (Some(platform), None) if platform.devices.len() == 1 => &platform.devices[0],
            (Some(platform), None) => &platform.any,
            _ => &UNLISTED,
        }
    }

    /// The reason to give for times that cannot be right. It names the runtime.
    pub fn wrong_times(&'static self) -> Fault {
        Fault::Unsupported(&self.wrong_times)
    }

    /// Remembers that the runtime makes its times up, so that no more marks are queued for them.
    pub fn distrust_clock(&self) {
        self.has_no_clock.store(true, Ordering::Relaxed);
    }

    pub fn check_clock(&'static self) -> Result<(), Fault> {
        match self.has_no_clock.load(Ordering::Relaxed) {
            true => Err(self.wrong_times()),
            false => Ok(()),
        }
    }

    pub fn report_before_runtime_exits(&self) {
        process::report_before_driver_exits(&self.exit_hooks);
    }
}

fn wrong_times(runtime: &str) -> String {
    format!(
        "the OpenCL runtime {runtime} gives its commands times that cannot be right: use a newer \
         version or another runtime, or wait for the queue in a function with the `host` option"
    )
}
