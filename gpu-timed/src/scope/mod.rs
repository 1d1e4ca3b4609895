//! A call's beginning and end: its caller, its stream and whether it is timed. All the state is
//! the thread's own.

mod admit;
mod budget;
mod cache;
mod close;
mod current;
mod ending;
mod frame;
mod graph;
mod guard;
mod guess;
mod launch;
mod nesting;
mod open;
mod options;
mod parent;
mod recursion;
mod sampling;
mod stack;
mod task;
mod thread;
#[cfg(feature = "tracing")]
mod tracing;

pub use current::{StreamGuard, use_stream};
pub(crate) use graph::Graph;
pub use guard::{CallTime, Guard};
pub(crate) use launch::record_kernels;
pub use options::Call;
pub use parent::{Parent, ParentGuard};
pub use task::Task;
pub(crate) use thread::{
    CallSettings, configure, forget_ended_threads, is_busy, muted, take_open_calls,
};
#[cfg(feature = "tracing")]
pub(crate) use tracing::Tentative;
