//! Puts the driver where a child process finds it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

pub(crate) const VERSION: &str = "STAND_IN_VERSION";
pub(crate) const DEVICES: &str = "STAND_IN_DEVICES";
pub(crate) const STUB: &str = "STAND_IN_STUB";
pub(crate) const DRIFT_PPM: &str = "STAND_IN_DRIFT_PPM";
pub(crate) const EVENT_ERROR_PPM: &str = "STAND_IN_EVENT_ERROR_PPM";
pub(crate) const LATENCY_NS: &str = "STAND_IN_LATENCY_NS";
pub(crate) const QUEUE_DEPTH: &str = "STAND_IN_QUEUE_DEPTH";
pub(crate) const HARDWARE_QUEUES: &str = "STAND_IN_HARDWARE_QUEUES";
pub(crate) const CARD: &str = "STAND_IN_CARD";
pub(crate) const CUPTI_REFUSAL: &str = "STAND_IN_CUPTI_REFUSAL";
pub(crate) const HOLDS_COMMANDS: &str = "STAND_IN_HOLDS_COMMANDS";
pub(crate) const FRESH_HANDLES: &str = "STAND_IN_FRESH_HANDLES";

/// The entry points that came after a version, as `cuDriverGetVersion` or ROCm numbers it.
const CUDA_ADDITIONS: [(u32, &str); 4] = [
    (12_000, "cuCtxGetId"),
    (12_000, "cuStreamGetId"),
    (12_050, "cuStreamGetCtx_v2"),
    (12_080, "cuEventElapsedTime_v2"),
];
const HIP_ADDITIONS: [(u32, &str); 1] = [(6, "hipStreamGetDevice")];

/// Which driver a child process meets.
#[derive(Debug, Clone, Default)]
pub struct Install {
    rocm: Option<u32>,
    unloadable: bool,
    cupti: Option<&'static str>,
    missing: Vec<&'static str>,
    variables: Vec<(&'static str, OsString)>,
}

impl Install {
    /// CUDA 13.0 with two devices. It hands out a freed handle again at once.
    pub fn cuda() -> Self {
        Self::default()
    }

    /// A CUDA driver of `version`, such as 11040, without the entry points that came later.
    pub fn cuda_version(version: u32) -> Self {
        Self::cuda().version(version, &CUDA_ADDITIONS)
    }

    /// The HIP runtime of ROCm `major` with two devices, and no CUDA. 5 behaves as 5.2 does, and
    /// 6 as 6.2.
    pub fn hip(major: u32) -> Self {
        let rocm = Some(major);
        Self {
            rocm,
            ..Self::default()
        }
        .version(major, &HIP_ADDITIONS)
        .variable(HARDWARE_QUEUES, 4)
    }

