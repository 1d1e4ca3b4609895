//! A running call as a value, so that work on other threads can be its callees.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::current::Current;
use super::frame::{Frame, Total, chain};
use super::thread::{self, Local};
use crate::backend::{Fault, Stream};
use crate::base::state::State;
use crate::collect::Callees;
use crate::registry::Registry;

/// The running call and its stream, as a value that can go to another thread or task.
///
/// Timed calls that are made while it is [entered](Self::enter) are that call's callees, and inherit
/// its stream. Where they run side by side, the caller's self time leaves out the time that they
/// cover together.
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
    registry: Arc<Registry>,
    /// The call's frames and its callers', outermost first.
    frames: Vec<Frame>,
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
        let is_on = !cfg!(gpu_timed_off) && State::load().has(State::TIMING | State::UNSTARTED);
        Self(
            is_on
                .then(|| thread::with(Local::snapshot))
                .flatten()
                .map(Arc::new),
        )
    }

    /// Makes this the caller and the current stream, in place of the thread's own, until the guard
    /// drops. Do not hold the guard across `.await`; use [`wrap`](Self::wrap) there.
    pub fn enter(&self) -> ParentGuard {
        let snapshot = self
            .0
            .as_deref()
            .filter(|_| !State::load().has(State::FINAL));
        ParentGuard {
            serial: snapshot.and_then(|it| thread::with(|local| local.enter_parent(it))),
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

impl Local {
    fn snapshot(&mut self) -> Snapshot {
        self.state();
        let (serial, depth) = (
            self.frames.last().map(|it| it.serial),
            chain(&self.frames).count(),
        );
        let share = |frame: &mut Frame| {
            if Some(frame.serial) != serial || frame.total == Total::Absent {
                return frame.outline();
            }
            let callees = frame.callees.get_or_insert_with(Arc::<Callees>::default);
            // A call that is not timed is in its row's total already.
            if frame.total != Total::Timed {
                callees.settle();
            }
            frame.is_shared = true;
            frame.clone()
        };
        let first = self.frames.len() - depth;
        let frames = self.frames[first..].iter_mut().map(share).collect();
        let stream = self.current_stream().map(|stream| match stream.is_lent() {
            false => stream.clone(),
            true => Stream::unusable(
                stream.backend(),
                Fault::Unsupported(
                    "a bare `&CudaStream` cannot follow a `Parent`, which may outlive it: have the \
                     caller take an `&Arc<CudaStream>`, or pass the stream on as an argument",
                ),
            ),
        });
        Snapshot {
            registry: self.log.registry.clone(),
            frames,
            stream,
        }
    }

    fn enter_parent(&mut self, parent: &Snapshot) -> u64 {
        self.state();
        let (serial, registry) = (self.next_serial(), &self.log.registry);
        self.frames.push(Frame::root(serial));
        self.frames.extend(parent.frames.iter().map(|frame| {
            let mut frame = Frame {
                serial,
                ..frame.clone()
            };
            if !Arc::ptr_eq(registry, &parent.registry) {
                frame.import(registry, &parent.registry);
            }
            frame
        }));
        self.currents.push(Current {
            serial,
            stream: parent.stream.clone(),
        });
        serial
    }

    /// Takes frames off the thread that stood for a call which goes on elsewhere or later.
    pub fn leave(&mut self, serial: u64) {
        self.close_above(serial);
        while self.frames.pop_if(|frame| frame.serial == serial).is_some() {}
        self.remove_current(serial);
    }
}

impl Drop for ParentGuard {
    fn drop(&mut self) {
        if let Some(serial) = self.serial.filter(|_| !State::load().has(State::FINAL)) {
            thread::with(|local| local.leave(serial));
        }
    }
}

impl fmt::Debug for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parent").finish_non_exhaustive()
    }
}
