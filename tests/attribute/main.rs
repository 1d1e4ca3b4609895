//! `#[gpu_timed]` and `scope!` as users write them, on mock streams. Linted as pedantic, so that
//! `cargo clippy` shows any warning that an annotation adds.

#![warn(clippy::pedantic)]

#[allow(clippy::pedantic)]
#[path = "../common/mod.rs"]
mod common;

mod blocks;
mod devices;
mod footprint;
mod futures;
mod lookalikes;
mod names;
mod options;
mod returned;
mod sample;
mod signatures;
mod streams;
mod unchanged;
