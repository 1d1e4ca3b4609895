//! The `#[gpu_timed]` attribute. Use it through the `gpu-timed` crate.
