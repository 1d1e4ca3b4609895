//! Whether a stream that was guessed has held its calls' work.
//!
//! Two marks on a stream with no work lie as far apart as the host set them. So only a span that is
//! longer than that shows work. The verdict is on a whole row: to drop only its short calls would
//! make it look slower than it is.

use rustc_hash::FxHashMap;

use super::summary::Summary;
use crate::backend::DeviceId;
use crate::base::Cause;
use crate::report::Reason;
use crate::report::sum::RowSum;

/// How much later than the start mark the end mark may reach an idle device.
const JITTER_NS: u64 = 15_000;
/// A guess is given up for good once so many calls have not borne it out.
const CALLS_TO_JUDGE: u64 = 16;
/// Another process can hold up a mark, so a few long spans prove nothing.
const ONE_IN: u64 = 4;

/// Whether a span of `ns`, whose marks were set within `host_ns`, has held work.
pub(crate) fn shows_work(ns: u64, host_ns: u64) -> bool {
    ns > host_ns + host_ns / 50 + JITTER_NS
}

#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    calls: u64,
    with_work: u64,
}

impl Evidence {
    pub fn add(&mut self, shows_work: bool) {
        if !self.is_refuted() {
            self.calls += 1;
            self.with_work += u64::from(shows_work);
        }
    }

    pub fn holds(self) -> bool {
        self.with_work * ONE_IN >= self.calls
    }

    pub fn is_refuted(self) -> bool {
        self.calls >= CALLS_TO_JUDGE && !self.holds()
    }
}

/// Leaves only the host's time to calls whose guess does not hold. Those that were made after it was
/// given up are in a row on the host's clock, which the earlier ones join.
#[expect(clippy::mutable_key_type, reason = "a `Site` is hashed by its address")]
pub(super) fn withhold_times(summaries: &mut [Option<Summary>]) {
    let mut groups = FxHashMap::<_, Vec<usize>>::default();
    for (index, summary) in summaries.iter().enumerate() {
        let Some(summary @ Summary { row, .. }) = summary else {
            continue;
        };
        if row.stream_source.is_guess() && (row.clock().is_host() || !summary.evidence.holds()) {
            let key = (summary.step, row.stream_source, row.is_async);
            groups.entry(key).or_default().push(index);
        }
    }
    for group in groups.into_values() {
        let mut parts = group.iter().filter_map(|&index| summaries[index].take());
        let Some(mut whole) = parts.next() else {
            continue;
        };
        let mut sum = RowSum::new(&whole.row);
        sum.add(&whole.row);
        for part in parts {
            sum.add(&part.row);
            for (cause, calls) in part.causes {
                *whole.causes.entry(cause).or_default() += calls;
            }
        }
        let row = &mut whole.row;
        *row = sum.finish();
        if row.timed > 0 {
            whole.causes.insert(Cause::UnknownStream, row.timed);
        }
        row.withhold_time(Reason::UnknownStream);
        (row.backend, row.device, whole.device) = (DeviceId::HOST.backend(), None, DeviceId::HOST);
        summaries[group[0]] = Some(whole);
    }
}
