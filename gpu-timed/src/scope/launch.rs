//! Tells which call a kernel was launched in.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

use super::frame::Frame;
use super::thread::{self, Local};
use crate::backend::kernels::{self, LaunchKind, Listener, Run};
use crate::base::state::State;
use crate::base::thread::keeping_errno;
use crate::collect::launches::{self, LaunchedBy};
use crate::registry::{self, CapturedIn, Launcher};

thread_local! {
    /// While the thread captures a graph, the serial number of its last call before that.
    static CAPTURE_BEGAN: Cell<Option<u64>> = const { Cell::new(None) };
    /// The calls of its latest node, which the next one mostly shares, with the innermost's serial number.
    /// The capture's end empties it.
    static LATEST_NODE: ManuallyDrop<RefCell<Option<(u64, CapturedIn)>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Has the drivers tell of their kernels from now on.
pub(crate) fn record_kernels() {
    kernels::start::<OpenCalls>();
}

struct OpenCalls;

impl Local {
    /// A call that sampling leaves out has a frame too, so this is exact.
    #[inline(always)]
    pub(super) fn origin(&mut self) -> LaunchedBy {
        let launcher = |frame: &Frame| Launcher {
            row: frame.row,
            path: frame.path,
        };
        let is_on = self.state().has(State::KERNELS);
        let launcher = || self.frames.last().map_or(Launcher::NONE, launcher);
        is_on.then(|| (launcher(), self.log.registry.tree.resets))
    }

    /// The open calls that began during the capture. If there is none, it is the call that captures.
    /// All count if the capture began on another thread, or before the first timed call.
    fn captured_in(&mut self) -> Option<CapturedIn> {
        self.state();
        let serial = self.frames.last()?.serial;
        let latest = LATEST_NODE.with(|latest| latest.borrow().clone());
        if let Some((_, calls)) = latest.filter(|it| it.0 == serial) {
            return Some(calls);
        }
        let (tree, began) = (&self.log.registry.tree, CAPTURE_BEGAN.get());
        let is_inside = |it: &&Frame| it.serial == serial || began.is_none_or(|at| it.serial > at);
        let callers = self.frames[self.frames.first_caller()..].iter();
        let calls = CapturedIn::from_iter(callers.filter(is_inside).filter_map(|frame| {
            let (path, kind) = tree.row_path(frame.row)?;
            Some((tree.path(path.id)?.clone(), kind))
        }));
        LATEST_NODE.with(|latest| latest.replace(began.map(|_| (serial, calls.clone()))));
        Some(calls)
    }
}

/// For a thread that has made no timed call.
#[cold]
fn launching_outside_calls(launch: u32, kind: LaunchKind) {
    let origin = || (Launcher::NONE, registry::current().tree.resets);
    let is_on = State::load().has(State::KERNELS);
    thread::muted(|| launches::begin(launch, kind, is_on.then(origin)));
}

impl Listener for OpenCalls {
    #[inline(never)]
    fn launching(launch: u32, kind: LaunchKind) {
        let begun = thread::with_existing(
            #[inline(always)]
            |local| launches::begin(launch, kind, local.origin()),
        );
        if begun.is_none() {
            launching_outside_calls(launch, kind);
        }
    }

    #[cold]
    fn launch_failed(launch: u32) {
        keeping_errno(|| launches::cancel(launch));
    }

    #[cold]
    fn capture_begins() {
        let serial = thread::with_existing(|local| local.serial);
        CAPTURE_BEGAN.set(serial.or(Some(0)));
    }

    #[cold]
    fn capture_ends() {
        CAPTURE_BEGAN.set(None);
        thread::muted(|| LATEST_NODE.with(|latest| latest.take()));
    }

    fn captured(launch: u32, node: u64) {
        let calls = thread::with_existing(Local::captured_in).flatten();
        thread::muted(|| {
            launches::cancel(launch);
            calls.map(|calls| launches::add_node(node, calls))
        });
    }

    fn cloned(original: u64, node: u64) {
        thread::muted(|| launches::copy_node(original, node));
    }

    fn ran<'a>(runs: impl Iterator<Item = Run<'a>>, dropped: u64) {
        thread::muted(|| launches::deliver(runs, dropped));
    }
}
