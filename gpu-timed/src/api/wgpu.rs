//! Device time of wgpu's encoders and passes, with the feature `wgpu-30` or `wgpu-31`.
//!
//! Request [`features`] with the device and [`attach`] it. After that, `#[gpu_timed]` times any
//! function that takes a `&mut CommandEncoder`, `&mut ComputePass` or `&mut RenderPass`. There is
//! no call to resolve queries or to end a frame.
//!
//! ```no_run
//! # #[cfg(feature = "wgpu-31")] use wgpu_31 as wgpu;
//! # #[cfg(not(feature = "wgpu-31"))] use wgpu_30 as wgpu;
//! #[gpu_timed::gpu_timed]
//! fn blur(encoder: &mut wgpu::CommandEncoder) { /* record passes */ }
//!
//! # async fn run(adapter: wgpu::Adapter) -> Result<(), wgpu::RequestDeviceError> {
//! let descriptor = wgpu::DeviceDescriptor {
//!     required_features: gpu_timed::wgpu::features(&adapter),
//!     ..Default::default()
//! };
//! let (device, queue) = adapter.request_device(&descriptor).await?;
//! gpu_timed::wgpu::attach(&device, &queue);
//!
//! let mut encoder = device.create_command_encoder(&Default::default());
//! blur(&mut encoder);
//! queue.submit([encoder.finish()]);
//! # Ok(()) }
//! # fn main() {}
//! ```
//!
//! The functions here are generic only so that they serve both releases of wgpu. The traits stand for
//! wgpu's own types. Name them in your bounds, and do not implement them.
//!
//! # Calls that get no time
//!
//! | The call | Counts as |
//! |---|---|
//! | Its encoder may still be submitted | `pending` |
//! | Its encoder was dropped, or at exit had still not been submitted | `unsubmitted` |
//! | Over 8,192 calls were recorded for one submit, or over 24,576 were in flight. On Metal, over 4,096 were unread | `backlog`, for which the total is estimated |
//! | It panicked, its encoder was invalid, the device was lost, or a timestamp was 0 or `u64::MAX` | `error` |
//! | The device is not attached, or lacks a feature | `unsupported` |
//! | It is inside a render pass, on a GPU that renders in tiles or a device with `MULTIVIEW` | `unsupported`; use [`timestamp_writes`] |
//! | It submitted its encoder and went on in a new one | `unsupported`; use a [`Scope`] for each |
//! | The function cannot get the encoder back at its end | `unsupported`; use a [`Scope`] inside it |
//!
//! The last holds for a function that is async, takes the encoder by value or in an `Option`, or may
//! return or store a borrow of it. Such a function still compiles, as does one that takes another
//! crate's `CommandEncoder`.
//!
//! A wgpu row has no `host_bound` and no floor, and [`Event`](crate::Event), [`Timer`](crate::Timer)
//! and [`Op`](crate::Op) do not take a wgpu stream.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::backend::Stream;
pub use crate::backend::wgpu::{AnyAdapter, AnyDevice, AnyEncoder, Recorder};
use crate::backend::wgpu::{Begun, Hint};
use crate::report::Backend;
use crate::runtime;
use crate::scope::{self, Call, Guard};

/// The timestamp features that `adapter` has. Add them to the device's `required_features`.
pub fn features<A: AnyAdapter>(adapter: &A) -> A::Features {
    adapter.timestamp_features()
}

/// Lets calls on the encoders and passes of `device` be timed. It keeps the device alive, so that
/// the exit report can read the last calls. Attaching a device again changes nothing.
///
/// # The queue's stream
///
/// The result is the queue's stream. Name it to time a function that has no encoder. Each such call
/// makes two submits, which start your pending `write_buffer`s and run your pending callbacks, as
/// any submit does. A timed call inside such a callback is ignored. Timed callees that have no
/// encoder inherit the stream and make two submits each, unless they have the option `host`.
///
/// # Several devices
///
/// Attach every device on which timed functions record, up to 16. A pass does not say which device
/// it belongs to, and in wgpu 30 neither does an encoder. It takes the device of its timed caller.
/// If it has none, give it the queue's stream, with `stream =` or in an earlier argument. The stream
/// then only names the device, and nothing is submitted. The passes of a device that was never
/// attached are taken for those of the attached one, which is a validation error.
///
/// # Dropping the device
///
/// Dropping your queue no longer waits for its work. On Linux the process waits for it at exit
/// instead, for up to two seconds even with timing off. A later `attach` lets go of a device that is
/// lost or destroyed, and in wgpu 31 also of one whose queue you have dropped.
pub fn attach<D: AnyDevice>(device: &D, queue: &D::Queue) -> Stream {
    if cfg!(gpu_timed_off) {
        return Stream::host();
    }
    scope::muted(|| device.attach(queue))
}

