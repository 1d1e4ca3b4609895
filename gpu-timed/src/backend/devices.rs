//! What is known about each device. It outlasts `reset`.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::DeviceId;
use crate::base::clock::MILLISECOND;
use crate::base::state::lock_unless_stuck;

/// How many empty spans a device's floor is the median of.
pub(super) const FLOOR_SPANS: usize = 5;

static DEVICES: Mutex<BTreeMap<DeviceId, Device>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Default)]
pub(crate) struct DeviceInfo {
    /// The model.
    pub name: String,
    /// The driver's version.
    pub driver: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Device {
    pub info: DeviceInfo,
    /// The times of a few empty spans, in ascending order.
    floors: Vec<u64>,
    is_measuring_floor: bool,
}

impl Device {
    /// The time of a span with no work in it.
    pub fn floor_ns(&self) -> Option<u64> {
        // Only once all are in, so that it never changes.
        let median = (self.floors.len() == FLOOR_SPANS).then(|| self.floors[FLOOR_SPANS / 2]);
        // A longer one was interrupted.
        median.filter(|&ns| ns < MILLISECOND)
    }
}

pub(crate) fn all() -> BTreeMap<DeviceId, Device> {
    lock_unless_stuck(&DEVICES).map_or_else(BTreeMap::new, |devices| devices.clone())
}

#[cfg(feature = "tracing")]
pub(crate) fn floor_ns(id: DeviceId) -> Option<u64> {
    DEVICES.lock().get(&id)?.floor_ns()
}

/// Asks `describe` about a device that has no name yet.
pub(crate) fn introduce(id: DeviceId, describe: impl FnOnce() -> DeviceInfo) {
    if DEVICES.lock().entry(id).or_default().info.name.is_empty() {
        let info = describe();
        DEVICES.lock().entry(id).or_default().info = info;
    }
}

/// Whether the caller should measure the floor. It then calls [`stop_measuring_floor`] when it is dropped.
pub(super) fn start_measuring_floor(id: DeviceId) -> bool {
    let mut devices = DEVICES.lock();
    let device = devices.entry(id).or_default();
    device.floors.len() < FLOOR_SPANS && !std::mem::replace(&mut device.is_measuring_floor, true)
}

pub(super) fn stop_measuring_floor(id: DeviceId) {
    DEVICES.lock().entry(id).or_default().is_measuring_floor = false;
}

pub(super) fn add_floor(id: DeviceId, ns: u64) {
    let mut devices = DEVICES.lock();
    let floors = &mut devices.entry(id).or_default().floors;
    if floors.len() < FLOOR_SPANS {
        floors.insert(floors.partition_point(|&floor| floor < ns), ns);
    }
}
