//! Timing inside CUDA graphs.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

#[cfg(cudarc)]
use cudarc::driver::{CudaGraph, CudaStream, DriverError, result};

use crate::backend::gpu::executable::Executable;
use crate::backend::{AsStream, Handle, Stream};
use crate::base::Error;
use crate::scope::Graph;

/// Times the calls inside one graph that the program captures and launches itself.
///
/// Each captured call adds two event nodes to the graph, and counts once per replay, under the
/// call that the replay is made in. Nothing waits. The timers and the graph may be dropped in either order.
///
/// On a stream that was forked from the captured one, end every timed call before recording the
/// event that joins it back. The call's end is a node, and the driver refuses an unjoined one. An
/// [`Op`](crate::Op) records its events in that order.
///
/// CUDA allows no event node in the body of a conditional node, or in a graph that is launched from
/// the device. Capture those without `GraphTimers`, and time the call that launches the whole graph.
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
///     timers.launch(&stream, &graph)?;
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

    /// Launches the captured graph on `stream`. The launch gets events of its own, so it is timed
    /// even if up to 1,024 earlier ones are unfinished, or fewer if they hold over 32,768 calls.
    ///
    /// # Errors
    ///
    /// If the launch fails.
    #[cfg(cudarc)]
    #[cfg_attr(docsrs, doc(cfg(feature = "cudarc")))]
    pub fn launch(&self, stream: &Arc<CudaStream>, graph: &CudaGraph) -> Result<(), DriverError> {
        let exec = graph.cu_graph_exec();
        // SAFETY: a `CudaGraph` owns both handles, destroys them together, and is not `Sync`.
        let executable =
            unsafe { Executable::new(Handle(graph.cu_graph().cast()), Handle(exec.cast())) };
        stream.context().bind_to_thread()?;
        // SAFETY: the graph and the stream are borrowed.
        let launch = || unsafe { result::graph::launch(exec, stream.cu_stream()) };
        self.0
            .replay(&Stream::of(stream), Some(&executable), launch)
    }

    /// Does what `launch` does, for a raw `CUgraph` and `CUgraphExec` or their runtime twins.
    ///
    /// # Safety
    ///
    /// `exec` must have been instantiated from `graph`, and no other thread may use either during this
    /// call. `graph` keeps the events alive, so it must outlive every later launch of `exec`.
    ///
    /// # Errors
    ///
    /// If the launch fails.
    pub unsafe fn launch_raw(
        &self,
        stream: &(impl AsStream + ?Sized),
        graph: *mut c_void,
        exec: *mut c_void,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let (executable, stream) = (
            unsafe { Executable::new(Handle(graph), Handle(exec)) },
            Stream::of(stream),
        );
        Ok(self
            .0
            .replay(&stream, Some(&executable), || executable.launch(&stream))?)
    }

    /// Runs `launch`, which launches the graph once on `stream`, for a graph whose handles are not at hand.
    ///
    /// Every such launch records the same events. One that is launched again before it has finished
    /// counts as `backlog`, and a row in which that is more than one call in a hundred has no time.
    pub fn replay<R>(&self, stream: &(impl AsStream + ?Sized), launch: impl FnOnce() -> R) -> R {
        self.0.replay(&Stream::of(stream), None, launch)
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
