//! Fetches the timestamps that no encoder comes for, because the program has gone idle or times only
//! passes. While any are unread, each `poll` or `submit` of the program's calls back here.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Device, buffer, wgpu};
use crate::backend::usable;
use crate::backend::wgpu::native::policy::Backlog;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::base::thread::thread_number;

#[derive(Default)]
pub(super) struct Errands {
    /// A request to map it is answered by the next `poll` or `submit`. Unlike a callback on the
    /// queue, that submits none of the program's pending writes.
    bell: OnceLock<Option<wgpu::Buffer>>,
    activity: Mutex<Activity>,
}

#[derive(Default)]
struct Activity {
    /// Since when the bell has been in use, if it is.
    listening_since: Option<Tick>,
    last_work_done: Tick,
    /// The thread that last began to record timed calls.
    recorder: Option<u64>,
}

impl Device {
    pub(super) fn see_recording(&self) {
        self.errands.activity.lock().recorder = Some(thread_number());
    }

    /// It is called from a callback, in which wgpu holds no lock.
    pub(super) fn see_work_done(self: &Arc<Self>) {
        let (mut activity, now) = (self.errands.activity.lock(), Tick::now());
        activity.last_work_done = now;
        if activity.listening_since.is_none() {
            activity.listening_since = Some(now);
            drop(activity);
            self.listen();
        }
    }

    /// A lost device refuses at once, and is not asked again. wgpu keeps that error from the program.
    fn listen(self: &Arc<Self>) {
        let new = |device: &_| buffer(device, wgpu::MAP_ALIGNMENT, wgpu::BufferUsages::MAP_READ);
        let Some(bell) = self.errands.bell.get_or_init(|| self.create(new)) else {
            return;
        };
        let device = Arc::downgrade(self);
        bell.map_async(wgpu::MapMode::Read, .., move |result| {
            if let (Ok(()), Ok(()), Some(device)) = (result, usable(), device.upgrade()) {
                device.answer();
            }
        });
    }

    fn answer(self: &Arc<Self>) {
        let bell = self.errands.bell.get().and_then(Option::as_ref);
        // Another thread may have destroyed the device meanwhile.
        let errors = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        bell.inspect(|bell| bell.unmap());
        drop(errors);
        let last_readback = self.last_readback();
        let mut activity = self.errands.activity.lock();
        let slots = self.slots();
        // At exit the report reads for itself, and the drivers may be shutting down.
        if !slots.has_unread() || State::load().has(State::EXITING) {
            activity.listening_since = None;
            return;
        }
        let backlog = Backlog {
            calls: slots.waiting(),
            unread_for_ns: last_readback
                .max(activity.listening_since)
                .map_or(0, Tick::elapsed),
            idle_for_ns: activity.last_work_done.elapsed(),
            is_on_recording_thread: activity.recorder == Some(thread_number()),
        };
        drop((slots, activity));
        if self.policy.must_fetch(backlog) {
            self.submit_readback();
        }
        self.listen();
    }
}
