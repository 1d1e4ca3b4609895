//! What only a `tracing` span's call needs. Its label may be recorded after it has begun. And it may
//! turn out to have been none: `tracing` enters a span once more to drop its future, which shows only
//! afterwards, when the span closes.

use std::fmt::Display;
use std::sync::Arc;

use super::close::close;
use super::ending::Ending;
use super::frame::{Frame, Total};
use super::{Call, Guard, admit, thread};
use crate::backend::devices;
use crate::base::clock::Tick;
use crate::collect::Receipt;
use crate::registry::{RowId, RowKey};

/// A call that took longer than this did some work, and stays.
const LONGEST_NS: u64 = 100_000;
/// The same in a device's floors, which leaves room for the host's time between the two marks.
const LONGEST_FLOORS: u64 = 50;

/// A call that has ended with no callee. It counts unless it is withdrawn.
pub(crate) struct Tentative {
    serial: u64,
    resets: u32,
    call: Undo,
}

enum Undo {
    Skipped(RowId),
    Host,
    Device(Arc<Receipt>, u64),
}

impl Undo {
    /// `None` if the call, which returned `at` that time, is sure to count.
    fn of(frame: &Frame, at: Tick) -> Option<Self> {
        if !frame.is_timed {
            return (frame.total == Total::Sampled).then_some(Self::Skipped(frame.row));
        }
        if frame.stream.is_host() {
            let has_panicked = std::thread::panicking() && !frame.in_panic;
            return (at.since(frame.sample.began) <= LONGEST_NS && !has_panicked)
                .then_some(Self::Host);
        }
        let floor = devices::floor_ns(frame.stream.device);
        let longest = floor.map_or(LONGEST_NS, |ns| LONGEST_NS.min(ns * LONGEST_FLOORS));
        Some(Self::Device(Arc::default(), longest))
    }
}

impl Guard {
    pub(crate) fn is_open(&self) -> bool {
        self.opened.is_some()
    }

    /// Gives the call another label, unless it has had a timed callee, which is listed under the old one.
    pub(crate) fn relabel(&self, label: &dyn Display) {
        let Some(opened) = self.opened else { return };
        thread::unless_final(|local| {
            local.state();
            let frame = (local.frames.last()).filter(|it| it.serial == opened.serial())?;
            let ((path, kind), site) = (local.log.registry.tree.row_path(frame.row)?, frame.site?);
            let mut step = path.step;
            if frame.callees_host_ns > 0 || frame.callees.is_some() || frame.is_recursive {
                return None;
            }
            let mut call = Call::new(local, site);
            call.describe(|call| call.label(label));
            step.label = call.label;
            drop(call);
            let place = local.cache.place(RowKey { step, kind }, &local.log);
            let frame = local.frames.last_mut()?;
            if admit::recount(frame, place.row, &local.log) {
                frame.label = step.label;
            }
            Some(())
        });
    }

    /// Ends the call. Gives the means to withdraw it, unless it had a callee or cannot be withdrawn.
    pub(crate) fn end_tentatively(mut self) -> Option<Tentative> {
        let opened = self.opened.take()?;
        let serial = opened.serial();
        let mut ending = Ending::new(serial, Tick::now());
        opened.end(|local| {
            let had_no_callee = |it: &&Frame| it.serial == serial && local.serial == serial;
            let is_plain =
                |it: &&Frame| it.site.is_some() && it.repeat.is_none() && !it.is_recursive;
            let frame = local.frames.last().filter(had_no_callee).filter(is_plain);
            let call = frame.and_then(|frame| Undo::of(frame, ending.at));
            if let Some(Undo::Device(receipt, _)) = &call {
                ending.receipt = Some(receipt.clone());
            }
            close(local, ending);
            call.map(|call| Tentative {
                serial,
                resets: local.log.registry.tree.resets,
                call,
            })
        })?
    }
}

impl Tentative {
    /// Then no device can say whether it did any work.
    pub fn is_on_host(&self) -> bool {
        !matches!(self.call, Undo::Device(..))
    }

    /// Takes the call back, if the thread has begun no other since.
    pub fn withdraw(self) {
        thread::with(|local| {
            if (local.serial, local.log.registry.tree.resets) == (self.serial, self.resets) {
                match self.call {
                    Undo::Skipped(row) => local.log.counts(row).calls(row, false).add(-1),
                    Undo::Host => local.log.withdraw(),
                    Undo::Device(receipt, longest_ns) => receipt.withdraw_up_to(longest_ns),
                }
            }
        });
    }
}
