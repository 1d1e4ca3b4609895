//! What is known about each device. It outlasts `reset`.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::DeviceId;
use crate::base::clock::MILLISECOND;
use crate::base::state::lock_unless_stuck;

/// How many empty spans a device's floor is the median of.
pub(crate) const FLOOR_SPANS: usize = 5;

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

/// The right to measure a device's floor, which one stream has at a time.
pub(crate) struct FloorClaim(DeviceId);

impl FloorClaim {
    /// `None` if the floor is known, or another stream is measuring it.
    pub fn new(id: DeviceId) -> Option<Self> {
        let mut devices = DEVICES.lock();
        let device = devices.entry(id).or_default();
        let is_open = device.floors.len() < FLOOR_SPANS;
        (is_open && !std::mem::replace(&mut device.is_measuring_floor, true)).then(|| Self(id))
    }
}

impl Drop for FloorClaim {
    fn drop(&mut self) {
        DEVICES.lock().entry(self.0).or_default().is_measuring_floor = false;
    }
}

pub(crate) fn add_floor(id: DeviceId, ns: u64) {
    let mut devices = DEVICES.lock();
    let floors = &mut devices.entry(id).or_default().floors;
    if floors.len() < FLOOR_SPANS {
        floors.insert(floors.partition_point(|&floor| floor < ns), ns);
    }
}
