//! The attached devices, and which of them a call is on.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::marks::Commands;
use super::spans::Queue;
use super::{Device, buffer, caught, is_last_handle, is_lost, wgpu};
use crate::backend::wgpu::native::{Refusal, prepare_for_exit};
use crate::backend::wgpu::{AnyAdapter, AnyDevice};
use crate::backend::{Stream, usable};
use crate::report::Backend;

const MAX_DEVICES: usize = 16;

static ATTACHED: RwLock<Vec<Arc<Device>>> = RwLock::new(Vec::new());

impl AnyAdapter for wgpu::Adapter {
    type Features = wgpu::Features;

    fn timestamp_features(&self) -> wgpu::Features {
        self.features()
            & (wgpu::Features::TIMESTAMP_QUERY
                | wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS
                | wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES)
    }
}

impl AnyDevice for wgpu::Device {
    type Queue = wgpu::Queue;

    fn attach(&self, queue: &wgpu::Queue) -> Stream {
        if let Err(fault) = usable() {
            return Stream::unusable(Backend::Wgpu, fault);
        }
        attach(self, queue).map_or_else(Refusal::stream, |device| {
            Stream::new(Arc::new(Queue(device)))
        })
    }
}

#[inline]
fn attached() -> RwLockReadGuard<'static, Vec<Arc<Device>>> {
    ATTACHED.read()
}

pub(super) fn numbered(ordinal: u32) -> Option<Arc<Device>> {
    attached().iter().find(|it| it.ordinal == ordinal).cloned()
}

pub fn wait_for_all() {
    let devices = attached().clone();
    for device in devices {
        device.find_loss();
        device.poll(wgpu::PollType::wait_indefinitely());
    }
}

fn attach(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Arc<Device>, Refusal> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if is_lost(device) {
        return Err(Refusal::LOST);
    }
    // Declared first, so that a device is dropped, and runs its callbacks, after the locks are free.
    let before: Vec<_>;
    let _turn = ONE_AT_A_TIME.lock();
    before = attached().clone();

    // A program that replaces its device still has only one.
    let in_use = |old: &&Arc<Device>| !is_last_handle(&old.queue) && !is_lost(&old.device);
    let mut devices: Vec<_> = before.iter().filter(in_use).cloned().collect();
    if let Some(known) = devices.iter().find(|old| is_same(&old.device, device)) {
        return Ok(known.clone());
    }
    if devices.len() == MAX_DEVICES {
        return Err(Refusal::TOO_MANY_DEVICES);
    }
    prepare_for_exit();
    let new = Arc::new(Device::new(device, queue));
    devices.push(new.clone());
    *ATTACHED.write() = devices;
    Ok(new)
}

/// In wgpu 30, devices of two instances can compare equal. Error scopes tell them apart: an error
/// on one device lands in the scope that was opened on the other only if they are the same.
fn is_same(one: &wgpu::Device, other: &wgpu::Device) -> bool {
    if one != other {
        return false;
    }
    let _outer = one.push_error_scope(wgpu::ErrorFilter::Validation);
    let inner = other.push_error_scope(wgpu::ErrorFilter::Validation);
    buffer(one, 0, wgpu::BufferUsages::empty());
    caught(inner)
}

/// The device of `recorder`. A timestamp from another device's query set would be an error in the
/// program's encoder, so this never guesses among several. `named` is the ordinal of the device
/// that the program says it is, or that a pass's caller is on.
#[inline]
pub(super) fn find(recorder: &impl Commands, named: Option<u32>) -> Result<Arc<Device>, Refusal> {
    let devices = attached();
    let (mut candidate, mut candidates) = (None, 0);
    for device in devices.iter() {
        match recorder.belongs_to(&device.device) {
            Some(true) => return Ok(device.clone()),
            None if named.is_none_or(|named| named == device.ordinal) => {
                (candidate, candidates) = (Some(device), candidates + 1);
            }
            _ => {}
        }
    }
    match candidate {
        None => Err(Refusal::NOT_ATTACHED),
        Some(device) if candidates == 1 => Ok(device.clone()),
        Some(_) => Err(Refusal::WHICH_DEVICE),
    }
}
