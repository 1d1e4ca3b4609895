//! Device time of CUDA, HIP, OpenCL and wgpu work from one attribute, without waiting for the GPU.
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
//! | Bring a clock of your own, or a time | [`Source`], [`record`] |
//! | Keep the caller on another thread | [`Parent`] |
//! | Read one call's time | [`Guard::finish`] |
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
//! | `ocl` | The same for the `ocl` crate |
//! | `candle-0_11` | candle's tensors and devices as arguments |
//! | `wgpu-30`, `wgpu-31` | That release's encoders and passes as arguments, and the `wgpu` module |
//! | `tracing` | `Layer` |
//! | `html` | The HTML report |
//! | `cli` | The `gpu-timed` command |
//!
//! On `wasm32-unknown-unknown` the whole interface compiles, and nothing is timed.

#![warn(missing_docs)]
#![cfg_attr(
    docsrs,
    feature(doc_cfg),
    doc(auto_cfg(hide(cudarc, web, gpu_timed_off)))
)]
#![cfg_attr(web, allow(dead_code, reason = "nothing is timed there"))]

mod api;
mod backend;
mod base;
#[cfg(feature = "cli")]
mod cli;
mod collect;
mod export;
mod registry;
pub mod report;
mod runtime;
mod scope;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use api::attribute::gpu_timed;
pub use api::event::Event;
#[cfg(feature = "tracing")]
pub use api::layer::Layer;
pub use api::op::Op;
#[cfg(feature = "opencl")]
pub use api::opencl;
pub use api::record::record;
pub use api::timer::Timer;
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
pub use api::wgpu;
pub use api::{cuda, mock, nvtx};
pub use backend::custom::{Source, SourceError};
pub use backend::events::EventFlags;
pub use backend::nvtx::Color;
pub use backend::{AsStream, Stream};
pub use base::{Error, ErrorKind};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __command_line;
pub use report::Report;
pub use runtime::config::{Config, Mode, set_enabled};
pub use runtime::{flush, report, reset, snapshot};
pub use scope::{CallTime, Guard, Parent, ParentGuard, StreamGuard, use_stream};
