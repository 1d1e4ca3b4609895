//! Simulated streams on a clock that only a test moves.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::{Context, DeviceId, Fault, Handle, StreamKey};
use crate::EventFlags;
use crate::report::Backend;
use crate::state::lock;

/// The time at which work that never ends is done.
const NEVER: u64 = u64::MAX;

/// A clock, and the events of all its streams.
#[derive(Default)]
pub(crate) struct World {
    pub now: u64,
    events: FxHashMap<Handle, Stamp>,
    recorded: usize,
}

#[derive(Clone, Copy)]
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

    pub fn key(&self) -> StreamKey {
        StreamKey {
            device: DeviceId {
                backend: Backend::Mock,
                ordinal: Some(self.device),
            },
            context: Handle::number(Arc::as_ptr(&self.world).addr()),
            stream: Handle::number(std::ptr::from_ref(self).addr()),
            thread: None,
        }
    }

    pub fn launch(&self, ns: u64) {
        let world = lock(&self.world);
        let mut progress = lock(&self.progress);
        progress.busy_until = progress.busy_until.max(world.now).saturating_add(ns);
    }

    pub fn fail(&self) {
        lock(&self.progress).failed = true;
    }

    /// The event's stamp and the time now, unless the stream has failed.
    fn stamp(&self, event: Handle) -> Result<(Stamp, u64), Fault> {
        self.check(Handle::NULL)?;
        let world = lock(&self.world);
        let stamp = world
            .events
            .get(&event)
            .ok_or(Fault::Failed("no such mock event"))?;
        Ok((*stamp, world.now))
    }
}

impl Context for Queue {
    fn describe(&self) -> (String, Option<String>) {
        ("mock".into(), None)
    }

    fn check(&self, _stream: Handle) -> Result<(), Fault> {
        if lock(&self.progress).failed {
            Err(Fault::Lost("the mock stream failed"))
        } else {
            Ok(())
        }
    }

    fn record(
        &self,
        stream: Handle,
        spare: Option<Handle>,
        _flags: EventFlags,
    ) -> Result<Handle, Fault> {
        self.check(stream)?;
        let mut world = lock(&self.world);
        world.recorded += 1;
        let event = spare.unwrap_or(Handle::number(world.recorded));
        let queued = world.now;
        let reached = lock(&self.progress).busy_until.max(queued);
        world.events.insert(event, Stamp { queued, reached });
        Ok(event)
    }

    fn reuses_events(&self) -> bool {
        true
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
        self.hasten(event);
        if self.is_complete(event)? {
            Ok(())
        } else {
            Err(Fault::Failed("the mock work never ends"))
        }
    }

    fn make_wait(&self, _stream: Handle, event: Handle) -> Result<(), Fault> {
        let (stamp, _) = self.stamp(event)?;
        let mut progress = lock(&self.progress);
        progress.busy_until = progress.busy_until.max(stamp.reached);
        Ok(())
    }

    fn destroy(&self, event: Handle) {
        lock(&self.world).events.remove(&event);
    }

    fn is_idle(&self, _stream: Handle) -> Option<bool> {
        let world = lock(&self.world);
        Some(lock(&self.progress).busy_until <= world.now)
    }

    fn delay(&self, event: Handle) -> Option<u64> {
        self.stamp(event)
            .ok()
            .map(|(stamp, _)| stamp.reached - stamp.queued)
    }

    fn hasten(&self, event: Handle) {
        let mut world = lock(&self.world);
        if let Some(&Stamp { reached, .. }) =
            world.events.get(&event).filter(|it| it.reached != NEVER)
        {
            world.now = world.now.max(reached);
        }
    }
}
