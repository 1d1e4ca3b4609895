//! The spans of a device's encoders and passes, and those of its queue. They are on one clock and can
//! lie inside each other, so they have one key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::marks::Edge;
use super::{Device, UNAVAILABLE, attached, unless_it_panics, wgpu};
use crate::backend::span::Prompt;
use crate::backend::stream::{Kind, Numbering};
use crate::backend::wgpu::native::policy::Spot;
use crate::backend::wgpu::native::slots::FULL;
use crate::backend::wgpu::native::{RECORDED, SUBMITTED};
use crate::backend::{
    Abilities, DeviceInfo, Effort, Fault, Handle, Marks, Reading, Spans, Start, Stream, StreamKey,
    Target, Waiting,
};
use crate::base::state::State;
use crate::report::Backend;

impl Device {
    /// The stream of its encoders and passes.
    #[inline]
    pub(super) fn stream(&self) -> Stream {
        Stream(Kind::Numbered(&ENCODERS, self.ordinal))
    }

    fn spans(self: Arc<Self>) -> Box<dyn Spans> {
        let ready = self.slots().ready();
        Box::new(Timestamps(self, ready))
    }

    /// A flag that is set once all that has been submitted so far has run.
    fn fence(&self) -> Arc<AtomicBool> {
        let fence = Arc::new(AtomicBool::new(false));
        let passed = fence.clone();
        let pass = move || passed.store(true, Ordering::Release);
        self.queue.on_submitted_work_done(pass);
        fence
    }
}

static ENCODERS: Numbering = Numbering {
    backend: Backend::Wgpu,
    abilities: RECORDED,
    open: |ordinal| Ok(attached::numbered(ordinal).ok_or(UNAVAILABLE)?.spans()),
};

/// What `attach` returns.
pub(super) struct Queue(pub Arc<Device>);

impl Target for Queue {
    fn backend(&self) -> Backend {
        Backend::Wgpu
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        self.0.stream().key()
    }

    fn abilities(&self) -> Abilities {
        SUBMITTED
    }

    fn open(self: Arc<Self>, _: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(self.0.clone().spans())
    }
}

/// With the number of spans that have an outcome.
struct Timestamps(Arc<Device>, Arc<AtomicUsize>);

/// As a span's end mark: its timestamps are submitted to the queue on their own.
const ON_THE_QUEUE: Handle = Handle::number(1);

impl Timestamps {
    /// Gives the span a slot. A call on an encoder or pass then writes the timestamps itself.
    #[inline(always)]
    fn reserve(&self, marks: &mut Marks, start: Start<'_>, end: Handle) -> Result<(), Fault> {
        let slot = self
            .0
            .slots()
            .begin(start, end == ON_THE_QUEUE)
            .ok_or(FULL)?;
        (marks.start, marks.end) = (Handle::number(slot), end);
        if self.0.queries(slot).is_none() {
            self.cancel(marks);
            return Err(UNAVAILABLE);
        }
        Ok(())
    }

    #[inline(never)]
    fn begin_on_queue(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault> {
        let allowed = self.0.method(Spot::Encoder);
        allowed.map_err(|refusal| Fault::Unsupported(refusal.0))?;
        self.reserve(marks, start, ON_THE_QUEUE)?;
        self.submit(marks, Edge::Start)
    }

    /// Submits one end of a span on the queue.
    #[inline(never)]
    fn submit(&self, marks: &mut Marks, edge: Edge) -> Result<(), Fault> {
        let device = &self.0;
        let lease = device.slots().find(marks.start).ok_or(UNAVAILABLE)?;
        let submitted = device.submit(|encoder| {
            if matches!(edge, Edge::Start) {
                device.read_if_due(encoder);
            }
            device.write(encoder, lease, edge);
        });
        submitted.inspect_err(|_| self.cancel(marks))?;
        if matches!(edge, Edge::End) {
            device.slots().end(marks.start);
        }
        Ok(())
    }
}

impl Spans for Timestamps {
    fn begin(&self, marks: &mut Marks, start: Start<'_>) -> Result<(), Fault> {
        match start.stream.abilities().is_queue {
            true => self.begin_on_queue(marks, start),
            false => self.reserve(marks, start, Handle::NULL),
        }
    }

    fn end(&self, marks: &mut Marks, _: bool) -> Result<(), Fault> {
        match marks.end == ON_THE_QUEUE {
            true => self.submit(marks, Edge::End),
            false => Ok(()),
        }
    }

    #[cold]
    fn cancel(&self, marks: &mut Marks) {
        self.0.slots().cancel(marks.start);
    }

    fn read(&self, _: Effort, batch: &mut [&mut Marks], into: &mut [Reading]) -> Result<(), Fault> {
        let mut slots = self.0.slots();
        for (marks, reading) in batch.iter().zip(into) {
            *reading = slots.take_outcome(marks.start);
        }
        Ok(())
    }

    fn may_have_outcomes(&self) -> bool {
        self.1.load(Ordering::Relaxed) > 0
    }

    fn prompt(&self) -> Option<Prompt> {
        let mut drain = Drain {
            device: self.0.clone(),
            fence: None,
            is_reading: false,
        };
        Some(Box::new(move || drain.step().unwrap_or(Waiting::IsUseless)))
    }

    /// wgpu does not say what it has started.
    fn may_be_running(&self, _: &mut Marks) -> bool {
        false
    }

    fn describe(&self) -> DeviceInfo {
        let adapter = self.0.device.adapter_info();
        let (backend, driver, version) = (adapter.backend, adapter.driver, adapter.driver_info);
        DeviceInfo {
            name: adapter.name,
            driver: Some(format!("{backend} {driver} {version}").trim().into()),
        }
    }
}

/// How far a report has come. It waits for the program's work, and then for its own readback.
/// Waiting for an empty queue instead would not end while another thread keeps submitting.
struct Drain {
    device: Arc<Device>,
    fence: Option<Arc<AtomicBool>>,
    is_reading: bool,
}

impl Drain {
    /// `None` if wgpu or one of the program's callbacks panicked.
    fn step(&mut self) -> Option<Waiting> {
        if !self.device.slots().has_unfinished() {
            return Some(Waiting::IsUseless);
        }
        unless_it_panics(|| self.poll())
    }

    fn poll(&mut self) -> Waiting {
        let device = &self.device;
        if self.fence.is_none() && !self.is_reading {
            device.find_loss();
        }
        let fence = self.fence.get_or_insert_with(|| device.fence());
        let Some(status) = device.poll(wgpu::PollType::Poll) else {
            device.slots().fail_ended(UNAVAILABLE);
            return Waiting::IsUseless;
        };
        if !fence.load(Ordering::Acquire) {
            return Waiting::Helps;
        }
        if !std::mem::replace(&mut self.is_reading, true) {
            device.submit_readback();
            self.fence = None;
            return self.poll();
        }
        if State::load().has(State::EXITING) && status.is_queue_empty() {
            device.slots().give_up_on_recorders();
        }
        Waiting::IsUseless
    }
}
