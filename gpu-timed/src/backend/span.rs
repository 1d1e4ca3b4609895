//! The boundary between the backends and the layers above.
//!
//! A *span* is one call's time on one stream. A backend begins one, ends it, and hands over those
//! that have finished, in any order. None of the methods here may wait for the device.

use std::sync::Arc;

use super::events::Context;
use super::{DeviceInfo, Fault, Stream, StreamKey};
use crate::base::clock::Tick;
use crate::report::Backend;

/// What a [`Stream`] points to.
pub(crate) trait Target: Send + Sync {
    fn backend(&self) -> Backend;

    /// Which stream this is. Every call asks, also one that sampling leaves out.
    fn key(&self) -> Result<StreamKey, Fault>;

    fn abilities(&self) -> Abilities {
        Abilities::QUEUE
    }

    /// Makes what keeps this stream's spans. One is in use for each key. It is dropped when it has
    /// no span left and a report is made or the stream falls out of use, and then made again.
    fn open(self: Arc<Self>, key: StreamKey) -> Result<Box<dyn Spans>, Fault>;

    /// The stream's events, for `Event`, `Timer` and `Op`.
    fn context(self: Arc<Self>) -> Result<Arc<dyn Context>, Fault> {
        Err(Fault::Unsupported("this stream has no events"))
    }
}

/// How a stream's spans relate to the calls that they time.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// A span holds all the work that any thread queues between its two ends. So callees inherit
    /// the stream, and the spans of two threads can overlap.
    pub is_queue: bool,
    /// The span stands for work that was queued before the call. Such a call has no host time, no
    /// range and no sampling.
    pub is_measured_elsewhere: bool,
    /// A span cannot be much longer than the host's time since it began.
    pub keeps_host_pace: bool,
    /// An estimate of the host's nanoseconds that a span costs outside `begin` and `end`.
    pub unseen_cost_ns: u32,
}

impl Abilities {
    pub const QUEUE: Self = Self {
        is_queue: true,
        is_measured_elsewhere: false,
        keeps_host_pace: true,
        unseen_cost_ns: 0,
    };
    pub const MEASURED: Self = Self {
        is_queue: false,
        is_measured_elsewhere: true,
        keeps_host_pace: false,
        unseen_cost_ns: 0,
    };
}

/// The spans of one stream. Any thread may call any method, but only one at a time calls
/// `take_finished` or `running`.
pub(crate) trait Spans: Send + Sync {
    fn begin(&self, id: SpanId, start: Start<'_>) -> Result<(), Fault>;

    /// After an error the span is gone. Otherwise it must come out of `take_finished` once.
    /// `ask_if_started` says that [`SpanTime::had_started`] is worth a call to the driver.
    fn end(&self, id: SpanId, ask_if_started: bool) -> Result<(), Fault>;

    /// Forgets a span that has not ended, without touching the stream, which may be gone.
    fn cancel(&self, id: SpanId);

    /// Appends ended spans whose outcome is known. [`Fault::Lost`] fails all the others, and ends
    /// the use of this value. After any other error they stay in flight.
    fn take_finished(&self, effort: Effort, into: &mut Vec<Finished>) -> Result<Waiting, Fault>;

    /// For a device that gives up its last spans only when it is made to. Each report gets one of
    /// these, and calls it before every `take_finished`.
    fn prompt(&self) -> Option<Prompt> {
        None
    }

    fn describe(&self) -> DeviceInfo;

    /// The innermost ended span that the device has started and not finished.
    fn running(&self) -> Option<SpanId> {
        None
    }

    /// Whether the program has let go of the device, so that only this value keeps it.
    fn is_abandoned(&self) -> bool {
        false
    }
}

/// A small number that no other unfinished span of the stream has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SpanId(pub usize);

#[derive(Clone, Copy)]
pub(crate) struct Start<'a> {
    pub stream: &'a Stream,
    /// When the call began.
    pub at: Tick,
    /// The timeline wants [`SpanTime::delay_ns`].
    pub wants_delay: bool,
}

/// On whose behalf spans are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// A timed call's. It must be cheap, and must not submit work.
    InCall,
    /// A snapshot's, which wants all that has finished.
    Snapshot,
    /// A report's, which asks again and again until it has all. It may submit work to get them.
    Report,
}

impl Effort {
    /// The most spans to look at in one go.
    pub fn limit(self) -> usize {
        if self == Self::InCall { 64 } else { usize::MAX }
    }
}

/// Whether the spans that are left will finish without more from the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    Helps,
    IsUseless,
}

/// It is called under no lock, so it may do what runs the program's own callbacks.
pub(crate) type Prompt = Box<dyn FnMut() -> Waiting>;

pub(crate) type Finished = (SpanId, Result<SpanTime, Fault>);

#[derive(Clone, Copy)]
pub(crate) struct SpanTime {
    /// As the driver gave it. The caller refuses one that is negative or impossible.
    pub ns: f64,
    /// It is the time between two marks, which is never below the device's floor.
    pub has_floor: bool,
    /// How long after [`Start::at`] the device started the span, on the host's clock.
    pub delay_ns: Option<u64>,
    /// Whether the device had started the span when the call returned.
    pub had_started: Option<bool>,
    /// How long the call was open, if the host's clock is not the one to measure that by.
    pub open_ns: Option<u64>,
}

impl SpanTime {
    pub fn new(ns: f64) -> Self {
        Self {
            ns,
            has_floor: false,
            delay_ns: None,
            had_started: None,
            open_ns: None,
        }
    }
}
