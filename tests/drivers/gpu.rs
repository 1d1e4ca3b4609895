//! A GPU as the scenarios use it, through cudarc: kernels of known length that say when they ran.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaStream, DriverError, LaunchConfig, PushKernelArg,
    result, sys,
};
use cudarc::nvrtc::Ptx;

pub const PTX: &str = include_str!("../../gpu-timed/src/backend/workload/kernels.ptx");

/// The words of pinned host memory that kernels read and write.
const WORDS: usize = 4096;

pub struct Gpu {
    pub context: Arc<CudaContext>,
    spin: CudaFunction,
    hold: CudaFunction,
    fault: CudaFunction,
    words: &'static [AtomicU64],
    used: AtomicUsize,
}

/// When a kernel ran, by its own reading of the device's clock. Valid once it has ended.
#[derive(Clone, Copy)]
pub struct Stamps<'gpu>(pub &'gpu [AtomicU64]);

/// Keeps a stream busy until it is dropped. Work queued behind it runs with no gap, however slow
/// the host was, and a call that waited for that work would never return.
#[must_use]
pub struct Hold<'gpu>(pub &'gpu AtomicU64);

impl Gpu {
    /// The primary context of a device.
    pub fn new(device: usize) -> Self {
        Self::on(CudaContext::new(device).unwrap())
    }

    /// A context of its own, destroyed on drop whoever else uses it.
    pub fn private(device: usize) -> Self {
        let raw = create_context(device as i32);
        // SAFETY: nothing else owns the new context.
        let context = unsafe { CudaContext::from_raw_context(device, device as i32, raw) };
        Self::on(context.unwrap())
    }

    fn on(context: Arc<CudaContext>) -> Self {
        let module = context.load_module(Ptx::from_src(PTX)).unwrap();
        let [spin, hold, fault] =
            ["spin", "hold", "fault"].map(|name| module.load_function(name).unwrap());
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the memory is zeroed before use. It lasts as long as the context, and only
        // borrows of `self` are handed out. Addressing is unified, so kernels use the same pointer.
        let words = unsafe {
            let memory = result::malloc_host(WORDS * 8, flags)
                .unwrap()
                .cast::<AtomicU64>();
            memory.write_bytes(0, WORDS);
            std::slice::from_raw_parts(memory, WORDS)
        };
        let gpu = Self {
            context,
            spin,
            hold,
            fault,
            words,
            used: AtomicUsize::new(0),
        };
        // A kernel's first launch may wait for the device, which must not happen behind a hold.
        let stream = gpu.context.default_stream();
        gpu.work(&stream, Duration::ZERO);
        drop(gpu.hold(&stream));
        stream.synchronize().unwrap();
        gpu
    }

    /// A new non-blocking stream. The first one synchronises the context.
    pub fn stream(&self) -> Arc<CudaStream> {
        self.context.new_stream().unwrap()
    }

    /// Queues a kernel that takes `length`.
    pub fn work(&self, stream: &CudaStream, length: Duration) {
        self.try_work(stream, length).unwrap();
    }

    pub fn try_work(&self, stream: &CudaStream, length: Duration) -> Result<(), DriverError> {
        launch(stream, &self.spin, &[length.as_nanos() as u64, 0])
    }

    /// Gives a function like [`Self::work`] whose kernel has this name. Only the stand-in takes it.
    pub fn named(&self, name: &str) -> impl Fn(&CudaStream, Duration) + use<> {
        let module = self
            .context
            .load_module(Ptx::from_src(format!(".entry {name}(")))
            .unwrap();
        let kernel = module.load_function(name).unwrap();
        move |stream, length| launch(stream, &kernel, &[length.as_nanos() as u64, 0]).unwrap()
    }

