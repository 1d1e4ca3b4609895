//! Calls that may turn out to have been none. `tracing` enters a span once more to drop its future,
//! which shows only afterwards, when the span closes.

use std::sync::Arc;

use super::close::Ending;
use super::frame::Total;
use super::{Guard, thread};
use crate::backend::devices;
use crate::collect::Receipt;
use crate::registry::RowId;

/// A call that took longer than this did some work, and stays.
const LONGEST_NS: u64 = 100_000;
/// The same in a device's floors, which leaves room for the host's time between the two marks.
const LONGEST_FLOORS: u64 = 50;

/// A call that has ended with no callee. It counts unless it is withdrawn.
pub(crate) struct Tentative {
    serial: u64,
    resets: u32,
    call: Kind,
}

enum Kind {
    Skipped(RowId),
    Host,
    Device(Arc<Receipt>, u64),
}

impl Guard {
    /// Ends the call. Gives the means to withdraw it, unless it had a callee or cannot be withdrawn.
    pub(crate) fn end_tentatively(mut self) -> Option<Tentative> {
        let opened = self.opened.take()?;
        let serial = opened.serial();
        opened.end(|local, ending| {
            let frame = local
                .frames
                .last()
                .filter(|it| it.serial == serial && local.serial == serial);
            let on_host = local.host_timings.last().filter(|it| it.serial == serial);
            let on_device = local
                .device_timings
                .last()
                .filter(|it| it.timing.serial == serial);
            let call = frame.and_then(|frame| match (on_host, on_device) {
                (Some(it), _) => {
                    let is_short = ending.at.since(it.call.began) <= LONGEST_NS;
                    (is_short && !it.is_unwinding()).then_some(Kind::Host)
                }
                (_, Some(it)) => Some(Kind::Device(
                    Arc::default(),
                    devices::floor_ns(it.key.device)
                        .map_or(LONGEST_NS, |ns| LONGEST_NS.min(ns * LONGEST_FLOORS)),
                )),
                _ => (frame.total == Total::Sampled).then_some(Kind::Skipped(frame.row)),
            });
            let receipt = match &call {
                Some(Kind::Device(receipt, _)) => Some(receipt),
                _ => None,
            };
            local.close(&Ending {
                receipt,
                is_tentative: call.is_some(),
                ..ending
            });
            call.map(|call| Tentative {
                serial,
                resets: local.log.registry.resets,
                call,
            })
        })?
    }
}

impl Tentative {
    /// Takes the call back, if the thread has begun no other since.
    pub fn withdraw(self) {
        thread::with(|local| {
            if (local.serial, local.log.registry.resets) == (self.serial, self.resets) {
                match self.call {
                    Kind::Skipped(row) => local.log.registry.withdraw_skipped(row),
                    Kind::Host => local.log.withdraw(),
                    Kind::Device(receipt, longest_ns) => receipt.withdraw_up_to(longest_ns),
                }
            }
        });
    }
}
