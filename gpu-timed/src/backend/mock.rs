//! Simulated streams on a clock that only a test moves.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::events::{Context, EventFlags, Rules};
use super::{
    Abilities, DeviceId, DeviceInfo, Effort, Fault, Handle, Marks, Reading, SpanTime, Spans, Start,
    StreamKey, Target, devices,
};
use crate::report::Backend;

/// The time at which work that never ends is done.
const NEVER: u64 = u64::MAX;

/// A clock, and the events of all its streams.
#[derive(Default)]
pub(crate) struct World {
    pub now: u64,
    events: FxHashMap<Handle, Stamp>,
    recorded: usize,
}

#[derive(Clone, Copy, Default)]
struct Stamp {
    queued: u64,
    reached: u64,
}

pub(crate) struct Queue {
    world: Arc<Mutex<World>>,
    device: u32,
    /// Locked after the world.
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    busy_until: u64,
    failed: bool,
}

impl World {
    pub fn advance(&mut self, ns: u64) {
        self.now = self.now.saturating_add(ns).min(NEVER - 1);
    }
}

impl Queue {
    pub fn new(world: Arc<Mutex<World>>, device: u32) -> Self {
        Self {
            world,
            device,
            progress: Mutex::default(),
        }
    }

    pub fn launch(&self, ns: u64) {
        let world = self.world.lock();
        let mut progress = self.progress.lock();
        progress.busy_until = progress.busy_until.max(world.now).saturating_add(ns);
    }

    pub fn fail(&self) {
        self.progress.lock().failed = true;
    }

    /// When the stream will reach this point.
    fn mark(&self) -> Result<Stamp, Fault> {
        self.check(Handle::NULL)?;
        let world = self.world.lock();
        let reached = self.progress.lock().busy_until.max(world.now);
        Ok(Stamp {
            queued: world.now,
            reached,
        })
    }

    /// Runs the clock forward in place of a wait.
    fn run_to(&self, stamp: Stamp) {
        if stamp.reached != NEVER {
            let mut world = self.world.lock();
            world.now = world.now.max(stamp.reached);
        }
    }

    /// The event's stamp and the time now, unless the stream has failed.
    fn stamp(&self, event: Handle) -> Result<(Stamp, u64), Fault> {
        self.check(Handle::NULL)?;
        let world = self.world.lock();
        let stamp = world
            .events
            .get(&event)
            .ok_or(Fault::Failed("no such mock event"))?;
        Ok((*stamp, world.now))
    }
}

impl Context for Queue {
    fn rules(&self) -> Rules {
        Rules {
            reuses_finished: false,
            reuses_pending: false,
            waits_across_contexts: false,
            runs_in_order: true,
            is_simulated: true,
            holds_commands: false,
        }
    }

    fn describe(&self) -> DeviceInfo {
        DeviceInfo {
            name: "mock".into(),
            driver: None,
        }
    }

    fn check(&self, _stream: Handle) -> Result<(), Fault> {
        if self.progress.lock().failed {
            Err(Fault::Lost("the mock stream failed"))
        } else {
            Ok(())
        }
    }

    fn record(
        &self,
        _stream: Handle,
        spare: Option<Handle>,
        _flags: EventFlags,
    ) -> Result<Handle, Fault> {
        let stamp = self.mark()?;
        let mut world = self.world.lock();
        world.recorded += 1;
        let event = spare.unwrap_or(Handle::number(world.recorded));
        world.events.insert(event, stamp);
        Ok(event)
    }

    fn is_complete(&self, event: Handle) -> Result<bool, Fault> {
        self.stamp(event).map(|(stamp, now)| stamp.reached <= now)
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<f64, Fault> {
        let ((start, _), (end, now)) = (self.stamp(start)?, self.stamp(end)?);
        if start.reached.max(end.reached) > now {
            return Err(Fault::NotReady);
        }
        Ok((i128::from(end.reached) - i128::from(start.reached)) as f64)
    }

    fn wait(&self, event: Handle) -> Result<(), Fault> {
        self.run_to(self.stamp(event)?.0);
        if self.is_complete(event)? {
            Ok(())
        } else {
            Err(Fault::Failed("the mock work never ends"))
        }
    }

    fn make_wait(&self, _stream: Handle, event: Handle) -> Result<(), Fault> {
        let (stamp, _) = self.stamp(event)?;
        let mut progress = self.progress.lock();
        progress.busy_until = progress.busy_until.max(stamp.reached);
        Ok(())
    }

    fn destroy(&self, event: Handle) {
        self.world.lock().events.remove(&event);
    }
}

impl Target for Queue {
    fn backend(&self) -> Backend {
        Backend::Mock
    }

    fn key(&self) -> Result<StreamKey, Fault> {
        Ok(StreamKey {
            device: DeviceId::new(Backend::Mock, Some(self.device)),
            context: Handle::number(Arc::as_ptr(&self.world).addr()),
            stream: Handle::number(std::ptr::from_ref(self).addr()),
            thread: None,
        })
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            keeps_host_pace: false,
            ..Abilities::EVENTS
        }
    }

    fn open(self: Arc<Self>, key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        (0..devices::FLOOR_SPANS).for_each(|_| devices::add_floor(key.device, 0));
        Ok(Box::new(MockSpans(self)))
    }

    fn context(self: Arc<Self>) -> Result<Arc<dyn Context>, Fault> {
        Ok(self)
    }
}

struct MockSpans(Arc<Queue>);

/// The start and the end of a span.
fn stamps(marks: &mut Marks) -> &mut [Stamp; 2] {
    marks.state()
}

impl Spans for MockSpans {
    fn begin(&self, marks: &mut Marks, _start: Start<'_>) -> Result<(), Fault> {
        self.0.mark().map(|start| stamps(marks)[0] = start)
    }

    fn end(&self, marks: &mut Marks, _ask_if_started: bool) -> Result<(), Fault> {
        self.0.mark().map(|end| stamps(marks)[1] = end)
    }

    fn cancel(&self, _: &mut Marks) {}

    fn read(
        &self,
        effort: Effort,
        batch: &mut [&mut Marks],
        into: &mut [Reading],
    ) -> Result<(), Fault> {
        if effort == Effort::Report {
            batch
                .iter_mut()
                .for_each(|marks| self.0.run_to(stamps(marks)[1]));
        }
        let now = self.0.mark()?.queued;
        for (&mut [start, end], reading) in batch.iter_mut().map(|marks| stamps(marks)).zip(into) {
            *reading = (end.reached <= now).then(|| {
                Ok(SpanTime {
                    start_ns: start.reached.try_into().ok(),
                    has_floor: true,
                    delay_ns: Some(start.reached - start.queued),
                    had_started: Some(start.reached <= end.queued),
                    open_ns: Some(end.queued - start.queued),
                    ..SpanTime::new((end.reached - start.reached) as f64)
                })
            });
        }
        Ok(())
    }

    fn describe(&self) -> DeviceInfo {
        self.0.describe()
    }

    fn may_be_running(&self, marks: &mut Marks) -> bool {
        stamps(marks)[0].reached <= self.0.world.lock().now
    }

    fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
