//! What one thread knows about its open calls.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Entry;
use super::budget::Budget;
use super::graph::Recording;
use super::slots::Slots;
use crate::backend::StreamKey;
use crate::clock::Tick;
use crate::collect::{Begun, Lanes, Thread, Trace};
use crate::path::PathId;
use crate::registry::{self, Log, RowId, Sample, Ticket};
use crate::site::Names;
use crate::state::{self, State};
use crate::{Stream, config, lifecycle};

thread_local! {
    /// Has no destructor, so that calls made by other thread-locals' destructors still count.
    static LOCAL: ManuallyDrop<RefCell<Local>> = const { ManuallyDrop::new(RefCell::new(Local::new(Serial(0), false))) };
    static RETIRE: Retire = const { Retire };
}

/// Runs `work` on the thread's state, unless that is in use: a timed call that is made on our own
/// account, by an option or an allocator, is no part of the program's work.
#[inline(always)]
pub(super) fn with<R>(work: impl FnOnce(&mut Local) -> R) -> Option<R> {
    let local = LOCAL.with(|local| std::ptr::from_ref(&**local));
    // SAFETY: it has no destructor, so it is valid for as long as this thread runs. Working outside
    // the closure above lets the compiler inline the access.
    let mut local = unsafe { &*local }.try_borrow_mut().ok()?;
    Some(work(&mut local))
}

/// Runs `work` with this thread's timed calls ignored, so that none can want a lock that it holds.
pub(crate) fn muted<R>(work: impl FnOnce() -> R) -> R {
    LOCAL.with(|local| {
        let _in_use = local.try_borrow_mut();
        work()
    })
}

/// An open call's place in the tree. A call on several streams has one for each.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub serial: u64,
    pub path: PathId,
    pub row: RowId,
    /// The digest of the stream's key.
    pub stream: u64,
}

/// An open call that is being timed.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub serial: u64,
    pub ticket: Ticket,
    /// The call is itself part of a panic's clean-up.
    pub in_panic: bool,
}

/// An open call's share of one device stream.
pub(super) struct Leg {
    pub timing: Timing,
    pub key: StreamKey,
    /// Keeps the stream alive for the end event.
    pub stream: Stream,
    pub start: Start,
    /// When the function's own code took over.
    pub resumed: Tick,
}

pub(super) enum Start {
    Event(Begun),
    /// The index of the call in the graph that is being captured.
    Node(Recording, usize),
}

pub(super) struct Current {
    pub serial: u64,
    /// `None` hides the streams below it.
    pub stream: Option<Stream>,
}

/// Numbers a thread's calls. It never starts again, since a guard may outlive everything else.
#[derive(Clone, Copy)]
pub(super) struct Serial(u64);

impl Serial {
    #[inline(always)]
    pub fn next(&mut self) -> u64 {
        self.0 += Entry::STEP;
        self.0
    }
}

pub(super) struct Local {
    /// The switches that `epoch` and `budget` were read under.
    seen: State,
    epoch: u32,
    /// The same, if they leave no tool, filter, budget or timeline to see to.
    pub seen_plain: State,
    pub serial: Serial,
    /// Each of these is in the order of its serial numbers.
    pub frames: Vec<Frame>,
    pub timings: Vec<Timing>,
    pub legs: Vec<Leg>,
    pub currents: Vec<Current>,
    /// Empty, and lent to each call on several streams so that it need not allocate.
    pub spare_list: Vec<Stream>,
    pub slots: Slots,
    pub random: fastrand::Rng,
    pub budget: Option<Box<Budget>>,
    pub names: Names,
    pub lanes: Lanes,
    pub recording: Option<Recording>,
    pub log: Option<Log>,
    identity: Option<Arc<Thread>>,
    /// The thread's destructors have run, so nothing else will free this.
    retired: bool,
}

impl Local {
    const fn new(serial: Serial, retired: bool) -> Self {
        Self {
            seen: State::UNSEEN,
            epoch: 0,
            seen_plain: State::UNSEEN,
            serial,
            frames: Vec::new(),
            timings: Vec::new(),
            legs: Vec::new(),
            currents: Vec::new(),
            spare_list: Vec::new(),
            slots: Slots::new(),
            random: fastrand::Rng::with_seed(0),
            budget: None,
            names: Names::new(),
            lanes: Lanes::new(),
            recording: None,
            log: None,
            identity: None,
            retired,
        }
    }

    /// The switches, once this thread has caught up with them.
    #[inline(always)]
    pub fn state(&mut self) -> State {
        let state = State::load();
        if state == self.seen {
            state
        } else {
            self.catch_up()
        }
    }

    #[cold]
    fn catch_up(&mut self) -> State {
        if State::load().has(State::UNSTARTED) {
            lifecycle::start();
        }
        let state = State::load();
        self.watch_for_the_end();
        if state.has(State::TIMING) {
            self.random
                .seed(Tick::now().since(Tick::ZERO) ^ state::thread_number().rotate_right(16));
            let epoch = registry::lock().epoch();
            let share = config::settings().budget;
            if epoch != self.epoch || share != self.budget.as_ref().map(|budget| budget.share) {
                self.slots = Slots::new();
                self.budget = share.map(|share| Box::new(Budget::new(share)));
                self.epoch = epoch;
            }
        }
        let extras = State::RANGES | State::FILTER | State::TRACE;
        let is_plain = state.has(State::TIMING)
            && !state.has(extras)
            && self.budget.is_none()
            && !self.retired;
        self.seen_plain = if is_plain { state } else { State::UNSEEN };
        self.seen = state;
        state
    }

    fn watch_for_the_end(&mut self) {
        self.retired |= RETIRE.try_with(|_| ()).is_err();
    }

    #[inline(always)]
    pub fn log(&mut self, sample: Sample) {
        self.log.get_or_insert_with(Log::open).samples.push(sample);
    }

    pub fn push_current(&mut self, stream: Option<Stream>) -> u64 {
        self.watch_for_the_end();
        let serial = self.serial.next();
        self.currents.push(Current { serial, stream });
        serial
    }

    #[inline]
    pub fn remove_current(&mut self, serial: u64) {
        if let Some(at) = self
            .currents
            .iter()
            .rposition(|current| current.serial == serial)
        {
            self.currents.remove(at);
        }
    }

    /// What the timeline needs to know of a call that ends on this thread.
    #[cold]
    pub fn trace(&mut self, id: u64, length_ns: u64) -> Trace {
        let thread = self.identity.get_or_insert_with(|| {
            // `current` panics on a thread that is nearly gone.
            let name = (!self.retired).then(|| std::thread::current().name().map(String::from));
            Arc::new(Thread {
                number: state::thread_number(),
                name: name.flatten(),
            })
        });
        Trace {
            id,
            thread: thread.clone(),
            length_ns,
        }
    }

    #[inline(always)]
    pub fn release_if_retired(&mut self) {
        if self.retired {
            self.release();
        }
    }

    /// Frees everything once no guard needs it. A later call starts afresh.
    #[cold]
    fn release(&mut self) {
        if self.frames.is_empty() && self.currents.is_empty() && !State::load().has(State::FINAL) {
            *self = Self::new(self.serial, true);
        }
    }
}

/// Unique in the process, and rising on each thread.
pub(super) fn trace_id(serial: u64) -> u64 {
    (state::thread_number() << 44) + serial / Entry::STEP
}

struct Retire;

impl Drop for Retire {
    fn drop(&mut self) {
        with(|local| {
            (local.retired, local.seen_plain) = (true, State::UNSEEN);
            local.release();
        });
    }
}
