//! Events in flight. The threads that make timed calls read finished ones in batches, and so do
//! [`poll`] and [`flush`].
//!
//! Locks are taken in this order: a lane's reader or a graph, a lane's queue, then the registry or
//! the timeline. No driver call is made under a queue's lock or the table's.

mod anchor;
mod lane;
mod reader;
mod replay;
mod table;
mod timeline;

use std::time::{Duration, Instant};

use crate::backend::gpu;
use crate::clock::{MILLISECOND, Tick};
use crate::registry::{Cause, RowId};
use crate::report::Backend;
pub(crate) use lane::{Begun, MAX_IN_FLIGHT};
pub(crate) use replay::{Graph, Node};
pub(crate) use table::{Lanes, MAX_STREAMS};
pub(crate) use timeline::{
    MAX_SLICES, Thread, Trace, add_arrow, add_slice, clear_timeline, slices_dropped, timeline,
};

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Reads every call that has finished.
pub(crate) fn poll() {
    for lane in table::all() {
        lane.read_all();
    }
    replay::read_all();
}

/// Waits for the calls that are in flight now. For each stream that outlasts `timeout`, gives the
/// call that it is stuck in, if one has begun.
///
/// It polls, since a driver's own wait has no timeout.
pub(crate) fn flush(timeout: Duration) -> Vec<Option<RowId>> {
    let started = Instant::now();
    let mut lanes: Vec<_> = table::all()
        .into_iter()
        .map(|lane| (lane.hasten(), lane))
        .collect();
    let mut replays = replay::in_flight();
    let mut pause = FIRST_PAUSE;
    loop {
        lanes.retain(|(goal, lane)| lane.read_all() && !lane.has_read(*goal));
        replays.retain(|(graph, replay)| !graph.has_read(*replay));
        if lanes.is_empty() && replays.is_empty() || started.elapsed() >= timeout {
            break;
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    let lanes = lanes.iter().map(|(_, lane)| lane.stuck_call());
    lanes
        .chain(replays.iter().map(|(graph, _)| graph.stuck_call()))
        .collect()
}

/// Lets go of the events and contexts of all streams that have nothing in flight.
pub(crate) fn release() {
    table::close_drained();
    replay::read_all();
    gpu::destroy_released_events();
}

/// Lets go of those that also seem to be out of use.
pub(crate) fn release_unused() {
    table::close_unused();
    gpu::destroy_released_events();
}

/// Accepts a driver's time for something that began at `began` only if it fits in the time since,
/// with room for the two clocks to disagree. A mock's clock has nothing to do with the host's.
pub(crate) fn plausible(ns: f64, backend: Backend, began: Tick) -> Result<u64, Cause> {
    const ROOM: f64 = (100 * MILLISECOND) as f64;
    let limit = match backend {
        Backend::Mock => f64::INFINITY,
        // Saves most calls a reading of the clock.
        _ if ns < ROOM => ROOM,
        _ => began.elapsed() as f64 * 1.01 + ROOM,
    };
    if (0.0..limit).contains(&ns) {
        Ok(ns.round() as u64)
    } else {
        Err(Cause::Impossible)
    }
}
