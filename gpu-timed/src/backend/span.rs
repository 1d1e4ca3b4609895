//! The boundary between the backends and the layers above.
//!
//! A *span* is one call's time on one stream. A backend sets a mark at each end of it, and later
//! reads the time between the two. It keeps no list of its spans: the caller holds their [`Marks`].
//! None of the methods here may wait for the device.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use super::events::Context;
use super::{DeviceInfo, Fault, Handle, Stream, StreamKey};
use crate::base::clock::Tick;
use crate::report::Backend;

/// What a [`Stream`] points to.
pub(crate) trait Target: Send + Sync {
    fn backend(&self) -> Backend;

    /// Which stream this is. The answer must never change.
    fn key(&self) -> Result<StreamKey, Fault>;

    fn abilities(&self) -> Abilities {
        Abilities::EVENTS
    }

    /// Makes what marks this stream's spans. One is in use for each key. It is dropped when no span
    /// is left and a report is made or the stream falls out of use, and then made again.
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
    /// Spans finish in the order in which they ended.
    pub finishes_in_order: bool,
    /// The span stands for work that was queued before the call. Such a call has no host time, no
    /// range and no sampling.
    pub is_measured_elsewhere: bool,
    /// The marks are set and read by the program's own code. That code may take the program's
    /// locks, and it gives a span's length without its position.
    pub is_programs_own: bool,
    /// The device's floor, which is the time of an empty span, is measured before the first call.
    pub has_floor: bool,
    /// A span cannot be much longer than the host's time since it began.
    pub keeps_host_pace: bool,
    /// A span can be read only two submits after its own, so more are in flight than the device has work.
    pub is_read_late: bool,
    /// The host's nanoseconds for a span, where most are spent outside `begin` and `end`. Zero where
    /// those two are measured instead.
    pub estimated_cost_ns: u16,
}

impl Abilities {
    pub const EVENTS: Self = Self {
        is_queue: true,
        finishes_in_order: true,
        is_measured_elsewhere: false,
        is_programs_own: false,
        has_floor: true,
        keeps_host_pace: true,
        is_read_late: false,
        estimated_cost_ns: 0,
    };
    pub const MEASURED: Self = Self {
        is_queue: false,
        finishes_in_order: false,
        is_measured_elsewhere: true,
        has_floor: false,
        keeps_host_pace: false,
        ..Self::EVENTS
    };
}

impl Default for Abilities {
    fn default() -> Self {
        Self::EVENTS
    }
}

/// Marks and reads the spans of one stream. Several threads may call any method at once.
///
/// Marks are used again. They are fit for another span after a method has failed or cancelled
/// their span, and after `read` has given it an outcome.
pub(crate) trait Spans: Send + Sync {
    fn begin(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault>;

    /// `ask_if_started` says that [`SpanTime::had_started`] is worth a call to the driver.
    fn end(&self, marks: &mut Marks, ask_if_started: bool) -> Result<(), Fault>;

    /// Forgets a span that has not ended, without touching the stream, which may be gone.
    fn cancel(&self, marks: &mut Marks);

    /// Fills in the outcome of each span that has one. `batch` is in the order in which the spans
    /// ended. [`Fault::Lost`] fails all the stream's other spans. After any other error they stay
    /// in flight.
    fn read(
        &self,
        effort: Effort,
        batch: &mut [&mut Marks],
        into: &mut [Reading],
    ) -> Result<(), Fault>;

    /// False if it is known, at no cost, that `read` would find nothing.
    fn may_have_outcomes(&self) -> bool {
        true
    }

    /// Frees whatever the marks hold, in any state. It is the last call on this value.
    fn release(&self, _all: &mut dyn Iterator<Item = &mut Marks>) {}

    /// For a device that gives up its last spans only when it is made to. Each report gets one of
    /// these, and calls it before every reading.
    fn prompt(&self) -> Option<Prompt> {
        None
    }

    fn describe(&self) -> DeviceInfo;

    /// Whether an ended span that has not finished may be what the device is busy with.
    fn may_be_running(&self, marks: &mut Marks) -> bool;

    /// Whether the program has let go of the device, so that only this value keeps it.
    fn is_abandoned(&self) -> bool {
        false
    }
}

/// What a backend keeps of one span.
#[derive(Default)]
pub(crate) struct Marks {
    pub start: Handle,
    pub end: Handle,
    pub had_started: Option<bool>,
    /// When the end mark had been set, if the thread was then working on another device. Otherwise zero.
    pub ended_elsewhere: Tick,
    /// The caller needs [`SpanTime::start_ns`], even if that takes a call to the driver.
    pub wants_position: bool,
    /// The mutex is never locked. It lets a future that holds an open span be `Sync`.
    state: Option<Box<Mutex<dyn Any + Send>>>,
}

impl Marks {
    /// Room for whatever else the backend keeps. It is allocated once, and serves span after span.
    pub(super) fn state<T: Any + Send + Default>(&mut self) -> &mut T {
        let state = (self.state).get_or_insert_with(|| Box::new(Mutex::new(T::default())));
        (state.get_mut().downcast_mut()).expect("marks stay with one backend")
    }

    #[inline]
    pub(super) fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// [`Marks::state`], unless it would have to be allocated.
    #[inline]
    pub(super) fn existing_state<T: Any>(&mut self) -> Option<&mut T> {
        self.state.as_mut()?.get_mut().downcast_mut()
    }
}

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

/// Whether the spans that are left will finish without more from the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    Helps,
    IsUseless,
}

/// It is called under no lock, so it may do what runs the program's own callbacks.
pub(crate) type Prompt = Box<dyn FnMut() -> Waiting>;

/// A span's outcome, or `None` while it has not finished.
pub(crate) type Reading = Option<Result<SpanTime, Fault>>;

#[derive(Clone, Copy)]
pub(crate) struct SpanTime {
    /// As the driver gave it. The caller refuses one that is negative or impossible.
    pub ns: f64,
    /// The span's position: when it started, on a clock that all the stream's spans share.
    pub start_ns: Option<i64>,
    /// The time of the spans that are known to lie inside it, whether or not they are its callees'.
    pub held_ns: u64,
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
            start_ns: None,
            held_ns: 0,
            has_floor: false,
            delay_ns: None,
            had_started: None,
            open_ns: None,
        }
    }
}