    fn version(mut self, version: u32, additions: &[(u32, &'static str)]) -> Self {
        let later = additions.iter().filter(|(since, _)| *since > version);
        self.missing.extend(later.map(|(_, name)| name));
        self.variable(VERSION, version)
    }

    /// Adds CUPTI, as this file under the folder that is on the library path.
    pub fn cupti_at(mut self, file: &'static str) -> Self {
        self.cupti = Some(file);
        self
    }

    /// Adds CUPTI under its usual name.
    pub fn with_cupti(self) -> Self {
        self.cupti_at("libcupti.so.13")
    }

    /// Adds a CUPTI that refuses its subscriber with this status.
    pub fn cupti_refuses(self, status: i32) -> Self {
        self.with_cupti().variable(CUPTI_REFUSAL, status)
    }

    /// Makes calls and launches take as long as on a real card.
    pub fn like(self, card: crate::Card) -> Self {
        self.variable(CARD, card.name)
            .variable(LATENCY_NS, card.latency_ns)
    }

    /// As under WSL, an event stays on the host until later work or a question flushes it.
    pub fn under_wsl(self) -> Self {
        self.variable(HOLDS_COMMANDS, 1)
            .variable("WSL_DISTRO_NAME", "Debian")
    }

    /// Leaves an entry point out.
    pub fn without(mut self, symbol: &'static str) -> Self {
        self.missing.push(symbol);
        self
    }

    /// Sets the number of devices.
    pub fn devices(self, count: u32) -> Self {
        self.variable(DEVICES, count)
    }

    /// The toolkit's link-time library, whose every call fails.
    pub fn stub(self) -> Self {
        self.variable(STUB, 1)
    }

    /// An empty file, so that loading fails even on a machine that has a real driver.
    pub fn unloadable(mut self) -> Self {
        self.unloadable = true;
        self
    }

    /// Makes the devices' clock run fast by so many parts per million.
    pub fn drift_ppm(self, ppm: i32) -> Self {
        self.variable(DRIFT_PPM, ppm)
    }

    /// Makes the time between events too long by so many parts per million. Unlike with drift, the
    /// clock that kernels read stays right.
    pub fn event_error_ppm(self, ppm: i32) -> Self {
        self.variable(EVENT_ERROR_PPM, ppm)
    }

    /// Makes each kernel and event take this long to reach the device.
    pub fn launch_latency(self, latency: Duration) -> Self {
        self.variable(LATENCY_NS, latency.as_nanos())
    }

    /// Makes a launch block while its stream has more than this many unfinished kernels and events.
    pub fn queue_depth(self, depth: u32) -> Self {
        self.variable(QUEUE_DEPTH, depth)
    }

    /// Never hands out a handle twice, so that every use of a dead one is caught.
    pub fn fresh_handles(self) -> Self {
        self.variable(FRESH_HANDLES, 1)
    }

    fn variable(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string().into()));
        self
    }

    /// Writes the library into `folder` and returns the variables that a child needs to load it.
    pub fn write(&self, folder: &Path) -> io::Result<Vec<(&'static str, OsString)>> {
        let mut library = fs::read(built_library("stand_in")?)?;
        for symbol in &self.missing {
            hide(&mut library, symbol)?;
        }
        if self.unloadable {
            library.clear();
        }
        let (name, version) = self
            .rocm
            .map_or(("libcuda.so", 1), |major| ("libamdhip64.so", major));
        let file = format!("{name}.{version}");
        fs::write(folder.join(&file), library)?;
        // cudarc asks for the short name and gpu-timed for the long one. They must get one driver.
        for link in [name]
            .into_iter()
            .chain(self.cupti)
            .map(|link| folder.join(link))
        {
            fs::create_dir_all(link.parent().unwrap_or(folder))?;
            std::os::unix::fs::symlink(std::path::absolute(folder.join(&file))?, link)?;
        }

        let inherited = env::var_os("LD_LIBRARY_PATH");
        let inherited = inherited.iter().flat_map(env::split_paths);
        let search = env::join_paths([folder.to_owned()].into_iter().chain(inherited));
        let mut variables = self.variables.clone();
        variables.push(("LD_LIBRARY_PATH", search.map_err(io::Error::other)?));
        Ok(variables)
    }
}

/// Where Cargo put the `cdylib` of a dependency of the running test, benchmark or program.
pub fn built_library(name: &str) -> io::Result<PathBuf> {
    let (program, file) = (env::current_exe()?, format!("lib{name}.so"));
    let profile = program
        .ancestors()
        .find(|folder| folder.join("deps").is_dir());
    let missing = || io::Error::other(format!("{} is not in a Cargo build", program.display()));
    Ok(profile.ok_or_else(missing)?.join("deps").join(file))
}

/// Misspells a symbol in the library's string tables, so that the loader cannot find it.
fn hide(library: &mut [u8], symbol: &str) -> io::Result<()> {
    let name = format!("\0{symbol}\0");
    let first = library
        .windows(name.len())
        .position(|text| text == name.as_bytes());
    let at = first.ok_or_else(|| io::Error::other(format!("the stand-in has no {symbol}")))?;
    library[at + 1] = b'_';
    Ok(())
}
