//! wgpu, whose spans are pairs of timestamps in the program's own encoders. The traits here stand
//! for its types in either release.

#[cfg(not(web))]
mod native;
#[cfg(web)]
mod web;

use std::sync::Arc;

use super::{Handle, Stream};

/// `wgpu::Adapter`, of any release whose feature is on.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an adapter of a wgpu release that gpu-timed was built for",
    note = "turn on gpu-timed's feature `wgpu-30` or `wgpu-31`, to match your wgpu"
)]
pub trait AnyAdapter {
    /// `wgpu::Features`.
    type Features;

    #[doc(hidden)]
    fn timestamp_features(&self) -> Self::Features;
}

/// `wgpu::Device`, of any release whose feature is on.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a device of a wgpu release that gpu-timed was built for",
    note = "turn on gpu-timed's feature `wgpu-30` or `wgpu-31`, to match your wgpu"
)]
pub trait AnyDevice {
    /// `wgpu::Queue`.
    type Queue;

    #[doc(hidden)]
    fn attach(&self, queue: &Self::Queue) -> Stream;
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<T: AnyAdapter> AnyAdapter for $pointer {
            type Features = T::Features;

            fn timestamp_features(&self) -> T::Features {
                T::timestamp_features(self)
            }
        }

        impl<T: AnyDevice> AnyDevice for $pointer {
            type Queue = T::Queue;

            fn attach(&self, queue: &T::Queue) -> Stream {
                T::attach(self, queue)
            }
        }
    )*};
}

through_pointer!(&T, Arc<T>, std::rc::Rc<T>);

/// A command encoder, a compute pass or a render pass.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an encoder or pass of a wgpu release that gpu-timed was built for",
    note = "turn on gpu-timed's feature `wgpu-30` or `wgpu-31`, to match your wgpu"
)]
pub trait Recorder {
    /// What one call keeps from `choose` to `end`.
    #[doc(hidden)]
    type CallState: Default;

    /// The stream for a call on this recorder.
    #[doc(hidden)]
    fn choose(&self, state: &mut Self::CallState, hint: Hint<'_>) -> Stream;

    #[doc(hidden)]
    fn begin(&mut self, state: &mut Self::CallState, call: Begun<'_>);

    #[doc(hidden)]
    fn end(&mut self, state: &mut Self::CallState);
}

/// `wgpu::CommandEncoder`, which can give a pass a pair of timestamps.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a command encoder of a wgpu release that gpu-timed was built for",
    note = "turn on gpu-timed's feature `wgpu-30` or `wgpu-31`, to match your wgpu"
)]
pub trait AnyEncoder: Recorder {
    /// `wgpu::ComputePassTimestampWrites`.
    type ComputeWrites<'a>;
    /// `wgpu::RenderPassTimestampWrites`.
    type RenderWrites<'a>;

    #[doc(hidden)]
    fn choose_for_pass(&self, state: &mut Self::CallState) -> Stream;

    #[doc(hidden)]
    fn reserve_for_pass(&mut self, state: &mut Self::CallState, call: Begun<'_>);

    #[doc(hidden)]
    fn compute_writes(state: &Self::CallState) -> Option<Self::ComputeWrites<'_>>;

    #[doc(hidden)]
    fn render_writes(state: &Self::CallState) -> Option<Self::RenderWrites<'_>>;
}

/// What a call knows of its device, for a recorder that does not say.
#[derive(Default)]
pub struct Hint<'a> {
    /// A stream that the program gave the call.
    pub(crate) named: Option<&'a Stream>,
    /// The device of the nearest caller on wgpu.
    pub(crate) callers: Option<u32>,
}

/// A call that has just begun.
pub struct Begun<'a> {
    /// The start mark of its span, or `None` if the call is not timed.
    pub(crate) span: Option<Handle>,
    /// The name of its debug group, if it is to have one.
    pub(crate) group: Option<&'a str>,
}
