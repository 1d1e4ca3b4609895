//! Calls in flight: those whose spans have begun and have not been read. The threads that make
//! timed calls read finished ones in batches, and so do [`poll`] and [`flush`].

mod callees;
mod lane;
mod receipt;
mod result;
mod table;

use std::time::{Duration, Instant};

use crate::backend::{self, Effort, Waiting};
use crate::registry::{Registry, RowId};
pub(crate) use callees::{Callees, Spares};
pub(crate) use lane::{Request, Span};
pub(crate) use receipt::Receipt;
pub(crate) use result::{Destination, EndedCall};
pub(crate) use table::{Lanes, is_surely_empty};

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Reads every call that has finished.
pub(crate) fn poll() {
    for lane in table::all() {
        table::read(&lane, Effort::Snapshot);
    }
}

/// Waits for the calls that are in flight now. For each stream that outlasts `timeout`, gives the
/// row in `registry` of the call that it is stuck in, if one has started.
///
/// It polls, since a driver's own wait has no timeout.
pub(crate) fn flush(timeout: Duration, registry: &Registry) -> Vec<Option<RowId>> {
    let started = Instant::now();
    let lanes = table::all().into_iter();
    let mut lanes: Vec<_> = lanes
        .map(|lane| (lane.calls_ended(), lane.prompt(), lane))
        .collect();
    let mut pause = FIRST_PAUSE;
    loop {
        lanes.retain_mut(|(goal, prompt, lane)| {
            let prompted = prompt.as_mut().map_or(Waiting::Helps, |prompt| prompt());
            let read = table::read(lane, Effort::Report);
            [prompted, read] == [Waiting::Helps; 2] && !lane.has_read(*goal)
        });
        if lanes.is_empty() || started.elapsed() >= timeout {
            return lanes
                .iter()
                .map(|(.., lane)| lane.running_row(registry))
                .collect();
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Lets go of the events and contexts of all streams that have nothing in flight.
pub(crate) fn release() {
    table::all().iter().for_each(table::close_if_drained);
    backend::tidy();
}

/// Lets go of those that also seem to be out of use.
pub(crate) fn release_unused() {
    let lanes = table::all();
    lanes
        .iter()
        .filter(|lane| lane.seems_unused())
        .for_each(table::close_if_drained);
    backend::tidy();
}
