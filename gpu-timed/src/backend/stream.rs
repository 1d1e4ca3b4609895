//! The handle for a stream of any backend, and the trait by which values name theirs.

use std::ffi::c_void;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use super::events::{Context, Pairs};
#[cfg(feature = "opencl")]
use super::opencl;
use super::polled::Polled;
use super::{Abilities, DeviceId, Fault, Handle, Measurement, Spans, StreamKey, Target, gpu};
use crate::report::Backend;

/// A stream of any backend, or the host's clock. Cheap to clone, and it keeps what it was made
/// from alive.
///
/// ```
/// use gpu_timed::{Stream, report::Backend};
///
/// assert_eq!(Stream::host().backend(), Backend::Host);
/// ```
#[derive(Clone)]
pub struct Stream(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    Host {
        is_of_data: bool,
    },
    /// Held in place, since a function's argument becomes one anew in each call.
    Gpu(gpu::Stream),
    Shared(Arc<dyn Target>),
    /// A device by its ordinal. It keeps nothing alive, so a call can make one at no cost.
    #[allow(dead_code, reason = "only some features have such a backend")]
    Numbered(&'static Numbering, u32),
    Measured(Arc<dyn Measurement>),
    Unusable(Backend, Fault),
}

/// What the devices of a backend that numbers its own have in common.
pub(super) struct Numbering {
    pub backend: Backend,
    pub abilities: Abilities,
    /// As [`Target::open`], for the device with this ordinal.
    pub open: fn(u32) -> Result<Box<dyn Spans>, Fault>,
}

impl Stream {
    /// The host's clock.
    pub const fn host() -> Self {
        Self(Kind::Host { is_of_data: false })
    }

    /// A raw `CUstream` or `cudaStream_t`. The default streams (0, 1 and 2) are those of the
    /// context that is current when the stream is used.
    ///
    /// # Safety
    ///
    /// The handle must stay valid while this value, a clone of it or a call timed on it exists. A
    /// [`Parent`](crate::Parent) and an async callee keep a clone, so for a stream that is only
    /// borrowed, use [`borrow_cuda`](Self::borrow_cuda).
    ///
    /// Unless its context is a primary one, drop every `Event`, `Timer`, `Op`, `GraphTimers` and timed
    /// graph of it, and then call [`flush`](crate::flush), before destroying the context. From CUDA 12.5
    /// on, a stream that was made in a green context counts as one of the primary context. A green
    /// context's default stream does not.
    ///
    /// ```
    /// // SAFETY: null is the default stream, which is never destroyed.
    /// let stream = unsafe { gpu_timed::Stream::from_cuda(std::ptr::null_mut()) };
    /// let _current = gpu_timed::use_stream(&stream);
    /// ```
    pub unsafe fn from_cuda(stream: *mut c_void) -> Self {
        Self(Kind::Gpu(gpu::Stream::Cuda(Handle(stream))))
    }

    /// A raw CUDA stream that is valid only for the timed call that it is given to, such as that of
    /// an argument. Callees inherit it. One that could outlive the call, through a
    /// [`Parent`](crate::Parent) or as a future, gets no time on it.
    ///
    /// # Safety
    ///
    /// Give the result only to the `stream` or `streams` option of one call, and keep the handle valid
    /// until that call ends. What [`from_cuda`](Self::from_cuda) says of contexts holds here too.
    ///
    /// ```
    /// # let handle = std::ptr::null_mut();
    /// // SAFETY: the stream outlives the guard.
    /// let _call = gpu_timed::scope!("step", stream = unsafe { gpu_timed::Stream::borrow_cuda(handle) });
    /// ```
    pub unsafe fn borrow_cuda(stream: *mut c_void) -> Self {
        Self::of_cuda(gpu::Stream::borrowed(Handle(stream)))
    }

    /// The default stream of a CUDA device, whichever device is current. Libraries that are built on
    /// the CUDA runtime, such as libtorch, work there unless they are given another stream.
    ///
    /// ```
    /// let _current = gpu_timed::use_stream(&gpu_timed::Stream::cuda_default(1));
    /// ```
    pub fn cuda_default(device: usize) -> Self {
        Self::of_cuda(gpu::Stream::default_of(device))
    }

    fn of_cuda(stream: Result<gpu::Stream, Fault>) -> Self {
        Self(stream.map_or_else(|fault| Kind::Unusable(Backend::Cuda, fault), Kind::Gpu))
    }

    /// A raw `hipStream_t` of the HIP runtime that the program has loaded. The default streams
    /// are those of the device that is current when the stream is used.
    ///
    /// - You may capture or destroy a stream whose results are still unread.
    /// - The events of timed calls are made with `hipEventDisableSystemFence` where the runtime takes
    ///   it, so they do not flush the device's caches. Those of `Event`, `Timer` and `Op` keep the
    ///   fence, because a program may read memory once one has happened.
    /// - A time up to 10 µs below zero, which ROCm gives to very short calls, counts as zero.
    /// - Before ROCm 7, while the thread has an error unread, timed calls count as `error`, and `Event`
    ///   and `Timer` fail. A report on that thread leaves the calls in flight `pending`, except at exit.
    /// - For a timeline the crate keeps one stream and one small allocation on each device, and makes
    ///   both anew after `hipDeviceReset`.
    ///
    /// # Safety
    ///
    /// The handle must stay valid while this value, a clone of it or a call timed on it exists. A
    /// [`Parent`](crate::Parent) and an async callee keep a clone. Before `hipDeviceReset`, drop every
    /// `Event`, `Timer` and `Op`.
    ///
    /// ```
    /// // SAFETY: null is the default stream, which is never destroyed.
    /// let stream = unsafe { gpu_timed::Stream::from_hip(std::ptr::null_mut()) };
    /// let _current = gpu_timed::use_stream(&stream);
    /// ```
    pub unsafe fn from_hip(stream: *mut c_void) -> Self {
        Self(Kind::Gpu(gpu::Stream::Hip(Handle(stream))))
    }

    /// A raw `cl_command_queue`, which this value retains.
    ///
    /// On PoCL, Oclgrind and Intel's runtime for CPUs, a call is timed between two markers. AMD's GPU
    /// driver gives a marker the time of a command in the same batch, and Intel's stamps it before the
    /// kernel ahead of it has ended. So on every other runtime a call is timed between two fills of a
    /// four-byte buffer. They are no part of its time, but they are part of its caller's. A flush keeps
    /// the second from staying on the host, where it would add whatever the program does next.
    ///
    /// On a queue that cannot be timed, an `Event` or an `Op` still orders work, from OpenCL 1.2 on.
    ///
    /// # Safety
    ///
    /// The handle must be a valid queue now.
    ///
    /// ```no_run
    /// # let queue: opencl3::command_queue::CommandQueue = unimplemented!();
    /// // SAFETY: `queue` is alive.
    /// let stream = unsafe { gpu_timed::Stream::from_opencl(queue.get()) };
    /// ```
    #[cfg(feature = "opencl")]
    pub unsafe fn from_opencl(queue: *mut c_void) -> Self {
        // SAFETY: the caller promises that the queue is valid.
        unsafe { opencl::stream(Handle(queue)) }
    }

    /// The kind of clock behind this stream.
    pub fn backend(&self) -> Backend {
        match &self.0 {
            Kind::Host { .. } => Backend::Host,
            Kind::Gpu(stream) => stream.backend(),
            Kind::Shared(target) => target.backend(),
            Kind::Numbered(numbering, _) => numbering.backend,
            Kind::Measured(measurement) => measurement.key().device.backend(),
            Kind::Unusable(backend, _) => *backend,
        }
    }

    /// The host's clock as a tensor in the host's memory names it. A function that also takes
    /// something on a device does its work there, so any other argument's stream wins over this one.
    #[cfg(feature = "candle-0_11")]
    pub(crate) fn of_host_data() -> Self {
        Self(Kind::Host { is_of_data: true })
    }

    #[inline]
    pub(crate) fn is_of_host_data(&self) -> bool {
        matches!(self.0, Kind::Host { is_of_data: true })
    }

    pub(crate) fn new(target: Arc<dyn Target>) -> Self {
        Self(Kind::Shared(target))
    }

    /// A stream for one call, whose time is that of `measurement`.
    pub(crate) fn measured(measurement: Arc<dyn Measurement>) -> Self {
        Self(Kind::Measured(measurement))
    }

    /// A stream whose calls are counted with `fault` as the reason that they have no time.
    pub(crate) fn unusable(backend: Backend, fault: Fault) -> Self {
        Self(Kind::Unusable(backend, fault))
    }

    /// Wraps a cudarc stream that cannot be kept alive.
    ///
    /// # Safety
    ///
    /// The result has no lifetime. It and its clones may be used only while `stream` lives, and
    /// [`Stream::is_lent`] tells whoever would keep one for longer.
    #[cfg(cudarc)]
    #[inline]
    pub(crate) unsafe fn lend(stream: &cudarc::driver::CudaStream) -> Self {
        Self(Kind::Gpu(gpu::Stream::lent(stream)))
    }

    /// The stream that work most likely runs on if this thread names none.
    #[inline]
    pub(crate) fn assumed() -> Option<Self> {
        gpu::Stream::assumed().map(|stream| Self(Kind::Gpu(stream)))
    }

    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        matches!(self.0, Kind::Host { .. })
    }

    /// Which stream this is on this thread, now.
    #[inline(always)]
    pub(crate) fn key(&self) -> Result<StreamKey, Fault> {
        match &self.0 {
            Kind::Host { .. } => Ok(StreamKey::HOST),
            Kind::Gpu(stream) => stream.key(),
            Kind::Shared(target) => target.key(),
            Kind::Numbered(numbering, ordinal) => Ok(StreamKey {
                device: DeviceId::new(numbering.backend, Some(*ordinal)),
                ..StreamKey::HOST
            }),
            Kind::Measured(measurement) => Ok(measurement.key()),
            Kind::Unusable(_, fault) => Err(*fault),
        }
    }

    /// The key, if it will stay the same on this thread and the driver need not be asked for it.
    #[inline]
    pub(crate) fn lasting_key(&self) -> Option<StreamKey> {
        match &self.0 {
            Kind::Gpu(stream) if stream.is_raw() => None,
            _ => self.key().ok(),
        }
    }

    /// The same as [`Abilities::is_measured_elsewhere`], but cheap enough for any call.
    #[inline]
    pub(crate) fn is_measured_elsewhere(&self) -> bool {
        matches!(self.0, Kind::Measured(_))
    }

    #[inline]
    pub(crate) fn abilities(&self) -> Abilities {
        match &self.0 {
            Kind::Shared(target) => target.abilities(),
            Kind::Numbered(numbering, _) => numbering.abilities,
            Kind::Measured(_) => Abilities::MEASURED,
            Kind::Host { .. } | Kind::Gpu(_) | Kind::Unusable(..) => Abilities::EVENTS,
        }
    }

    /// Makes what marks the spans of the stream that `key` names.
    pub(crate) fn open(&self, key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        match &self.0 {
            Kind::Shared(target) => target.clone().open(key),
            Kind::Numbered(numbering, ordinal) => (numbering.open)(*ordinal),
            Kind::Measured(measurement) => Ok(Box::new(Polled(measurement.describe()))),
            Kind::Gpu(stream) => {
                let gpu = stream.context(key)?;
                Ok(Box::new(Pairs::of(gpu.clone(), gpu, key.stream)))
            }
            _ => Ok(Box::new(Pairs::new(self.context(key)?, key.stream))),
        }
    }

    /// Takes hold of the context that `key` names, for events.
    pub(crate) fn context(&self, key: StreamKey) -> Result<Arc<dyn Context>, Fault> {
        match &self.0 {
            Kind::Gpu(stream) => Ok(stream.context(key)?),
            Kind::Shared(target) => target.clone().context(),
            Kind::Unusable(_, fault) => Err(*fault),
            Kind::Host { .. } | Kind::Numbered(..) | Kind::Measured(_) => {
                Err(Fault::Unsupported("this stream has no events"))
            }
        }
    }

    /// Whether only the caller's borrow keeps the stream alive.
    pub(crate) fn is_lent(&self) -> bool {
        matches!(&self.0, Kind::Gpu(stream) if stream.is_lent())
    }

    /// The stream of `value`, or the host's clock if it has none.
    pub(crate) fn of(value: &(impl AsStream + ?Sized)) -> Self {
        value.as_stream().unwrap_or(Self::host())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.backend()).finish()
    }
}

