//! A time that the program has measured itself.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{DeviceInfo, Effort, Fault, Handle, Measurement, SpanTime, Stream, StreamKey};
use crate::base::Cause;
use crate::report::Backend;

/// About 104 days, the most that an `f64` holds to the nanosecond. A longer time is a stand-in for
/// "none", such as `Duration::MAX`, or a subtraction that wrapped round.
const LONGEST: Duration = Duration::from_nanos(1 << f64::MANTISSA_DIGITS);

struct Recorded(Backend, Duration);

/// A stream for one call, which took `time` on the clock `name`.
pub(crate) fn recorded(name: &str, time: Duration) -> Stream {
    super::named(name, |backend| {
        Stream::measured(Arc::new(Recorded(backend, time)))
    })
}

impl Measurement for Recorded {
    fn key(&self) -> StreamKey {
        super::key(self.0, Handle::NULL)
    }

    fn describe(&self) -> DeviceInfo {
        DeviceInfo::default()
    }

    fn poll(&self, _effort: Effort) -> Option<Result<SpanTime, Fault>> {
        Some(match self.1 <= LONGEST {
            true => Ok(SpanTime::new(self.1.as_nanos() as f64)),
            false => Err(Fault::Untimed(Cause::Impossible)),
        })
    }
}
