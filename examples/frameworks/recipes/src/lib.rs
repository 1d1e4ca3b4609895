//! How to name the stream of a crate for which gpu-timed has no feature.

pub mod with_cudarc;
pub mod with_cust;
#[cfg(feature = "ort")]
pub mod with_ort;
#[cfg(feature = "tch")]
pub mod with_tch;