/// A value that can name the stream its work runs on. `#[gpu_timed]` asks each argument.
///
/// ```
/// use gpu_timed::{AsStream, Stream, gpu_timed};
///
/// struct Model {
///     stream: Stream,
/// }
///
/// impl AsStream for Model {
///     fn as_stream(&self) -> Option<Stream> {
///         self.stream.as_stream()
///     }
/// }
///
/// #[gpu_timed]
/// impl Model {
///     fn forward(&self) {} // timed on `self.stream`
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a stream",
    label = "not a stream",
    note = "use cudarc's `Arc<CudaStream>`, opencl3's `CommandQueue`, a `gpu_timed::Stream`, a mock \
            stream, your own type with `gpu_timed::AsStream`, or a reference, `Arc`, `Rc`, `Box`, \
            `Pin` or `Option` of one",
    note = "a crate's types need gpu-timed's feature for it: `opencl` (opencl3 0.12), `ocl` (0.19), \
            `candle-0_11` or `cudarc` (0.19)"
)]
pub trait AsStream {
    /// The stream, or `None` if this value has none at the moment.
    fn as_stream(&self) -> Option<Stream>;
}

impl AsStream for Stream {
    #[inline]
    fn as_stream(&self) -> Option<Stream> {
        Some(self.clone())
    }
}

#[cfg(cudarc)]
impl AsStream for Arc<cudarc::driver::CudaStream> {
    #[inline]
    fn as_stream(&self) -> Option<Stream> {
        Some(Stream(Kind::Gpu(gpu::Stream::shared(self))))
    }
}

impl<T: AsStream> AsStream for Option<T> {
    fn as_stream(&self) -> Option<Stream> {
        self.as_ref()?.as_stream()
    }
}

impl<P: Deref> AsStream for Pin<P>
where
    P::Target: AsStream,
{
    fn as_stream(&self) -> Option<Stream> {
        (**self).as_stream()
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<T: AsStream + ?Sized> AsStream for $pointer {
            fn as_stream(&self) -> Option<Stream> {
                (**self).as_stream()
            }
        }
    )*};
}

through_pointer!(&T, &mut T, Arc<T>, Rc<T>, Box<T>);
