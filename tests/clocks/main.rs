//! Clocks that a program brings, and the note for a call that falls back to the host's.

#[path = "../common/mod.rs"]
mod common;
mod fallback;
#[allow(dead_code, reason = "the runtime's tests use the rest")]
#[path = "../runtime/program.rs"]
mod program;
mod record;
mod source;
mod source_locks;

use gpu_timed::report::{Backend, Row};

/// The name of a row's clock, which must be none of the built-in ones.
#[track_caller]
fn clock(row: &Row) -> &'static str {
    match row.backend {
        Backend::Other(name) => name.as_str(),
        built_in => panic!("{built_in:?} is a built-in backend"),
    }
}
