//! What waits in a lane for a span's time, and where that time then goes.

use std::sync::Arc;

use super::lane::Lane;
use super::{Callees, Link, Receipt};
use crate::backend::SpanTime;
use crate::backend::devices::{self, FloorClaim};
use crate::base::Cause;
use crate::base::clock::{Tick, whole_nanoseconds};
use crate::registry::{self, HostSlice, Measured, Registry, RowId, Sample};

/// All that is known of a call but its time on the device.
pub(crate) struct Entry {
    pub sample: Sample,
    pub measured: Measured,
    /// How many resets came before the call began. After another, it counts in no row.
    pub resets: u32,
    /// From the start mark to the return, on the host's clock.
    pub open_ns: u64,
    /// Where the call's time comes off its caller's.
    pub link: Option<Link>,
    pub callees: Option<Arc<Callees>>,
    /// A callee was still running when the call ended.
    pub is_outlasted: bool,
    pub slice: Option<HostSlice>,
    pub receipt: Option<Arc<Receipt>>,
    /// The span is empty, and measures the device's floor.
    floor: Option<Arc<FloorClaim>>,
    /// How many spans of the lane ended before it.
    pub(super) order: u64,
}

impl Entry {
    #[inline]
    pub fn new(sample: Sample, resets: u32) -> Self {
        Self {
            sample,
            measured: Measured::default(),
            resets,
            open_ns: 0,
            link: None,
            callees: None,
            is_outlasted: false,
            slice: None,
            receipt: None,
            floor: None,
            order: 0,
        }
    }

    /// For a span that is no call of the program's.
    pub(super) fn of_no_call() -> Self {
        Self::new(Sample::new(RowId::NONE, Tick::ZERO), 0)
    }

    pub(super) fn of_floor(claim: Arc<FloorClaim>) -> Self {
        Self {
            floor: Some(claim),
            ..Self::of_no_call()
        }
    }

    fn row_in(&self, registry: &Registry) -> RowId {
        if self.resets == registry.resets {
            self.sample.row
        } else {
            RowId::NONE
        }
    }

    /// Says whether the call counts: it may have been withdrawn.
    fn sign(&self, time: Result<u64, Cause>, registry: &Registry) -> bool {
        let is_withdrawn = self
            .receipt
            .as_ref()
            .is_some_and(|receipt| receipt.sign(time));
        if is_withdrawn {
            let sample = Sample {
                row: self.row_in(registry),
                ..self.sample
            };
            registry.add(&sample, &Err(Cause::Withdrawn));
        }
        !is_withdrawn
    }

    #[inline]
    pub(super) fn deliver(&mut self, time: &SpanTime, lane: &Lane, registry: &Registry) {
        let ns = match lane.abilities.keeps_host_pace {
            true => self.sample.began.plausible(time.ns),
            false => whole_nanoseconds(time.ns),
        };
        let ns = match ns {
            Ok(ns) if self.sign(Ok(ns), registry) => ns,
            Ok(_) => return,
            Err(cause) => return self.fail(cause),
        };
        if self.floor.is_some() {
            return devices::add_floor(lane.key.device, ns);
        }
        self.sample.row = self.row_in(registry);
        let (sample, measured) = (&self.sample, &mut self.measured);
        if let Some(link) = &self.link {
            link.credit(ns, time.start_ns, sample.weight, registry);
        }
        if let Some(callees) = &self.callees {
            measured.callees_ns =
                callees.settle(sample.row, ns, time.start_ns, self.link.as_ref(), registry);
        }
        measured.ns = ns;
        measured.was_open_long = time.open_ns.unwrap_or(self.open_ns) > ns / 2;
        (measured.had_started, measured.has_floor) = (time.had_started, time.has_floor);
        if sample.weight > 1 {
            measured.floor_ns = lane.floor_ns();
        }
        registry.add_timed(sample, measured);
        if let Some(slice) = self.slice.take().filter(|_| sample.row != RowId::NONE) {
            let on_device = time.delay_ns.map(|delay_ns| (lane.key, delay_ns, ns));
            registry.timeline.add(sample, slice, on_device);
        }
    }

    /// Counts the call as having no time.
    #[cold]
    pub fn fail(&mut self, cause: Cause) {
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
