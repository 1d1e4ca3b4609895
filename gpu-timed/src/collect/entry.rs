//! What waits in a lane for a span's time, and where that time then goes.

use std::sync::Arc;

use super::lane::Lane;
use super::{Callees, Link, Receipt};
use crate::backend::SpanTime;
use crate::backend::devices::{self, FloorClaim};
use crate::base::Cause;
use crate::base::clock::{Tick, whole_nanoseconds};
use crate::registry::{self, HostSlice, Measured, Registry, RowId, Sample};
use crate::report::StreamSource;

/// All that is known of a call but its time on the device. Once it has its outcome it owns nothing,
/// and serves for another span.
#[derive(Default)]
#[repr(C)] // Most calls then touch no cache line of `extras`.
pub(crate) struct Entry {
    pub sample: Sample,
    /// Its host time, unless it was measured elsewhere.
    pub host_ns: Option<u64>,
    /// From the start mark to the return, on the host's clock.
    pub open_ns: u64,
    /// Where the call's time comes off its caller's.
    pub link: Option<Link>,
    pub callees: Option<Arc<Callees>>,
    /// See [`Measured`] for these three.
    pub callees_host_ns: u64,
    pub asked_one_in: u8,
    pub has_overlapped: bool,
    has_extras: bool,
    /// How many resets came before the call began. After another, it counts in no row.
    pub resets: u32,
    extras: Extras,
}

/// What few entries have.
#[derive(Default)]
pub(crate) struct Extras {
    /// When the end mark had been set, if the work may be on another stream.
    pub marked_at: Option<Tick>,
    pub slice: Option<HostSlice>,
    pub receipt: Option<Arc<Receipt>>,
    /// The span is empty, and measures the device's floor.
    pub(super) floor: Option<Arc<FloorClaim>>,
}

impl Entry {
    pub fn extras(&mut self) -> &mut Extras {
        self.has_extras = true;
        &mut self.extras
    }

    /// The call's row, unless a reset has come since.
    pub(super) fn row_in(&self, registry: &Registry) -> RowId {
        if self.resets == registry.tree.resets {
            self.sample.row
        } else {
            RowId::NONE
        }
    }

    /// Says whether the call counts: it may have been withdrawn.
    fn sign(&self, time: Result<u64, Cause>, registry: &Registry) -> bool {
        let is_withdrawn = (self.extras.receipt.as_ref()).is_some_and(|it| it.sign(time));
        if is_withdrawn {
            let sample = Sample {
                row: self.row_in(registry),
                ..self.sample
            };
            registry.add(&sample, &Err(Cause::Withdrawn));
        }
        !is_withdrawn
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, time: &SpanTime, lane: &Lane, registry: &Registry) {
        let ns = match lane.abilities.keeps_host_pace {
            true => self.sample.began.plausible(time.ns),
            false => whole_nanoseconds(time.ns),
        };
        let ns = match ns {
            Ok(ns) => ns,
            Err(cause) => return std::mem::take(self).fail(cause),
        };
        self.sample.row = self.row_in(registry);
        if self.has_extras || time.held_ns != 0 || !self.sample.is_plain() {
            return self.deliver_with_care(ns, time, lane, registry);
        }
        let measured = self.measure(ns, 1, time, registry);
        registry.add_plain(&self.sample, &measured);
    }

    /// Takes the call off its caller, and its callees off the call.
    #[inline(always)]
    fn measure(&mut self, ns: u64, weight: u32, time: &SpanTime, registry: &Registry) -> Measured {
        let (sample, link) = (&self.sample, &self.link);
        if let Some(link) = link {
            link.credit(ns, time.start_ns, weight, registry);
        }
        let callees_ns = match self.callees.take() {
            Some(callees) => callees.settle(sample.row, ns, time.start_ns, link.as_ref(), registry),
            None => 0,
        };
        self.link = None;
        Measured {
            ns,
            host_ns: self.host_ns,
            callees_ns,
            callees_host_ns: self.callees_host_ns,
            was_open_long: time.open_ns.unwrap_or(self.open_ns) > ns / 2,
            had_started: time.had_started,
            asked_one_in: self.asked_one_in,
            has_floor: time.has_floor,
            floor_ns: 0,
            overlapped: self.has_overlapped,
        }
    }

    /// For a sample that is not plain, or whose time others want too.
    #[cold]
    #[inline(never)]
    fn deliver_with_care(&mut self, ns: u64, time: &SpanTime, lane: &Lane, registry: &Registry) {
        let mut entry = std::mem::take(self);
        if entry.extras.floor.is_some() {
            return devices::add_floor(lane.key.device, ns);
        }
        let (row, mut is_on_stream) = (entry.sample.row, true);
        if let Some(marked_at) = entry.extras.marked_at {
            let shows_work = registry::shows_work(ns, marked_at.since(entry.sample.began));
            match registry.tree.source(row) {
                StreamSource::Current if !shows_work => return entry.fail(Cause::UnknownStream),
                source if source.is_guess() => is_on_stream = registry.judge_guess(row, shows_work),
                _ => {}
            }
        }
        // The row keeps a time that is in doubt, since later calls may yet bear its guess out.
        let signed = is_on_stream.then_some(ns).ok_or(Cause::UnknownStream);
        if !entry.sign(signed, registry) {
            return;
        }
        let callees = entry.callees.clone();
        let mut measured = entry.measure(ns, entry.sample.weight, time, registry);
        let held_ns = entry.sample.weighted(time.held_ns.min(ns));
        if let Some(more_ns @ 1..) = held_ns.checked_sub(measured.callees_ns) {
            callees.inspect(|callees| callees.prepay(more_ns));
            measured.callees_ns = held_ns;
        }
        if entry.sample.weight > 1 {
            measured.floor_ns = lane.floor_ns();
        }
        registry.add(&entry.sample, &Ok(measured));
        if let Some(slice) = entry.extras.slice {
            let delay_ns = time.delay_ns.filter(|_| is_on_stream);
            let on_device = delay_ns.map(|delay_ns| (lane.key, delay_ns, ns));
            registry.timeline.add(&entry.sample, slice, on_device);
        }
    }

    /// Counts the call as having no time.
    #[cold]
    pub fn fail(mut self, cause: Cause) {
        let Some(registry) = registry::current_for_report() else {
            return;
        };
        self.sample.row = self.row_in(&registry);
        match &self.callees {
            // Such a call is estimated in its row's total, so its callees lie within that.
            Some(callees) if cause == Cause::Overwritten => {
                let ns = callees.settle(self.sample.row, 0, None, None, &registry);
                registry.add_callee_time(self.sample.row, ns);
            }
            Some(callees) => callees.pass_on(self.link.as_ref(), &registry),
            None => {}
        }
        if self.sign(Err(cause), &registry) {
            registry.add(&self.sample, &Err(cause));
        }
    }
}