/// A timed call on an encoder or pass, which ends when this drops.
/// [`scope!`](crate::scope!) returns one for the option `encoder`. It dereferences to the encoder
/// or pass, and follows the rules of a [`Guard`].
///
/// Give it a name of its own, so that it does not hide an encoder that you must still `finish`. For a
/// function with a generic bound on the pass, write `&mut *scope`.
///
/// ```no_run
/// # #[cfg(feature = "wgpu-31")] use wgpu_31 as wgpu;
/// # #[cfg(not(feature = "wgpu-31"))] use wgpu_30 as wgpu;
/// struct Renderer {
///     encoder: wgpu::CommandEncoder,
/// }
///
/// impl Renderer {
///     fn clear(&mut self, buffer: &wgpu::Buffer) {
///         let mut timed = gpu_timed::scope!("clear", encoder = &mut self.encoder);
///         timed.clear_buffer(buffer, 0, None);
///     }
/// }
/// ```
#[must_use = "the call ends when the scope drops; bind it, and record through it"]
pub struct Scope<'a, R: Recorder> {
    recorder: &'a mut R,
    state: R::CallState,
    /// Dropped after the last timestamp has been written.
    _guard: Guard,
}

impl<R: Recorder> Deref for Scope<'_, R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.recorder
    }
}

impl<R: Recorder> DerefMut for Scope<'_, R> {
    fn deref_mut(&mut self) -> &mut R {
        self.recorder
    }
}

impl<R: Recorder> Drop for Scope<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if !cfg!(gpu_timed_off) {
            self.recorder.end(&mut self.state);
        }
    }
}

impl<R: Recorder> fmt::Debug for Scope<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// What is found out for a [`Scope`] while its options are evaluated. That happens only if timing
/// is on.
pub(crate) struct Plan<R: Recorder> {
    state: R::CallState,
    group: Option<String>,
    is_on: bool,
}

impl<R: Recorder> Plan<R> {
    #[inline]
    pub fn new() -> Self {
        Self {
            state: R::CallState::default(),
            group: None,
            is_on: false,
        }
    }

    /// Puts the call on the recorder's stream, unless the program has named another clock.
    #[inline]
    pub fn choose(&mut self, call: &mut Call<'_>, recorder: &R) {
        if !call.is_counted() {
            return;
        }
        let named = call.named_stream();
        if named.is_none_or(|named| named.backend() == Backend::Wgpu) {
            let callers = call.callers_device(Backend::Wgpu);
            call.move_to(recorder.choose(&mut self.state, Hint { named, callers }));
        }
        self.is_on = true;
    }

    #[inline]
    pub fn name(&mut self, call: &mut Call<'_>) {
        self.group = call.debug_group();
    }

    #[inline]
    pub fn begin(mut self, guard: Guard, recorder: &mut R) -> Scope<'_, R> {
        if self.is_on {
            let (span, group) = (guard.span(), self.group.as_deref());
            recorder.begin(&mut self.state, Begun { span, group });
        }
        Scope {
            recorder,
            state: self.state,
            _guard: guard,
        }
    }
}

/// Times one whole pass of `encoder` as a call named `name`. It needs only `TIMESTAMP_QUERY`, so it
/// also serves where there are no timestamps inside encoders, as on Apple's GPUs.
///
/// ```no_run
/// # #[cfg(feature = "wgpu-31")] use wgpu_31 as wgpu;
/// # #[cfg(not(feature = "wgpu-31"))] use wgpu_30 as wgpu;
/// # let mut encoder: wgpu::CommandEncoder = unimplemented!();
/// let timed = gpu_timed::wgpu::timestamp_writes("blur", &mut encoder);
/// let pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
///     label: None,
///     timestamp_writes: timed.compute(),
/// });
/// ```
pub fn timestamp_writes<E: AnyEncoder>(name: &str, encoder: &mut E) -> TimestampWrites<E> {
    let mut state = E::CallState::default();
    let guard = runtime::enter_named(name, false, |call| {
        if call.is_counted() {
            call.move_to(encoder.choose_for_pass(&mut state));
        }
    });
    let (span, group) = (guard.span(), None);
    encoder.reserve_for_pass(&mut state, Begun { span, group });
    TimestampWrites(state)
}

/// What [`timestamp_writes`] returns. Give it to one pass of the same encoder.
#[must_use = "put `.compute()` or `.render()` in the descriptor of a pass"]
pub struct TimestampWrites<E: AnyEncoder>(E::CallState);

impl<E: AnyEncoder> TimestampWrites<E> {
    /// The value for a `ComputePassDescriptor`. It is `None` if the pass is not timed.
    pub fn compute(&self) -> Option<E::ComputeWrites<'_>> {
        E::compute_writes(&self.0)
    }

    /// The value for a `RenderPassDescriptor`. It is `None` if the pass is not timed.
    pub fn render(&self) -> Option<E::RenderWrites<'_>> {
        E::render_writes(&self.0)
    }
}

impl<E: AnyEncoder> fmt::Debug for TimestampWrites<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimestampWrites").finish_non_exhaustive()
    }
}
