//! How to name the stream of a crate for which gpu-timed has no feature.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "clippy does not see a comment that stands above an attribute"
)]

pub mod with_cudarc;
pub mod with_cust;
#[cfg(feature = "ort")]
pub mod with_ort;
#[cfg(feature = "tch")]
pub mod with_tch;
