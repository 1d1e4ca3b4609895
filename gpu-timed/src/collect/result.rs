//! Where a span's time goes once it has been read.

use std::sync::Arc;

use super::{Callees, Receipt};
use crate::backend::{Abilities, SpanTime, StreamKey};
use crate::base::Cause;
use crate::base::clock::whole_nanoseconds;
use crate::registry::{Call, HostSlice, Measured, Outcome, Registry, RowId};

pub(crate) enum Destination {
    Call(EndedCall),
    /// The span covers callees that ran side by side, and its time is theirs within the caller.
    Callees(Arc<Registry>, RowId, Arc<Callees>),
}

/// All that is known of a call but its time on the device.
pub(crate) struct EndedCall {
    pub registry: Arc<Registry>,
    pub call: Call,
    pub measured: Measured,
    /// From the start mark to the return, on the host's clock.
    pub open_ns: u64,
    /// Where the call's time adds to that of its caller's callees.
    pub caller: Option<Arc<Callees>>,
    pub callees: Option<Arc<Callees>>,
    pub slice: Option<HostSlice>,
    pub receipt: Option<Arc<Receipt>>,
}

impl Destination {
    pub(super) fn deliver(
        self,
        time: Result<SpanTime, Cause>,
        key: StreamKey,
        abilities: Abilities,
    ) {
        match self {
            Self::Call(ended) => {
                let checked = time.and_then(|time| match abilities.keeps_host_pace {
                    true => Ok((ended.call.began.plausible(time.ns)?, time)),
                    false => Ok((whole_nanoseconds(time.ns)?, time)),
                });
                ended.deliver(checked, key);
            }
            Self::Callees(registry, row, callees) => {
                if let Ok(ns) = time.and_then(|time| whole_nanoseconds(time.ns)) {
                    callees.add(ns, &registry, row);
                }
            }
        }
    }

    pub(super) fn row_in(&self, registry: &Registry) -> Option<RowId> {
        let (own, row) = match self {
            Self::Call(ended) => (&ended.registry, ended.call.row),
            Self::Callees(registry, row, _) => (registry, *row),
        };
        std::ptr::eq(&**own, registry).then_some(row)
    }
}

impl EndedCall {
    fn deliver(self, time: Result<(u64, SpanTime), Cause>, key: StreamKey) {
        let (registry, call) = (&self.registry, &self.call);
        let is_withdrawn =
            (self.receipt.as_ref()).is_some_and(|it| it.sign(time.map(|(ns, _)| ns)));
        let (ns, time) = match time {
            _ if is_withdrawn => return registry.add(call, Outcome::Withdrawn),
            Ok(time) => time,
            Err(cause) => {
                // A call in a backlog is estimated in its row's total, so its callees lie within that.
                if let Some(callees) = self.callees.filter(|_| cause == Cause::Overwritten) {
                    registry.add_callee_time(call.row, callees.settle());
                }
                return registry.add(call, Outcome::Untimed(cause));
            }
        };
        if let Some(caller) = &self.caller {
            caller.add(ns.saturating_mul(call.weight.into()), registry, call.within);
        }
        let measured = Measured {
            ns,
            callees_ns: self.callees.map_or(0, |callees| callees.settle()),
            was_open_long: time.open_ns.unwrap_or(self.open_ns) > ns / 2,
            had_started: time.had_started,
            has_floor: time.has_floor,
            ..self.measured
        };
        registry.add(call, Outcome::Timed(measured));
        if let Some(slice) = self.slice {
            registry.timeline.add(
                call,
                slice,
                time.delay_ns.map(|delay_ns| (key, delay_ns, ns)),
            );
        }
    }
}
