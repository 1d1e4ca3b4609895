//! What is particular to wgpu 31.

#[allow(clippy::duplicate_mod, reason = "one source serves each release")]
#[path = "device/mod.rs"]
mod device;

use std::sync::Arc;

pub(super) use device::wait_for_all;
use wgpu::wgc::resource::ParentDevice;
use wgpu_31 as wgpu;

const RELEASE: u32 = 31;

/// wgpu's core gives an error where wgpu panics.
fn poll(device: &wgpu::Device, kind: wgpu::PollType) -> Option<wgpu::PollStatus> {
    let Some(core) = device.as_core() else {
        return device.poll(kind).ok();
    };
    let kind = match kind {
        wgpu::PollType::Poll => wgpu::wgt::PollType::Poll,
        wgpu::PollType::Wait { .. } => wgpu::wgt::PollType::wait_indefinitely(),
    };
    core.poll(kind).ok()
}

/// `None` for a backend from outside wgpu, which does not say.
fn belongs_to(encoder: &wgpu::CommandEncoder, device: &wgpu::Device) -> Option<bool> {
    Some(Arc::ptr_eq(encoder.as_core()?.device(), &device.as_core()?))
}

/// An encoder hashes as its address. No other encoder can get that while the result lives.
fn hold_identity(encoder: &wgpu::CommandEncoder) -> Option<device::Held> {
    let weak = Arc::downgrade(&encoder.as_core()?);
    Some(weak)
}

/// A handle that, unlike a clone, is counted apart from the program's.
fn own_handle(queue: &wgpu::Queue) -> wgpu::Queue {
    queue
        .as_core()
        .map_or_else(|| queue.clone(), wgpu::Queue::from_core)
}

fn is_last_handle(queue: &wgpu::Queue) -> bool {
    // `as_core` makes the second.
    queue
        .as_core()
        .is_some_and(|core| Arc::strong_count(&core) == 2)
}
