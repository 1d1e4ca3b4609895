//! A command that the program tracks, as a kernel of the call that it is in.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::launches;
use crate::backend::kernels::Run;
use crate::backend::{DeviceInfo, Effort, Measurement, Reading, StreamKey, usable};
use crate::base::clock::whole_nanoseconds;
use crate::registry::{self, Launcher};
use crate::report::KernelKind;

/// Passes a measurement on, and adds its time to the launcher's kernels.
pub(crate) struct Tracked<M> {
    command: M,
    name: Box<str>,
    kind: KernelKind,
    origin: (Launcher, u32),
    is_counted: AtomicBool,
}

impl<M> Tracked<M> {
    pub fn new(command: M, name: &str, kind: KernelKind, origin: (Launcher, u32)) -> Self {
        Self {
            command,
            name: name.into(),
            kind,
            origin,
            is_counted: AtomicBool::new(false),
        }
    }
}

impl<M: Measurement> Measurement for Tracked<M> {
    fn key(&self) -> StreamKey {
        self.command.key()
    }

    fn describe(&self) -> DeviceInfo {
        self.command.describe()
    }

    fn poll(&self, effort: Effort) -> Reading {
        let (reading, (launcher, resets)) = (self.command.poll(effort), self.origin);
        if let Some(Ok(time)) = &reading
            && let Ok(ns) = whole_nanoseconds(time.ns)
            && let Some(registry) =
                registry::current_for_report().filter(|it| it.tree.resets == resets)
            && let Some(mut kernels) = registry.kernels()
            && !self.is_counted.swap(true, Relaxed)
        {
            let (name, kind, device) = (self.name.as_bytes(), self.kind, self.key().device);
            let run = Run {
                launch: 0,
                node: 0,
                name,
                kind,
                device,
                stream: 0,
                ns: Some(ns),
                age_ns: None,
            };
            kernels.add(&run, launcher, None);
        }
        reading
    }
}

impl<M> Drop for Tracked<M> {
    fn drop(&mut self) {
        if !*self.is_counted.get_mut() && usable().is_ok() {
            launches::lose(self.origin.1);
        }
    }
}