    /// As [`Self::work`], with the truth about when it ran.
    pub fn stamped_work(&self, stream: &CudaStream, length: Duration) -> Stamps<'_> {
        let words = self.take(2);
        launch(
            stream,
            &self.spin,
            &[length.as_nanos() as u64, words.as_ptr() as u64],
        )
        .unwrap();
        Stamps(words)
    }

    pub fn hold(&self, stream: &CudaStream) -> Hold<'_> {
        let word = &self.take(1)[0];
        launch(stream, &self.hold, &[word.as_ptr() as u64]).unwrap();
        Hold(word)
    }

    /// Holds a stream that cudarc cannot wrap, and queues what `body` asks for behind the hold.
    /// `body` gets a function like [`Self::stamped_work`].
    ///
    /// # Safety
    ///
    /// The stream is live, and can run this context's kernels.
    pub unsafe fn held_raw<'gpu, R>(
        &'gpu self,
        stream: sys::CUstream,
        body: impl FnOnce(&dyn Fn(Duration) -> Stamps<'gpu>) -> R,
    ) -> R {
        let launch = |kernel: &CudaFunction, arguments: &[u64]| {
            let mut pointers: Vec<_> = arguments
                .iter()
                .map(|it| std::ptr::from_ref(it).cast_mut().cast())
                .collect();
            // SAFETY: the caller vouches for the stream, and the arguments are the kernel's.
            unsafe {
                result::launch_kernel(
                    kernel.cu_function(),
                    (1, 1, 1),
                    (1, 1, 1),
                    0,
                    stream,
                    &mut pointers,
                )
            }
            .unwrap();
        };
        // As in `on`, the first launch must not be behind the hold.
        launch(&self.spin, &[0, 0]);
        let hold = Hold(&self.take(1)[0]);
        launch(&self.hold, &[hold.0.as_ptr() as u64]);
        body(&|length| {
            let words = self.take(2);
            launch(
                &self.spin,
                &[length.as_nanos() as u64, words.as_ptr() as u64],
            );
            Stamps(words)
        })
    }

    /// Queues a kernel that faults.
    pub fn fault(&self, stream: &CudaStream) {
        launch(stream, &self.fault, &[0]).unwrap();
    }

    fn take(&self, count: usize) -> &[AtomicU64] {
        &self.words[self.used.fetch_add(count, SeqCst)..][..count]
    }
}

fn launch(
    stream: &CudaStream,
    kernel: &CudaFunction,
    arguments: &[u64],
) -> Result<(), DriverError> {
    let one_thread = LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (1, 1, 1),
        shared_mem_bytes: 0,
    };
    let mut launch = stream.launch_builder(kernel);
    for argument in arguments {
        launch.arg(argument);
    }
    // SAFETY: each caller passes the arguments that its kernel declares in `kernels.ptx`.
    unsafe { launch.launch(one_thread) }.map(drop)
}

impl Stamps<'_> {
    pub fn start(self) -> u64 {
        self.0[0].load(SeqCst)
    }

    pub fn end(self) -> u64 {
        self.0[1].load(SeqCst)
    }

    pub fn ns(self) -> u64 {
        self.end() - self.start()
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.store(1, SeqCst);
    }
}

/// Makes a context that is not the primary one, and makes it current.
pub fn create_context(device: i32) -> sys::CUcontext {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, i32) -> sys::CUresult;
    result::init().unwrap();
    let mut context = null_mut();
    // SAFETY: the signature is that of `cuda.h`. cudarc's bindings for CUDA 13 lack it.
    unsafe { sys::culib().get::<Create>(b"cuCtxCreate_v2").unwrap()(&mut context, 0, device) }
        .result()
        .unwrap();
    context
}

pub fn current_context() -> Option<sys::CUcontext> {
    result::ctx::get_current().unwrap()
}

pub fn begin_capture(stream: &CudaStream) {
    stream
        .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
        .unwrap();
}

pub fn end_capture(stream: &Arc<CudaStream>) -> Result<CudaGraph, DriverError> {
    stream
        .end_capture(sys::CUgraphInstantiate_flags(0))
        .map(Option::unwrap)
}

/// The graph that `body` makes on `stream`, captured in global mode.
pub fn capture(stream: &Arc<CudaStream>, body: impl FnOnce()) -> CudaGraph {
    begin_capture(stream);
    body();
    end_capture(stream).unwrap()
}

pub fn node_count(graph: &CudaGraph) -> usize {
    let mut count = 0;
    // SAFETY: the graph is live, and a null list asks for the count alone.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), null_mut(), &mut count) }
        .result()
        .unwrap();
    count
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
