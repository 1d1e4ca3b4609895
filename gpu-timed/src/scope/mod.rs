//! A call's beginning and end: its caller, its stream and whether it is timed. All the state is
//! the thread's own.

mod admit;
mod budget;
mod close;
mod current;
mod frame;
mod graph;
mod guard;
mod open;
mod options;
mod parent;
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
mod recorded;
mod sampling;
mod task;
#[cfg(feature = "tracing")]
mod tentative;
mod thread;
mod warm;

pub use current::{StreamGuard, use_stream};
pub(crate) use graph::Graph;
pub use guard::{CallTime, Guard};
pub use options::Call;
pub use parent::{Parent, ParentGuard};
pub use task::Task;
#[cfg(feature = "tracing")]
pub(crate) use tentative::Tentative;
pub(crate) use thread::{Policy, configure, forget_ended_threads, is_busy, muted};
