//! Writes a call's two timestamps into an encoder or a pass.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::{Device, Held, attached, belongs_to, hold_identity, wgpu};
use crate::backend::wgpu::slots::{Lease, RecorderKey};
use crate::backend::wgpu::{Begun, Encoder, Recorder, Refusal};
use crate::backend::{AsStream, Stream, usable};

/// A feature that a timestamp needs, and what to say if the device lacks it.
pub(super) type Need = (wgpu::Features, Refusal);

const ANYWHERE: Need = (wgpu::Features::TIMESTAMP_QUERY, Refusal::NO_TIMESTAMPS);
pub(super) const INSIDE_ENCODERS: Need = (
    wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS,
    Refusal::NOT_INSIDE_ENCODERS,
);
const INSIDE_PASSES: Need = (
    wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES,
    Refusal::NOT_INSIDE_PASSES,
);

/// What encoders and passes have in common. wgpu has no trait for it.
pub(super) trait Commands: Hash {
    const TYPE: u8;

    fn timestamp(&mut self, set: &wgpu::QuerySet, query: u32);
    fn push_group(&mut self, name: &str);
    fn pop_group(&mut self);
    fn when_done(&self, callback: impl FnOnce() + Send + 'static);

    fn encoder(&self) -> Option<&wgpu::CommandEncoder> {
        None
    }

    fn encoder_mut(&mut self) -> Option<&mut wgpu::CommandEncoder> {
        None
    }

    fn key(&self) -> RecorderKey {
        (Self::TYPE, FxBuildHasher.hash_one(self))
    }

    /// `None` if wgpu does not say.
    fn belongs_to(&self, device: &wgpu::Device) -> Option<bool> {
        belongs_to(self.encoder()?, device)
    }
}

macro_rules! recorder {
    ($recorder:ty, $number:literal, $need:ident $(, $($more:tt)*)?) => {
        impl Commands for $recorder {
            const TYPE: u8 = $number;

            fn timestamp(&mut self, set: &wgpu::QuerySet, query: u32) {
                self.write_timestamp(set, query);
            }

            fn push_group(&mut self, name: &str) {
                self.push_debug_group(name);
            }

            fn pop_group(&mut self) {
                self.pop_debug_group();
            }

            fn when_done(&self, callback: impl FnOnce() + Send + 'static) {
                self.on_submitted_work_done(callback);
            }

            $($($more)*)?
        }

        impl Recorder for $recorder {
            type CallState = CallState;

            fn choose(&self, state: &mut CallState, named: Option<&Stream>) -> Stream {
                state.choose(self, named, $need)
            }

            fn begin(&mut self, state: &mut CallState, call: Begun<'_>) {
                state.begin(self, call);
            }

            fn end(&mut self, state: &mut CallState) {
                state.end(self);
            }
        }

        /// A call that has an encoder or pass but cannot write into it counts as `unsupported`.
        /// On the host's clock it would show only how long the recording took.
        impl AsStream for $recorder {
            fn as_stream(&self) -> Option<Stream> {
                Some(Refusal::out_of_reach())
            }
        }
    };
}

recorder! {
    wgpu::CommandEncoder, 0, INSIDE_ENCODERS,

    fn encoder(&self) -> Option<&Self> {
        Some(self)
    }

    fn encoder_mut(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}
recorder!(wgpu::ComputePass<'_>, 1, INSIDE_PASSES);
recorder!(wgpu::RenderPass<'_>, 2, INSIDE_PASSES);

impl Encoder for wgpu::CommandEncoder {
    type ComputeWrites<'a> = wgpu::ComputePassTimestampWrites<'a>;
    type RenderWrites<'a> = wgpu::RenderPassTimestampWrites<'a>;

    fn choose_for_pass(&self, state: &mut CallState) -> Stream {
        state.choose(self, None, ANYWHERE)
    }

    fn reserve_for_pass(&mut self, state: &mut CallState, call: Begun<'_>) {
        state.reserve(self, &call);
    }

    fn compute_writes(state: &CallState) -> Option<Self::ComputeWrites<'_>> {
        let (query_set, first) = state.queries()?;
        Some(wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        })
    }

    fn render_writes(state: &CallState) -> Option<Self::RenderWrites<'_>> {
        let (query_set, first) = state.queries()?;
        Some(wgpu::RenderPassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        })
    }
}

