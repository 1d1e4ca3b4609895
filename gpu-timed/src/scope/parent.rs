//! A running call as a value, so that work on other threads can be its callees.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::close::close;
use super::ending::Ending;
use super::frame::{Detached, Frame, Reach, enclosing};
use super::nesting;
use super::thread::{self, Local};
use crate::backend::{Fault, Stream};
use crate::base::clock::Tick;
use crate::base::state::State;

/// The running call and its stream, as a value that can go to another thread or task.
///
/// Timed calls that are made while it is [entered](Self::enter) are that call's callees, and inherit
/// its stream. Where they run side by side, the caller's self time leaves out the time that they
/// cover together. With a [`Source`](crate::Source) that takes one more pair of marks for each stretch
/// in which any callee is running.
///
/// - A callee that is still running when its caller returns comes off the caller's self time up to
///   that moment, and off the next caller's after it.
/// - Sampled callees come off by the sum of their estimated times. If they overlap on one stream that
///   is too much, so the self time, which is marked as an estimate, is then a lower bound.
/// - A bare `&CudaStream` cannot follow a `Parent`, which might outlive it. Callees that rely on it
///   count as `unsupported`. Take an `&Arc<CudaStream>`, or pass the stream on as an argument.
/// - CUDA's per-thread stream is another stream on each thread, and is timed as such.
///
/// ```
/// use gpu_timed::{Parent, scope};
///
/// let frame = scope!("frame");
/// let parent = Parent::current();
/// std::thread::scope(|threads| {
///     threads.spawn(|| {
///         let _parent = parent.enter();
///         let _tile = scope!("tile");
///     });
/// });
/// drop(frame);
/// assert_eq!(gpu_timed::report().rows[1].path, ["frame", "tile"]);
/// ```
#[derive(Clone)]
pub struct Parent(Option<Arc<Snapshot>>);

struct Snapshot {
    /// Copies of the call's frames and of those that enclose it, above one that hides the thread's own.
    frames: Vec<Detached>,
    stream: Option<Stream>,
}

/// Keeps a [`Parent`] the caller on this thread.
///
/// ```
/// let parent = gpu_timed::Parent::current();
/// let entered: gpu_timed::ParentGuard = parent.enter();
/// drop(entered);
/// ```
#[derive(Debug)]
#[must_use = "the parent is the caller until the guard drops; bind it with `let _name =`"]
pub struct ParentGuard {
    serial: Option<u64>,
    thread: PhantomData<*const ()>,
}

impl Parent {
    /// The innermost timed call on this thread, and the current stream. Either may be none.
    pub fn current() -> Self {
        let is_on = State::load().has(State::TIMING | State::PAUSED | State::UNSTARTED);
        let snapshot = (is_on && !cfg!(gpu_timed_off)).then(|| thread::with(Snapshot::take));
        Self(snapshot.flatten().map(Arc::new))
    }

    /// Makes this the caller and the current stream, in place of the thread's own, until the guard
    /// drops. Do not hold the guard across `.await`; use [`wrap`](Self::wrap) there.
    pub fn enter(&self) -> ParentGuard {
        let enter = |Snapshot { frames, stream }: &Snapshot| {
            thread::unless_final(|it| it.attach(frames.iter().map(Detached::copy), stream.clone()))
        };
        ParentGuard {
            serial: self.0.as_deref().and_then(enter),
            thread: PhantomData,
        }
    }

    /// Enters this parent for each poll of `future`, as a task that is spawned needs.
    ///
    /// ```
    /// # fn spawn(_: impl Future + Send + 'static) {}
    /// # async fn upload() {}
    /// spawn(gpu_timed::Parent::current().wrap(upload()));
    /// ```
    pub async fn wrap<F: Future>(self, future: F) -> F::Output {
        let mut future = std::pin::pin!(future);
        let poll = std::future::poll_fn(|context| {
            let _entered = self.enter();
            future.as_mut().poll(context)
        });
        poll.await
    }
}

impl Snapshot {
    fn take(local: &mut Local) -> Self {
        local.state();
        nesting::share(local);
        // Without those that have ended, a chain of follow-up jobs stays short. The innermost gives the path.
        let open = (enclosing(&local.frames).enumerate()).filter(|(depth, frame)| {
            *depth == 0
                || frame.reach != Reach::Callers
                || frame.site.is_some() && !frame.has_ended()
        });
        let frames =
            (open.map(|(_, frame)| frame.copy())).chain([Frame::root(0, Reach::Unrelated)]);
        let mut frames = Vec::from_iter(frames.map(|it| Detached::new(it, &local.log.registry)));
        frames.reverse();
        let stream = local.current_stream().map(|stream| match stream.is_lent() {
            false => stream.clone(),
            true => Stream::unusable(
                stream.backend(),
                Fault::Unsupported(
                    "a bare `&CudaStream` or a borrowed handle cannot follow a `Parent`, which may outlive it: have the \
                     caller take an `&Arc<CudaStream>`, or pass the stream on as an argument",
                ),
            ),
        });
        Self { frames, stream }
    }
}

impl Drop for ParentGuard {
    fn drop(&mut self) {
        if let Some(serial) = self.serial {
            thread::unless_final(|local| close(local, Ending::new(serial, Tick::ZERO)));
        }
    }
}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parent").finish_non_exhaustive()
    }
}
