//! Ranges and marks for Nsight Systems and other NVTX tools.
//!
//! Every timed call is already a range in the `gpu-timed` domain. This module adds your own to the
//! same domain, and they are not timed. With no tool attached, or with timing off, it does nothing.
//!
//! ```
//! use gpu_timed::nvtx::{self, Color, Range};
//!
//! let _epoch = Range::new("epoch").color(Color::VIOLET).push();
//! nvtx::mark("checkpoint saved");
//! ```
//!
//! A function or scope is a push/pop range on its thread. An async function is one start/end range,
//! from its first poll until it completes or is dropped. A call that sampling leaves out is still a
//! range, and one that the filter leaves out is not.
//!
//! Names are passed as UTF-8. NVTX cannot release a registered string, so only the first 4,096 distinct
//! [`Range`] names of up to 256 bytes are registered. Other names are sent as plain text. They look the
//! same, but `nsys --capture-range` does not start on them by default.
//!
//! # How a tool is found
//!
//! The crate does the NVTX 3 handshake itself, once, at the first range. It searches in the order of
//! NVIDIA's `nvtxInit.h`, but does not look for Android's per-package library:
//!
//! 1. The library that `NVTX_INJECTION64_PATH` names, which `nsys` sets. If it is set, the search ends
//!    here, so `./.` means "no tool".
//! 2. A tool inside the process that defines `InitializeInjectionNvtx2_fnptr` (not on Windows). Unlike
//!    in C, the symbol must be exported.
//! 3. The CUDA driver's injection, only if a tool has asked for it by leaving an `nvtx-cuda.yaml` file.
//!    This loads the driver's library but does not initialise CUDA.

use std::ffi::CString;
use std::marker::PhantomData;
use std::sync::OnceLock;

pub use crate::backend::nvtx::Color;
use crate::backend::nvtx::names;
use crate::backend::nvtx::tool::{self, Event, Message};
use crate::base::state;
use crate::runtime;

/// A named, coloured stretch of a profiler's timeline. One range can be opened any number of times.
///
/// [`push`](Self::push) nests on the calling thread. [`start`](Self::start) and [`end`](Self::end)
/// may overlap other ranges and be called on different threads.
///
/// ```
/// use gpu_timed::nvtx::Range;
///
/// let step = Range::new("step");
/// for _ in 0..3 {
///     let _step = step.push();
/// }
/// ```
#[derive(Debug)]
pub struct Range {
    text: CString,
    color: Color,
    /// Filled on first use, since a range made while timing is off must not reach the tool.
    registered: OnceLock<Option<Message<'static>>>,
    started: Option<u64>,
}

impl Range {
    /// A range that is not open yet, coloured by [`Color::from_name`]. Any text will do; a NUL shows
    /// as U+FFFD.
    ///
    /// ```
    /// let range = gpu_timed::nvtx::Range::new("层 1");
    /// ```
    #[must_use = "a range shows only once it is pushed or started"]
    pub fn new(name: &str) -> Self {
        Self {
            text: names::c_text(name),
            color: Color::from_name(name),
            registered: OnceLock::new(),
            started: None,
        }
    }

    /// Sets the colour.
    ///
    /// ```
    /// use gpu_timed::nvtx::{Color, Range};
    ///
    /// let range = Range::new("upload").color(Color::CYAN);
    /// ```
    #[must_use = "a range shows only once it is pushed or started"]
    pub fn color(mut self, color: Color) -> Self {
        self.color = color;
        self
    }

    /// Opens the range on this thread until the guard drops. In async code use
    /// [`start`](Self::start), since tasks that share a thread do not nest.
    ///
    /// ```
    /// let _loading = gpu_timed::nvtx::Range::new("load weights").push();
    /// ```
    pub fn push(&self) -> RangeGuard {
        RangeGuard {
            pushed: self.event().map(tool::push).is_some(),
            thread: PhantomData,
        }
    }

    /// Opens the range until [`end`](Self::end), the next `start` or its drop, on any thread.
    ///
    /// ```
    /// let mut request = gpu_timed::nvtx::Range::new("request");
    /// request.start();
    /// std::thread::spawn(move || request.end()).join().unwrap();
    /// ```
    pub fn start(&mut self) {
        self.end();
        self.started = self.event().map(tool::start);
    }

    /// Closes what [`start`](Self::start) opened, if anything.
    ///
    /// ```
    /// let mut batch = gpu_timed::nvtx::Range::new("batch");
    /// batch.start();
    /// batch.end();
    /// ```
    pub fn end(&mut self) {
        if let Some(id) = self.started.take().filter(|_| !state::is_forked()) {
            tool::end(id);
        }
    }

    fn event(&self) -> Option<Event<'_>> {
        runtime::ranges_wanted().then(|| {
            let registered = (self.registered).get_or_init(|| names::register_bounded(&self.text));
            let message = registered.unwrap_or_else(|| Message::text(&self.text));
            message.colored(self.color)
        })
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        self.end();
    }
}

/// Pops the thread's innermost range when dropped. It cannot leave its thread.
///
/// ```
/// use gpu_timed::nvtx::{Range, RangeGuard};
///
/// let warm_up: RangeGuard = Range::new("warm-up").push();
/// drop(warm_up);
/// ```
#[derive(Debug)]
#[must_use = "the range ends when the guard drops"]
pub struct RangeGuard {
    /// Decided at the push, so that switching timing on or off in between keeps the stack balanced.
    pushed: bool,
    thread: PhantomData<*const ()>,
}

impl Drop for RangeGuard {
    fn drop(&mut self) {
        if self.pushed && !state::is_forked() {
            tool::pop();
        }
    }
}

/// Marks an instant on the calling thread's timeline.
///
/// ```
/// gpu_timed::nvtx::mark("cache miss");
/// ```
pub fn mark(text: &str) {
    if runtime::ranges_wanted() {
        // Marks often hold a number, and would use up the registered names.
        tool::mark(Message::text(&names::c_text(text)).colored(Color::from_name(text)));
    }
}
