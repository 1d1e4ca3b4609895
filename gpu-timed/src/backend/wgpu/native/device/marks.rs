//! Writes a call's two timestamps into an encoder or a pass.

use std::hash::{BuildHasher, Hash};
use std::iter;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::{Device, Held, attached, belongs_to, buffer, hold_identity, wgpu};
use crate::backend::wgpu::native::Refusal;
use crate::backend::wgpu::native::policy::{Method, Spot};
use crate::backend::wgpu::native::slots::{Lease, RecorderKey};
use crate::backend::wgpu::{AnyEncoder, Begun, Hint, Recorder};
use crate::backend::{AsStream, Stream, usable};

/// What encoders and passes have in common. wgpu has no trait for it.
pub(super) trait Commands: Hash {
    const PLACE: Spot;

    fn timestamp(&mut self, set: &wgpu::QuerySet, query: u32);
    fn push_group(&mut self, name: &str);
    fn pop_group(&mut self);
    fn when_done(&self, callback: impl FnOnce() + Send + 'static);

    /// Says that `buffer` is about to be written. A render pass has no barriers.
    fn prepare_to_write(&mut self, _buffer: &wgpu::Buffer) {}

    fn encoder(&self) -> Option<&wgpu::CommandEncoder> {
        None
    }

    fn encoder_mut(&mut self) -> Option<&mut wgpu::CommandEncoder> {
        None
    }

    fn key(&self) -> RecorderKey {
        (Self::PLACE as u8, FxBuildHasher.hash_one(self))
    }

    /// `None` if wgpu does not say.
    fn belongs_to(&self, device: &wgpu::Device) -> Option<bool> {
        belongs_to(self.encoder()?, device)
    }
}

macro_rules! recorder {
    ($recorder:ty, $place:ident $(, $($more:tt)*)?) => {
        impl Commands for $recorder {
            const PLACE: Spot = Spot::$place;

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

            #[inline]
            fn choose(&self, state: &mut CallState, hint: Hint<'_>) -> Stream {
                state.choose(self, hint, Spot::$place)
            }

            #[inline]
            fn begin(&mut self, state: &mut CallState, call: Begun<'_>) {
                state.begin(self, call);
            }

            #[inline]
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
    wgpu::CommandEncoder, Encoder,

    fn encoder(&self) -> Option<&Self> {
        Some(self)
    }

    fn encoder_mut(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    fn prepare_to_write(&mut self, buffer: &wgpu::Buffer) {
        self.transition_resources(for_writing(buffer), iter::empty());
    }
}
recorder! {
    wgpu::ComputePass<'_>, ComputePass,

    fn prepare_to_write(&mut self, buffer: &wgpu::Buffer) {
        self.transition_resources(for_writing(buffer), iter::empty());
    }
}
recorder!(wgpu::RenderPass<'_>, RenderPass);

fn for_writing(buffer: &wgpu::Buffer) -> iter::Once<wgpu::BufferTransition<&wgpu::Buffer>> {
    let state = wgpu::BufferUses::COPY_DST;
    iter::once(wgpu::BufferTransition { buffer, state })
}

impl AnyEncoder for wgpu::CommandEncoder {
    type ComputeWrites<'a> = wgpu::ComputePassTimestampWrites<'a>;
    type RenderWrites<'a> = wgpu::RenderPassTimestampWrites<'a>;

    fn choose_for_pass(&self, state: &mut CallState) -> Stream {
        state.choose(self, Hint::default(), Spot::PassEnds)
    }

    fn reserve_for_pass(&mut self, state: &mut CallState, call: Begun<'_>) {
        state.reserve(self, &call);
        if let Some(((device, _), companion)) = state.device.as_ref().zip(state.companion) {
            device.fence_pass(self, companion);
        }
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
    device: Option<(Arc<Device>, Method)>,
    lease: Option<Lease>,
    companion: Option<usize>,
    /// The recorder that has the call's first timestamp.
    began_in: Option<RecorderKey>,
    /// The recorder in which the call has opened a debug group.
    grouped: Option<RecorderKey>,
}

impl CallState {
    #[inline]
    fn choose(&mut self, recorder: &impl Commands, hint: Hint<'_>, place: Spot) -> Stream {
        let is_pass = recorder.encoder().is_none();
        let named = match hint.named.map(|stream| (stream, stream.key())) {
            Some((_, Ok(key))) => key.device.ordinal(),
            Some((refused, Err(_))) => return refused.clone(),
            None => hint.callers.filter(|_| is_pass),
        };
        let device = attached::find(recorder, named);
        match device.and_then(|device| device.method(place).map(|method| (device, method))) {
            Ok(chosen) => self.device.insert(chosen).0.stream(),
            Err(refusal) => refusal.stream(),
        }
    }

    /// Also a call that is not timed may carry a readback. Otherwise none would come to free the
    /// slots once they are all taken.
    #[inline(always)]
    fn reserve(&mut self, recorder: &mut impl Commands, call: &Begun<'_>) {
        let Some((device, method)) = &self.device else {
            return;
        };
        device.read_if_due(recorder);
        let Some(span) = call.span else { return };
        let (mut slots, key) = (device.slots(), recorder.key());
        self.lease = slots.find(span);
        let Some(lease) = self.lease else { return };
        (self.companion, self.began_in) = (slots.companion(lease, *method), Some(key));
        let is_new = slots.record(lease, key);
        drop(slots);
        if is_new == Some(true) {
            device.watch(recorder);
        }
    }

    fn queries(&self) -> Option<(&wgpu::QuerySet, u32)> {
        self.device.as_ref()?.0.queries(self.lease?.index)
    }

    #[inline]
    fn begin(&mut self, recorder: &mut impl Commands, call: Begun<'_>) {
        self.reserve(recorder, &call);
        if let Some(name) = call.group {
            recorder.push_group(name);
            self.grouped = Some(recorder.key());
        }
        if let (Some((device, _)), Some(lease)) = (&self.device, self.lease) {
            device.stamp(recorder, lease.index, self.companion, Edge::Start);
        }
    }

    #[inline]
    fn end(&mut self, recorder: &mut impl Commands) {
        if self.lease.is_none() && self.grouped.is_none() {
            return;
        }
        let key = Some(recorder.key());
        if let (Some((device, _)), Some(lease)) = (&self.device, self.lease)
            && usable().is_ok()
        {
            // The program may have put another encoder in the place of the first.
            match key == self.began_in {
                true => device.stamp(recorder, lease.index, self.companion, Edge::End),
                false => device.slots().split(lease),
            }
        }
        if self.grouped == key {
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
    #[inline]
    pub(super) fn method(&self, place: Spot) -> Result<Method, Refusal> {
        use wgpu::Features;
        let has = |feature| self.features.contains(feature);
        match place {
            _ if !has(Features::TIMESTAMP_QUERY) => Err(Refusal::NO_TIMESTAMPS),
            Spot::Encoder if !has(Features::TIMESTAMP_QUERY_INSIDE_ENCODERS) => {
                Err(Refusal::NOT_INSIDE_ENCODERS)
            }
            Spot::ComputePass | Spot::RenderPass
                if !has(Features::TIMESTAMP_QUERY_INSIDE_PASSES) =>
            {
                Err(Refusal::NOT_INSIDE_PASSES)
            }
            _ => self.policy.method(place),
        }
    }

    #[inline(always)]
    fn stamp(&self, recorder: &mut impl Commands, slot: usize, then: Option<usize>, edge: Edge) {
        if let Some((set, first)) = self.queries(slot) {
            recorder.timestamp(set, first + edge as u32);
        }
        if let Some(companion) = then {
            self.stamp_again(recorder, companion, edge);
        }
    }

    #[inline(never)]
    fn stamp_again(&self, recorder: &mut impl Commands, companion: usize, edge: Edge) {
        if let Some((set, first)) = self.queries(companion) {
            // lavapipe skips a barrier at either end of a command buffer, so it goes between the two.
            if matches!(edge, Edge::Start) && self.policy.overtakes_timestamps() {
                self.barrier(recorder);
            }
            recorder.timestamp(set, first + edge as u32);
        }
    }

    /// wgpu puts a barrier between two writes of one buffer.
    fn barrier(&self, recorder: &mut impl Commands) {
        let create = || self.create(|it| buffer(it, 4, wgpu::BufferUsages::COPY_DST));
        if let Some(buffer) = self.barrier_buffer.get_or_init(create) {
            (0..2).for_each(|_| recorder.prepare_to_write(buffer));
        }
    }

    /// Writes a timestamp at the bottom of the pipe, which is also where a pass's end is stamped.
    fn fence_pass(&self, encoder: &mut wgpu::CommandEncoder, slot: usize) {
        let Some((query_set, first)) = self.queries(slot) else {
            return;
        };
        if self.method(Spot::Encoder).is_ok() {
            return encoder.write_timestamp(query_set, first);
        }
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: Some("gpu-timed"),
            timestamp_writes: Some(wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: None,
                end_of_pass_write_index: Some(first),
            }),
        });
    }

    /// Writes one end of a span on the queue into an encoder of our own.
    pub(super) fn write(
        self: &Arc<Self>,
        encoder: &mut wgpu::CommandEncoder,
        lease: Lease,
        edge: Edge,
    ) {
        let is_open = self.slots().record(lease, encoder.key()).is_some();
        if is_open {
            self.watch(encoder);
            // The end of a submit is a flush on any lavapipe.
            self.stamp(encoder, lease.index, None, edge);
        }
    }

    #[inline(never)]
    fn watch(self: &Arc<Self>, recorder: &impl Commands) {
        let watch = Watch {
            device: self.clone(),
            key: recorder.key(),
            has_run: false,
            _identity: recorder.encoder().and_then(hold_identity),
        };
        self.see_recording();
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
        let device = self.device.clone();
        drop(self);
        if usable().is_ok() {
            device.see_work_done();
        }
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
