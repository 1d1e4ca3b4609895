//! Device time of CUDA, HIP and OpenCL work from one attribute, without waiting for the GPU.
//!
//! [`#[gpu_timed]`](macro@gpu_timed) records an event on either side of a function and opens an
//! NVTX range. The events are read later, in batches, and a table appears at exit.
//!
//! ```
//! use std::time::Duration;
//! use gpu_timed::{gpu_timed, mock};
//!
//! // An `&Arc<CudaStream>` or an OpenCL queue goes where this has a mock stream.
//! #[gpu_timed(items = 32)]
//! fn forward(stream: &mock::Stream) {
//!     stream.launch(Duration::from_millis(4));
//! }
//!
//! forward(&mock::Clock::new().stream(0));
//! let report = gpu_timed::report(); // optional: the same table appears at exit
//! assert_eq!(report.rows[0].time.as_ref().unwrap().total_ns, 4_000_000);
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Time a function, an `impl` or a block | [`macro@gpu_timed`], [`scope!`] |
//! | Say which stream | [`AsStream`], [`use_stream`], [`Stream`] |
//! | Read the results | [`report()`], [`snapshot`], [`flush`], [`reset`], [`Report`] |
//! | Change settings from code | [`Config`], [`set_enabled`] |
//! | Time and order work by hand | [`Event`], [`Timer`], [`Op`] |
//! | Time inside a CUDA graph | [`cuda::GraphTimers`] |
//! | Add your own ranges to a profiler | [`nvtx`] |
//! | Test without a GPU | [`mock`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `cudarc` (default) | cudarc's streams and buffers as arguments |
//! | `opencl` | `opencl3` queues, and the `opencl` module |
//! | `tracing` | `Layer` |
//! | `html` | The HTML report |
//! | `cli` | The `gpu-timed` command |

#![warn(missing_docs)]

mod attribute;
mod backend;
#[cfg(feature = "cli")]
mod cli;
mod clock;
mod collect;
mod config;
pub mod cuda;
mod error;
mod event;
mod export;
#[cfg(feature = "tracing")]
mod layer;
mod lifecycle;
pub mod mock;
pub mod nvtx;
mod op;
#[cfg(feature = "opencl")]
pub mod opencl;
mod path;
mod registry;
pub mod report;
mod scope;
mod site;
mod sort;
mod state;
mod stream;
mod timer;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use attribute::gpu_timed;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __command_line;
pub use config::{Config, Mode, set_enabled};
pub use error::{Error, ErrorKind};
pub use event::{Event, EventFlags};
#[cfg(feature = "tracing")]
pub use layer::Layer;
pub use lifecycle::{flush, report, reset, snapshot};
pub use nvtx::Color;
pub use op::Op;
pub use report::Report;
pub use scope::{Guard, StreamGuard, use_stream};
pub use stream::{AsStream, Stream};
pub use timer::Timer;
