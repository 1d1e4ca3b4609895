//! One thread's state. When the thread ends, the next new thread takes it over, so that memory
//! follows the number of live threads and a short thread starts with what others have learnt.

use std::cell::{Cell, RefCell, RefMut};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::Cache;
use super::current::Current;
use super::frame::Detached;
use super::graph::Graph;
use super::sampling::Sampling;
use super::stack::Stack;
use crate::backend::Stream;
use crate::base::clock::Tick;
use crate::base::process::Unforkable;
use crate::base::state::State;
use crate::base::thread::{Errno, IS_IGNORED, at_thread_exit, keeping_errno, thread_number};
use crate::collect::{Lanes, Spares};
use crate::registry::{self, NamedThread, Writer};

thread_local! {
    /// Has no destructor, so that calls made by other thread-locals' destructors still count.
    static LOCAL: ManuallyDrop<RefCell<Option<Box<Local>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    /// The last serial number of a state that this thread has given up. A guard may outlive that.
    static LAST_SERIAL: Cell<u64> = const { Cell::new(0) };
}

#[expect(clippy::vec_box, reason = "a thread takes its state as a box")]
static UNUSED: Mutex<Vec<Box<Local>>> = Mutex::new(Vec::new());
static SETTINGS: Mutex<CallSettings> = Mutex::new(CallSettings {
    budget: None,
    filter: None,
});

/// Whether to time the function with this path.
pub(crate) type PathTest = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// The settings that the timed path needs beyond the switches.
#[derive(Clone)]
pub(crate) struct CallSettings {
    pub budget: Option<f64>,
    pub filter: Option<PathTest>,
}

/// Threads take them up when the switches next change.
pub(crate) fn configure(settings: CallSettings) {
    *SETTINGS.lock() = settings;
}

/// Frees the states that ended threads have left, which hold counts from before a reset.
pub(crate) fn forget_ended_threads() {
    let unused = std::mem::take(&mut *UNUSED.lock());
    drop(unused);
}

/// Runs `work` on the thread's state, unless that is in use: a timed call that is made on our own
/// account, by an option or an allocator, is no part of the program's work.
///
/// It leaves `errno` as it was.
#[inline(always)]
pub(super) fn with<R>(work: impl FnOnce(&mut Local) -> R) -> Option<R> {
    let mut slot = borrow()?;
    if slot.is_none() {
        *slot = keeping_errno(Local::for_this_thread);
    }
    let local = slot.as_deref_mut()?;
    let result = local.keeping_errno(work);
    // Only there can a call come too late to have the thread's end seen to.
    if cfg!(not(unix)) && local.is_ending && local.is_idle() {
        keeping_errno(|| slot.take().into_iter().for_each(Local::give_up));
    }
    Some(result)
}

/// [`with`], unless the process is exiting or is a forked child.
#[inline(always)]
pub(super) fn unless_final<R>(work: impl FnOnce(&mut Local) -> R) -> Option<R> {
    (!State::load().has(State::FINAL)).then(|| with(work))?
}

/// [`with`] for work that calls nothing, on a thread that has its state and is not ending.
#[inline(always)]
pub(super) fn with_briefly(work: impl FnOnce(&mut Local) -> bool) -> bool {
    let is_ready = |local: &&mut Local| cfg!(unix) || !local.is_ending;
    borrow().is_some_and(|mut slot| slot.as_deref_mut().filter(is_ready).is_some_and(work))
}

/// [`with`] for a thread that need not be given a state if it has none.
#[inline(always)]
pub(super) fn with_existing<R>(work: impl FnOnce(&mut Local) -> R) -> Option<R> {
    Some(borrow()?.as_deref_mut()?.keeping_errno(work))
}

#[inline(always)]
fn borrow() -> Option<RefMut<'static, Option<Box<Local>>>> {
    let local = LOCAL.with(|local| std::ptr::from_ref(&**local));
    // SAFETY: it has no destructor, so it is valid for as long as this thread runs, and a `RefMut`
    // cannot leave the thread. Working outside the closure above lets the compiler inline the access.
    unsafe { &*local }.try_borrow_mut().ok()
}

/// Runs `work` with this thread's timed calls ignored, so that none can want a lock that it holds.
pub(crate) fn muted<R>(work: impl FnOnce() -> R) -> R {
    let _in_use = borrow();
    keeping_errno(work)
}

/// Whether this thread is inside the crate's own code, as it can be when a signal handler runs.
pub(crate) fn is_busy() -> bool {
    borrow().is_none()
}

/// Takes away this thread's state if it has open calls. The result ends them, on any thread.
pub(crate) fn take_open_calls() -> Option<impl FnOnce() + Send> {
    let mut local = borrow()?.take_if(|local| !local.frames.is_empty())?;
    LAST_SERIAL.set(local.serial);
    local.name_thread();
    let at = Tick::now();
    Some(move || muted(|| super::close::close_all(&mut local, at)))
}

fn thread_ends() {
    let Some(mut slot) = borrow().filter(|_| !State::load().has(State::FINAL)) else {
        return;
    };
    // Another destructor may yet drop a guard. One that is left after that has been leaked.
    let is_done = |it: &mut Box<Local>| it.is_idle() || std::mem::replace(&mut it.is_ending, true);
    if let Some(local) = slot.take_if(is_done) {
        local.give_up();
    } else if slot.is_some() {
        at_thread_exit(thread_ends);
    }
}

