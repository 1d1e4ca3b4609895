//! Timing inside CUDA graphs.

use std::fmt;
use std::sync::Arc;

use crate::backend::{AsStream, Stream};
use crate::scope::Graph;

/// Times the calls inside one graph that the program captures and launches itself.
///
/// Each captured call adds two event nodes to the graph, and counts once per replay, under the
/// call that the replay is made in. Nothing waits: a replay that is launched again before it has
/// finished counts as `backlog`. The timers and the graph may be dropped in either order.
///
/// On a stream that was forked from the captured one, end every timed call before recording the
/// event that joins it back. The call's end is a node, and the driver refuses an unjoined one.
///
/// ```no_run
/// # #[cfg(feature = "cudarc")]
/// # fn main() -> Result<(), cudarc::driver::DriverError> {
/// # use cudarc::driver::{CudaContext, sys};
/// # let stream = CudaContext::new(0)?.new_stream()?;
/// # let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
/// # let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
/// # let forward = |_| ();
/// let timers = gpu_timed::cuda::GraphTimers::new();
///
/// stream.begin_capture(mode)?;
/// timers.capture(|| forward(&stream));
/// let graph = stream.end_capture(flags)?.expect("something was captured");
///
/// for _ in 0..100 {
///     timers.replay(&stream, || graph.launch())?;
///     stream.synchronize()?;
/// }
/// # Ok(())
/// # }
/// # #[cfg(not(feature = "cudarc"))]
/// # fn main() {}
/// ```
#[derive(Default)]
pub struct GraphTimers(Arc<Graph>);

impl GraphTimers {
    /// Timers for no graph yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `work`, between the program's own begin and end of capture. This thread's timed calls
    /// on the captured streams become part of the graph. A new capture replaces the last.
    pub fn capture<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.capture(work)
    }

    /// Runs `launch`, which launches the graph once on `stream`.
    pub fn replay<R>(&self, stream: &(impl AsStream + ?Sized), launch: impl FnOnce() -> R) -> R {
        self.0.replay(&Stream::of(stream), launch)
    }
}

impl fmt::Debug for GraphTimers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphTimers").finish_non_exhaustive()
    }
}

// No lock here is held while the program's code runs, so its panic leaves nothing half changed.
impl std::panic::UnwindSafe for GraphTimers {}
impl std::panic::RefUnwindSafe for GraphTimers {}
