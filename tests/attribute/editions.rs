//! The tests that depend on the caller's edition, for the packages in `tests/callers`.

#![warn(clippy::pedantic)]

#[allow(clippy::pedantic)]
#[path = "../common/mod.rs"]
mod common;

mod lookalikes;
mod returned;
mod signatures;
mod unchanged;