#[derive(Default)]
pub(super) struct Local {
    /// The switches that the registry and the settings were read under.
    pub seen: State,
    /// Numbers the thread's calls.
    pub serial: u64,
    /// Each of these two is in the order of its serial numbers.
    pub frames: Stack,
    pub currents: Vec<Current>,
    pub log: Writer,
    pub cache: Cache,
    pub sampling: Sampling,
    pub filter: Option<PathTest>,
    pub lanes: Lanes,
    /// The graph that this thread's captured calls go into.
    pub capturing: Option<Arc<Graph>>,
    pub spare_callees: Spares,
    /// The streams after the first, of the call that is beginning.
    pub other_streams: Vec<Stream>,
    /// The id of the range of the async call that is beginning.
    pub async_range: Option<u64>,
    /// Kept from call to call, so that a warm one does not allocate.
    pub label_text: String,
    /// The thread as the timeline names it.
    pub thread: Option<Arc<NamedThread>>,
    /// When its last thread gave it up.
    unused_since: Tick,
    is_ending: bool,
    errno: Errno,
}

impl Local {
    #[cold]
    fn for_this_thread() -> Option<Box<Self>> {
        if State::load().has(State::FINAL) || IS_IGNORED.get() {
            return None;
        }
        let _may_hold_locks = Unforkable::new();
        let unused = UNUSED.lock().pop();
        let mut local = unused.unwrap_or_default();
        (local.serial, local.errno) = (LAST_SERIAL.get(), Errno::default());
        local.sampling.skip(local.unused_since);
        local.is_ending = !at_thread_exit(thread_ends);
        Some(local)
    }

    #[cold]
    pub fn name_thread(&mut self) {
        // Asking for the name of a thread that is nearly gone would panic.
        let may_ask = !self.is_ending && LAST_SERIAL.get() == 0;
        let name = || may_ask.then(|| std::thread::current().name().map(String::from))?;
        (self.thread).get_or_insert_with(|| Arc::new((thread_number(), name())));
    }

    #[inline(always)]
    fn keeping_errno<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        // SAFETY: `for_this_thread` has set it.
        unsafe {
            self.errno.keep(
                #[inline(always)]
                || work(self),
            )
        }
    }

    fn is_idle(&self) -> bool {
        self.frames.is_empty() && self.currents.is_empty()
    }

    /// Leaves the state to another thread. Calls whose guards were leaked stay pending.
    fn give_up(mut self: Box<Self>) {
        LAST_SERIAL.set(self.serial);
        while self.frames.pop().is_some() {}
        self.currents.clear();
        (self.lanes, self.capturing, self.thread) = Default::default();
        self.unused_since = Tick::now();
        UNUSED.lock().push(self);
    }

    #[inline]
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The switches, once this thread has caught up with them.
    #[inline]
    pub fn state(&mut self) -> State {
        let state = State::load();
        if state != self.seen {
            self.catch_up(state);
        }
        state
    }

    /// Puts frames from elsewhere on top, under a new serial number, and makes `stream` current.
    pub fn attach(&mut self, all: impl Iterator<Item = Detached>, stream: Option<Stream>) -> u64 {
        let (state, serial) = (self.state(), self.next_serial());
        for detached in all {
            // Another thread may have seen a reset before the switches show it.
            if detached.resets.wrapping_sub(self.log.registry.tree.resets) as i32 > 0 {
                self.catch_up(state);
            }
            (self.frames).push(detached.attach(serial, &self.log.registry));
        }
        self.currents.push(Current::new(serial, stream));
        serial
    }

    #[cold]
    fn catch_up(&mut self, state: State) {
        self.seen = state;
        if state.has(State::FINAL) {
            return;
        }
        let _may_hold_locks = Unforkable::new();
        let (registry, settings) = (registry::current(), SETTINGS.lock().clone());
        let was_reset = !Arc::ptr_eq(&registry, &self.log.registry);
        if was_reset {
            for frame in self.frames.iter_mut() {
                frame.forget(self.log.registry.tree.path(frame.path), &registry);
            }
            (self.log, self.cache) = (Writer::new(registry), Cache::default());
        }
        if was_reset || settings.budget != self.sampling.budget() {
            self.sampling = Sampling::new(settings.budget);
        }
        if state.has(State::TIMING) {
            self.log.registry.begin();
        }
        self.filter = settings.filter;
    }

    #[inline]
    pub fn current_stream(&self) -> Option<&Stream> {
        self.currents.last()?.stream.as_ref()
    }

    /// A `use_stream` guard may drop in any order, so the one to remove need not be the last.
    #[inline(never)]
    pub fn remove_current(&mut self, serial: u64) {
        if let Some(at) = self.currents.iter().rposition(|it| it.serial <= serial)
            && self.currents[at].serial == serial
        {
            self.currents.remove(at);
        }
    }
}

/// A call's number in the timeline: unique in the process, and rising on each thread.
pub(super) fn trace_id(serial: u64) -> u64 {
    (thread_number() << 44) + serial
}
