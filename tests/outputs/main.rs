//! No report is lost without a word: several processes and one `GPU_TIMED_OUT`.

#![cfg(target_os = "linux")]

mod ending;
mod names;
mod program;
mod replacing;
mod variables;