/// What one call keeps between its two ends.
#[derive(Default)]
pub struct CallState {
    device: Option<Arc<Device>>,
    lease: Option<Lease>,
    /// The recorder in which the call has opened a debug group.
    grouped: Option<RecorderKey>,
}

impl CallState {
    fn choose(&mut self, recorder: &impl Commands, named: Option<&Stream>, need: Need) -> Stream {
        let named = match named.map(|stream| (stream, stream.key())) {
            Some((_, Ok(key))) => key.device.ordinal(),
            Some((refused, Err(_))) => return refused.clone(),
            None => None,
        };
        let device = attached::find(recorder, named);
        match device.and_then(|device| device.check(need).map(|()| device)) {
            Ok(device) => Stream::new(self.device.insert(device).clone()),
            Err(refusal) => refusal.stream(),
        }
    }

    /// Also a call that is not timed may carry a readback. Otherwise none would come to free the
    /// slots once they are all taken.
    fn reserve(&mut self, recorder: &mut impl Commands, call: &Begun<'_>) {
        let Some(device) = &self.device else { return };
        device.read_if_due(recorder);
        let Some(span) = call.span else { return };
        let mut slots = device.slots();
        self.lease = slots.find(span);
        let key = recorder.key();
        let is_new = self.lease.and_then(|lease| slots.record(lease, key));
        drop(slots);
        if is_new == Some(true) {
            device.watch(recorder);
        }
    }

    fn queries(&self) -> Option<(&wgpu::QuerySet, u32)> {
        self.device.as_ref()?.queries(self.lease?)
    }

    fn begin(&mut self, recorder: &mut impl Commands, call: Begun<'_>) {
        self.reserve(recorder, &call);
        if let Some(name) = call.group {
            recorder.push_group(name);
            self.grouped = Some(recorder.key());
        }
        if let Some((set, first)) = self.queries() {
            recorder.timestamp(set, first);
        }
    }

    fn end(&mut self, recorder: &mut impl Commands) {
        if let (Some(device), Some(lease)) = (&self.device, self.lease)
            && usable().is_ok()
            // The program may have put another encoder in the place of the first.
            && recorder.belongs_to(&device.device) != Some(false)
        {
            device.write(recorder, lease, Edge::End);
        }
        if self.grouped.is_some_and(|key| key == recorder.key()) {
            recorder.pop_group();
        }
    }
}

/// Which of a slot's two queries.
#[derive(Clone, Copy)]
pub(super) enum Edge {
    Start,
    End,
}

impl Device {
    pub(super) fn check(&self, need: Need) -> Result<(), Refusal> {
        let mut needs = [ANYWHERE, need].into_iter();
        let unmet = needs.find(|(feature, _)| !self.features.contains(*feature));
        unmet.map_or(Ok(()), |(_, refusal)| Err(refusal))
    }

    pub(super) fn write(self: &Arc<Self>, recorder: &mut impl Commands, lease: Lease, edge: Edge) {
        let Some(is_new) = self.slots().record(lease, recorder.key()) else {
            return;
        };
        if is_new {
            self.watch(recorder);
        }
        if let Some((set, first)) = self.queries(lease) {
            recorder.timestamp(set, first + edge as u32);
        }
    }

    fn watch(self: &Arc<Self>, recorder: &impl Commands) {
        let watch = Watch {
            device: self.clone(),
            key: recorder.key(),
            has_run: false,
            _identity: recorder.encoder().and_then(hold_identity),
        };
        recorder.when_done(move || watch.has_run());
    }
}

/// Lives in a recorder's callback, which wgpu either calls or drops.
struct Watch {
    device: Arc<Device>,
    key: RecorderKey,
    has_run: bool,
    _identity: Option<Held>,
}

impl Watch {
    fn has_run(mut self) {
        self.has_run = true;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if usable().is_ok() {
            self.device.slots().settle(self.key, self.has_run);
            self.device.review();
        }
    }
}
