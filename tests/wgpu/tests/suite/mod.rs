//! Each test is a program of its own, because a device stays attached until its process ends.

mod accuracy;
mod check;
#[path = "../../../common/mod.rs"]
mod common;
mod devices;
mod encoders;
mod gpu;
mod limits;
mod lost;
mod program;
mod reading;
mod self_time;
mod signatures;
