//! Times calls on a native wgpu device.
//!
//! 1. A call writes a timestamp into its encoder or pass at either end.
//! 2. Each encoder or pass gets one callback. wgpu calls it when the work has run, and drops it if
//!    the work is never submitted.
//! 3. A later timed encoder copies the timestamps of finished work to a buffer, and the program's
//!    own submits deliver it. Only where no such encoder comes is the copy submitted from here,
//!    inside the program's own `poll` or `submit`.
//!
//! [`slots`] keeps track of all this without calling wgpu, and [`policy`] knows the devices. The folder `device` makes the calls, and
//! is compiled once for each release of wgpu.

mod outermost;
mod policy;
mod slots;
mod timebase;
#[cfg(feature = "wgpu-30")]
mod v30;
#[cfg(feature = "wgpu-31")]
mod v31;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::backend::{Abilities, Fault, Spans, Stream, StreamKey, Target};
use crate::base::{first_hook, process, thread};
use crate::report::Backend;

/// Of the queue. Its spans share a lane with those of the encoders, which finish in any order.
const SUBMITTED: Abilities = Abilities {
    finishes_in_order: false,
    has_floor: false,
    is_read_late: true,
    ..Abilities::EVENTS
};

/// A span in an encoder holds only that encoder's commands, so callees do not inherit it.
const RECORDED: Abilities = Abilities {
    is_queue: false,
    // wgpu and the driver do most for a timestamp when its encoder is finished and submitted.
    // This is about what `wgpu-cost` measures for a whole call.
    estimated_cost_ns: 1500,
    ..SUBMITTED
};

/// Why a call is `unsupported`, with the remedy.
#[derive(Clone, Copy)]
struct Refusal(&'static str);

impl Refusal {
    const NOT_ATTACHED: Self = Self(
        "the wgpu device is not attached; call `gpu_timed::wgpu::attach(&device, &queue)` first",
    );
    const NO_TIMESTAMPS: Self = Self(
        "the wgpu device has no timestamp queries; add `gpu_timed::wgpu::features(&adapter)` to \
         its `required_features`",
    );
    const NOT_INSIDE_ENCODERS: Self = Self(
        "the wgpu device lacks TIMESTAMP_QUERY_INSIDE_ENCODERS; add \
         `gpu_timed::wgpu::features(&adapter)` to its `required_features`, or if the adapter lacks \
         it too, as Apple's do, time each pass with `gpu_timed::wgpu::timestamp_writes`",
    );
    const NOT_INSIDE_PASSES: Self = Self(
        "the wgpu device lacks TIMESTAMP_QUERY_INSIDE_PASSES; add \
         `gpu_timed::wgpu::features(&adapter)` to its `required_features`, or if the adapter lacks \
         it too, time the whole pass with `gpu_timed::wgpu::timestamp_writes`",
    );
    const TILED: Self = Self(
        "this GPU renders in tiles, and takes a timestamp inside a render pass anew for each; time \
         the whole pass with `gpu_timed::wgpu::timestamp_writes`",
    );
    const MULTIVIEW: Self = Self(
        "the wgpu device has MULTIVIEW, with which a timestamp inside a render pass may overwrite \
         others; time the whole pass with `gpu_timed::wgpu::timestamp_writes`",
    );
    const OLD_LAVAPIPE: Self = Self(
        "lavapipe (llvmpipe) before Mesa 25 stamps the ends of a pass late; use a newer Mesa, or \
         time a block with `scope!(\"name\", encoder = ...)`",
    );
    const REPLACED: Self = Self(
        "the call went on in another wgpu encoder, so its time would hold whatever came between \
         the two; time each encoder's part with `scope!(\"name\", encoder = ...)`",
    );
    const WHICH_DEVICE: Self = Self(
        "several wgpu devices are attached, and this encoder or pass does not say which is its \
         own; add `stream = ...` with the stream that `attach` returned for it",
    );
    const TOO_MANY_DEVICES: Self = Self("16 wgpu devices are attached, which is the most");
    const LOST: Self = Self("the wgpu device was already lost when it was attached");
    const OUT_OF_REACH: Self = Self(
        "the call cannot write timestamps into this wgpu encoder or pass; take it as a plain \
         `&mut` argument whose borrow ends with the call, or time a block with \
         `scope!(\"name\", encoder = ...)`",
    );

    fn stream(self) -> Stream {
        Stream::new(Arc::new(self))
    }

    /// Every call with an encoder among its arguments asks for this, so it is made only once.
    fn out_of_reach() -> Stream {
        static STREAM: LazyLock<Stream> = LazyLock::new(|| Refusal::OUT_OF_REACH.stream());
        STREAM.clone()
    }
}

/// Unlike `Stream::unusable`, this is not inherited. So the callees of a function that records
/// commands stay on the same clock whether or not that function can be timed.
impl Target for Refusal {
    fn backend(&self) -> Backend {
        Backend::Wgpu
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        Err(Fault::Unsupported(self.0))
    }

    fn abilities(&self) -> Abilities {
        RECORDED
    }

    fn open(self: Arc<Self>, _: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Err(Fault::Unsupported(self.0))
    }
}

/// Sees to it that the attached devices are read, and are idle, before their drivers shut down.
fn prepare_for_exit() {
    static HOOKS: AtomicU32 = AtomicU32::new(0);
    first_hook::then(let_the_queues_finish);
    process::report_before_driver_exits(&HOOKS);
}

/// Dropping a queue waits for its work, but not while we hold it too. A driver that is still busy
/// when it shuts down can crash, as lavapipe does, so that wait happens here instead.
fn let_the_queues_finish() {
    const PATIENCE: Duration = Duration::from_secs(2);
    // The exiting thread has lost its thread-locals, and a debug build of wgpu needs its own.
    let _ = thread::run_for(PATIENCE, || {
        #[cfg(feature = "wgpu-30")]
        v30::wait_for_all();
        #[cfg(feature = "wgpu-31")]
        v31::wait_for_all();
    });
}

/// Devices are numbered in the order in which they are attached, whatever their release.
fn next_ordinal() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
