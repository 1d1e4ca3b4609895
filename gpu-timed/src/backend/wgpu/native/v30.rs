//! What is particular to wgpu 30.

#[path = "device/mod.rs"]
mod device;

pub(super) use device::wait_for_all;
use wgpu_30 as wgpu;

const RELEASE: u32 = 30;

fn poll(device: &wgpu::Device, kind: wgpu::PollType) -> Option<wgpu::PollStatus> {
    (!device::is_lost(device)).then(|| device.poll(kind).ok())?
}

/// wgpu 30 does not say which device an encoder belongs to.
fn belongs_to(_: &wgpu::CommandEncoder, _: &wgpu::Device) -> Option<bool> {
    None
}

/// An encoder hashes as its id, which is not used twice, so there is nothing to hold.
fn hold_identity(_: &wgpu::CommandEncoder) -> Option<device::Held> {
    None
}

fn own_handle(queue: &wgpu::Queue) -> wgpu::Queue {
    queue.clone()
}

/// wgpu 30 does not say whether a queue has other handles.
fn is_last_handle(_: &wgpu::Queue) -> bool {
    false
}
