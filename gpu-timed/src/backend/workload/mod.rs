//! Real work on each kind of device, for `gpu-timed check` to time. None of it needs a toolkit.

mod cuda;
mod gpu;
mod hip;
mod opencl;
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
mod wgpu;

use std::time::Duration;

use crate::backend::Stream;
use crate::base::Error;
use crate::report::Backend;

/// The most calls of [`Workload::pair_by_hand`] between two waits.
pub(crate) const PAIRS: usize = 200;

/// A backend whose devices can be checked.
pub(crate) struct Family {
    pub backend: Backend,
    /// The names of its devices, by ordinal. An error says why there are none.
    pub devices: fn() -> Result<Vec<String>, Error>,
    pub open: fn(u32) -> Result<Box<dyn Workload>, Error>,
}

pub(crate) const FAMILIES: &[Family] = &[cuda::FAMILY, hip::FAMILY, opencl::FAMILY, wgpu::FAMILY];

/// wgpu takes long to build, so the command has it only on request.
#[cfg(not(any(feature = "wgpu-30", feature = "wgpu-31")))]
mod wgpu {
    use super::{Backend, Error, Family};
    use crate::base::ErrorKind;

    pub(super) const FAMILY: Family = Family {
        backend: Backend::Wgpu,
        devices: || Err(left_out()),
        open: |_| Err(left_out()),
    };

    fn left_out() -> Error {
        let text = "this build has no wgpu; install it with --features cli,wgpu-31";
        Error::new(ErrorKind::Unsupported, text)
    }
}

/// One stream of one device. It is made for a process that ends soon, and need not free anything.
pub(crate) trait Workload {
    /// The stream that the work runs on.
    fn stream(&self) -> Stream;

    /// The most that a good driver adds to a measurement when nothing else is running.
    fn latency(&self) -> Duration;

    /// Queues work whose length is proportional to `amount`. The caller finds out the scale.
    fn launch(&mut self, amount: u64) -> Result<(), Error>;

    /// Waits for everything on the stream. Gives the nanoseconds that each launch since the last
    /// wait took by its own account, or nothing if this kind of work cannot tell.
    fn wait(&mut self) -> Result<Vec<u64>, Error>;

    /// Does what a careful program does to time a call by hand: it reads an earlier pair of events,
    /// and records a new one.
    fn pair_by_hand(&mut self) -> Result<(), Error>;

    /// Queues a render pass of some length ahead of the next call, if the backend can render.
    fn render(&mut self, _amount: u64) -> bool {
        false
    }

    /// The stream's graph capture, if the backend has one.
    fn graphs(&mut self) -> Option<&mut dyn Graphs> {
        None
    }
}

pub(crate) trait Graphs {
    /// Begins a capture in the strictest mode.
    fn begin_capture(&mut self) -> Result<(), Error>;

    /// Ends the capture, launches the graph once and gives the number of its nodes.
    fn launch_capture(&mut self) -> Result<usize, Error>;
}
