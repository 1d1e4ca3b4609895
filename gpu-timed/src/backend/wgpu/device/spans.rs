//! A device's two streams: that of its encoders and passes, and that of its queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::marks::{Edge, INSIDE_ENCODERS};
use super::{Device, UNAVAILABLE, unless_it_panics, wgpu};
use crate::backend::wgpu::RECORDED;
use crate::backend::wgpu::slots::Route;
use crate::backend::{
    Abilities, DeviceId, DeviceInfo, Effort, Fault, Finished, Handle, Prompt, SpanId, Spans, Start,
    StreamKey, Target, Waiting,
};
use crate::base::state::State;
use crate::report::Backend;

impl Device {
    fn stream_key(&self, route: Route) -> StreamKey {
        StreamKey {
            device: DeviceId {
                backend: Backend::Wgpu,
                ordinal: Some(self.ordinal),
            },
            context: Handle::NULL,
            stream: Handle::number(route as usize),
            thread: None,
        }
    }

    fn spans(self: Arc<Self>, route: Route) -> Box<dyn Spans> {
        Box::new(Timestamps {
            device: self,
            route,
        })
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

impl Target for Device {
    fn backend(&self) -> Backend {
        Backend::Wgpu
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        Ok(self.stream_key(Route::Recorded))
    }

    fn abilities(&self) -> Abilities {
        RECORDED
    }

    fn open(self: Arc<Self>, _: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(self.spans(Route::Recorded))
    }
}

/// What `attach` returns.
pub(super) struct Queue(pub Arc<Device>);

impl Target for Queue {
    fn backend(&self) -> Backend {
        Backend::Wgpu
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        Ok(self.0.stream_key(Route::Submitted))
    }

    fn open(self: Arc<Self>, _: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(self.0.clone().spans(Route::Submitted))
    }
}

struct Timestamps {
    device: Arc<Device>,
    route: Route,
}

impl Timestamps {
    /// Submits one end of a span on the queue's stream.
    fn submit(&self, id: SpanId, edge: Edge) -> Result<(), Fault> {
        let device = &self.device;
        let lease = device.slots().find(self.route, id).ok_or(UNAVAILABLE)?;
        let submitted = device.submit(|encoder| {
            if matches!(edge, Edge::Start) {
                device.read_if_due(encoder);
            }
            device.write(encoder, lease, edge);
        });
        submitted.inspect_err(|_| self.cancel(id))
    }
}

impl Spans for Timestamps {
    fn begin(&self, id: SpanId, start: Start<'_>) -> Result<(), Fault> {
        let device = &self.device;
        if self.route == Route::Submitted {
            let allowed = device.check(INSIDE_ENCODERS);
            allowed.map_err(|refusal| Fault::Unsupported(refusal.0))?;
        }
        let lease = device.slots().begin(self.route, id, start)?;
        if device.queries(lease).is_none() {
            self.cancel(id);
            return Err(UNAVAILABLE);
        }
        match self.route {
            Route::Recorded => Ok(()),
            Route::Submitted => self.submit(id, Edge::Start),
        }
    }

    fn end(&self, id: SpanId, _: bool) -> Result<(), Fault> {
        if self.route == Route::Submitted {
            self.submit(id, Edge::End)?;
        }
        self.device.slots().end(self.route, id);
        Ok(())
    }

    fn cancel(&self, id: SpanId) {
        self.device.slots().cancel(self.route, id);
    }

    fn take_finished(&self, _: Effort, into: &mut Vec<Finished>) -> Result<Waiting, Fault> {
        self.device.slots().take_finished(self.route, into);
        Ok(Waiting::Helps)
    }

    fn prompt(&self) -> Option<Prompt> {
        let mut drain = Drain {
            device: self.device.clone(),
            route: self.route,
            fence: None,
            is_reading: false,
        };
        Some(Box::new(move || drain.step().unwrap_or(Waiting::IsUseless)))
    }

    fn describe(&self) -> DeviceInfo {
        let adapter = self.device.device.adapter_info();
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
    route: Route,
    fence: Option<Arc<AtomicBool>>,
    is_reading: bool,
}

impl Drain {
    /// `None` if wgpu or one of the program's callbacks panicked.
    fn step(&mut self) -> Option<Waiting> {
        if !self.device.slots().has_unfinished(self.route) {
            return Some(Waiting::IsUseless);
        }
        unless_it_panics(|| self.poll())
    }

    fn poll(&mut self) -> Waiting {
        let device = &self.device;
        let fence = self.fence.get_or_insert_with(|| device.fence());
        let status = device.device.poll(wgpu::PollType::Poll);
        if !fence.load(Ordering::Acquire) {
            return Waiting::Helps;
        }
        if !std::mem::replace(&mut self.is_reading, true) {
            device.submit_readback();
            self.fence = None;
            return self.poll();
        }
        let is_exiting = State::load().has(State::EXITING);
        if is_exiting && status.is_ok_and(|status| status.is_queue_empty()) {
            device.slots().give_up_on_recorders();
        }
        Waiting::IsUseless
    }
}
