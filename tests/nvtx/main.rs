//! NVTX as tools see it: a fake one that needs only Rust, and the real Nsight Systems.

#![cfg(target_os = "linux")]

mod child;
mod colors;
mod fake_tool;
mod handshake;
mod nsight;
mod ranges;
mod timed_calls;
