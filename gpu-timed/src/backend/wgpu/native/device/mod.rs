//! An attached device. This folder is compiled once for each release of wgpu, which its parent
//! module names `wgpu`.
//!
//! wgpu runs callbacks inside several of its calls, so none is made under a lock of ours.

mod attached;
mod errand;
mod marks;
mod readback;
mod spans;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use super::{RELEASE, belongs_to, hold_identity, is_last_handle, own_handle, poll, wgpu};
use crate::backend::Fault;
use crate::backend::wgpu::native::next_ordinal;
use crate::backend::wgpu::native::policy::{Facts, Policy};
use crate::backend::wgpu::native::slots::Slots;
pub(in crate::backend::wgpu) use attached::wait_for_all;
use errand::Errands;
use parking_lot::{Mutex, MutexGuard};
use readback::Readbacks;

/// Keeps an encoder's hash from being used again.
pub(super) type Held = Weak<dyn Send + Sync>;

const UNAVAILABLE: Fault = Fault::Failed("the wgpu device is lost or out of memory");

struct Device {
    ordinal: u32,
    device: wgpu::Device,
    queue: wgpu::Queue,
    features: wgpu::Features,
    policy: Policy,
    /// Each is made when it is first needed, and is `None` if that failed.
    sets: Vec<OnceLock<Option<wgpu::QuerySet>>>,
    barrier_buffer: OnceLock<Option<wgpu::Buffer>>,
    slots: Mutex<Slots>,
    readbacks: Readbacks,
    errands: Errands,
}

impl Device {
    fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let adapter = device.adapter_info();
        let policy = Policy::new(Facts {
            release: RELEASE,
            backend: adapter.backend.to_str(),
            vendor: adapter.vendor,
            driver: &adapter.driver,
            driver_info: &adapter.driver_info,
            has_transient_memory: adapter.transient_saves_memory == Some(true),
            has_multiview: device.features().contains(wgpu::Features::MULTIVIEW),
        });
        Self {
            ordinal: next_ordinal(),
            device: device.clone(),
            queue: own_handle(queue),
            features: device.features(),
            policy,
            sets: vec![OnceLock::new(); policy.sets],
            barrier_buffer: OnceLock::new(),
            slots: Mutex::new(Slots::new(queue.get_timestamp_period(), policy)),
            errands: Errands::default(),
            readbacks: Readbacks::default(),
        }
    }

    #[inline]
    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock()
    }

    /// A slot's query set, and the first of its two queries there.
    #[inline]
    fn queries(&self, index: usize) -> Option<(&wgpu::QuerySet, u32)> {
        let ((set, first), per_set) = (self.policy.locate(index), self.policy.slots_per_set);
        let set = self.sets[set].get_or_init(|| {
            self.create(|device| {
                device.create_query_set(&wgpu::QuerySetDescriptor {
                    label: Some("gpu-timed"),
                    ty: wgpu::QueryType::Timestamp,
                    count: 2 * per_set as u32,
                })
            })
        });
        Some((set.as_ref()?, first))
    }

    /// Makes a resource. An invalid one would spoil the encoder that it is used in, and a lost
    /// device makes those without raising an error.
    fn create<T>(&self, create: impl FnOnce(&wgpu::Device) -> T) -> Option<T> {
        let resource = quietly(&self.device, || create(&self.device))?;
        (!is_lost(&self.device)).then_some(resource)
    }

    /// `None` if the device is lost, for which `wgpu::Device::poll` would panic.
    fn poll(&self, kind: wgpu::PollType) -> Option<wgpu::PollStatus> {
        unless_it_panics(|| poll(&self.device, kind))?
    }

    /// wgpu 30 learns of a loss without a panic only in a submit.
    fn find_loss(&self) {
        if RELEASE == 30 && !is_lost(&self.device) {
            let _ = self.submit(|_| ());
        }
    }

    /// Submits an encoder of our own. This runs the program's callbacks, whose errors must reach
    /// the program, so only the recording is done quietly.
    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<(), Fault> {
        let commands = quietly(&self.device, || {
            let label = Some("gpu-timed");
            let descriptor = wgpu::CommandEncoderDescriptor { label };
            let mut encoder = self.device.create_command_encoder(&descriptor);
            record(&mut encoder);
            encoder.finish()
        });
        let commands = commands.ok_or(UNAVAILABLE)?;
        let submitted = unless_it_panics(|| self.queue.submit([commands]));
        submitted.map(drop).ok_or(UNAVAILABLE)
    }
}

fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Gives `None` if `work` raises an error, which would otherwise reach the program's handler.
fn quietly<T>(device: &wgpu::Device, work: impl FnOnce() -> T) -> Option<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Internal, OutOfMemory, Validation].map(|kind| device.push_error_scope(kind));
    let result = unless_it_panics(work);
    let mut has_failed = false;
    for scope in scopes.into_iter().rev() {
        has_failed |= caught(scope);
    }
    result.filter(|_| !has_failed)
}

/// Ends an error scope. wgpu's native backends answer at once.
fn caught(scope: wgpu::ErrorScopeGuard) -> bool {
    let answer = pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop()));
    matches!(answer, Poll::Ready(Some(_)))
}

/// wgpu tells only the device's one callback, which is the program's. But a lost device refuses at
/// once to map a buffer.
pub(super) fn is_lost(device: &wgpu::Device) -> bool {
    let refused = Arc::new(AtomicBool::new(false));
    let answer = refused.clone();
    let probe = quietly(device, || {
        let buffer = buffer(device, wgpu::MAP_ALIGNMENT, wgpu::BufferUsages::MAP_READ);
        buffer.map_async(wgpu::MapMode::Read, .., move |result| {
            answer.store(result.is_err(), Ordering::Relaxed);
        });
        buffer
    });
    probe.is_none() || refused.load(Ordering::Relaxed)
}

fn buffer(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("gpu-timed"),
        size,
        usage,
        mapped_at_creation: false,
    })
}
