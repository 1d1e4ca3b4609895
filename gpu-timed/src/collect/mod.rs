//! Calls in flight: those whose spans have begun and have not been read. The threads that make
//! timed calls read finished ones in batches, and so do [`poll`] and [`flush`].

mod callees;
mod entry;
mod lane;
mod lanes;
pub(crate) mod launches;
mod queue;
mod receipt;
mod span;
#[cfg(feature = "opencl")]
pub(crate) mod tracked;

use std::time::{Duration, Instant};

use crate::backend::kernels::Flush;
use crate::backend::{self, Effort, Waiting};
use crate::registry::{Registry, RowId};
pub(crate) use callees::{Callees, Link, Spares};
pub(crate) use entry::Entry;
use lane::Lane;
pub(crate) use lane::Request;
pub(crate) use lanes::Lanes;
pub(crate) use queue::{SpanId, SpanIds};
pub(crate) use receipt::Receipt;
pub(crate) use span::Span;

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Reads every call that has finished.
pub(crate) fn poll(registry: &Registry) {
    launches::flush(Duration::ZERO, registry.tree.resets);
    for lane in lanes::all() {
        lanes::read(&lane, Effort::Snapshot);
    }
}

/// Waits for the calls that are in flight now. For each stream that outlasts `timeout`, gives the
/// row in `registry` of the call that it is stuck in, if one has started.
///
/// It polls, since a driver's own wait has no timeout.
pub(crate) fn flush(timeout: Duration, registry: &Registry) -> Vec<Option<RowId>> {
    let started = Instant::now();
    let lanes = lanes::all().into_iter().filter(|lane| !lane.is_given_up());
    let goal = |lane: &Lane| lane.queue.lock().ended;
    let mut lanes = Vec::from_iter(lanes.map(|lane| (goal(&lane), lane.spans.prompt(), lane)));
    let mut pause = FIRST_PAUSE;
    loop {
        lanes.retain_mut(|(goal, prompt, lane)| {
            let prompted = prompt.as_mut().map_or(Waiting::Helps, |prompt| prompt());
            let read = lanes::read(lane, Effort::Report);
            [prompted, read] == [Waiting::Helps; 2] && !lane.queue.lock().has_read(*goal)
        });
        if lanes.is_empty() || started.elapsed() >= timeout {
            launches::flush(
                timeout.saturating_sub(started.elapsed()),
                registry.tree.resets,
            );
            return Vec::from_iter(lanes.iter().map(|(.., lane)| lane.running_row(registry)));
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Whether a flush would find nothing, if that can be told without waiting.
pub(crate) fn is_surely_empty() -> bool {
    lanes::is_surely_empty() && Flush::new().is_done()
}

/// Has later flushes pass over each `Source` that has not answered for `patience`, and says whether
/// there was a new one.
pub(crate) fn give_up_on_stuck_sources(patience: Duration) -> bool {
    let lanes = lanes::all_if_free().into_iter();
    lanes.filter(|lane| lane.give_up_if_stuck(patience)).count() > 0
}

/// Lets go of the events and contexts of all streams that have nothing in flight.
pub(crate) fn release() {
    lanes::all().iter().for_each(lanes::close_if_drained);
    backend::tidy();
}

/// Lets go of those that also seem to be out of use.
pub(crate) fn release_unused() {
    let unused = lanes::all().into_iter().filter(|lane| lane.seems_unused());
    unused.for_each(|lane| lanes::close_if_drained(&lane));
    backend::tidy();
}
