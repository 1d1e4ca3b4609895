//! What a thread keeps of each open call.

use std::sync::Arc;

use super::graph::Graph;
use super::recursion::Repeat;
use super::stack::Reusable;
use crate::backend::{Abilities, Stream, StreamKey};
use crate::base::clock::Tick;
use crate::collect::{Callees, Link, Span, SpanId, SpanIds};
use crate::registry::site::Site;
use crate::registry::{LabelId, Path, PathId, Registry, RowId, Sample};

/// An open call on one stream or on the host's clock. A call on several has one for each, in a row.
pub(super) struct Frame {
    /// The call's number on its thread.
    pub serial: u64,
    /// `None` for a frame that only gives callees their path.
    pub site: Option<&'static Site>,
    pub label: LabelId,
    /// What its callees are listed under.
    pub path: PathId,
    pub row: RowId,
    pub stream: StreamKey,
    pub total: Total,
    pub reach: Reach,
    /// Its end has nothing to see to but its own timing: it is a call's only frame, in its row's total,
    /// no repeat, and neither it nor its caller is shared.
    pub is_simple: bool,
    /// It lies inside another call of its row.
    pub is_recursive: bool,
    /// It may yet go to another row, so no recursion can share this one.
    pub may_move: bool,
    /// Its path does not name all the calls that it is in.
    pub is_folded: bool,
    /// Its callees may overlap or outlast it: it is a `Parent`, or has an async call inside.
    pub is_shared: bool,
    /// It stands for a call that is open elsewhere, and ends there.
    pub is_copy: bool,
    pub span: SpanId,
    /// On the host's clock, the weighted time of the callees that ran before it was shared.
    pub callees_ns: u64,
    /// In a call's last frame, the weighted host time of this thread's callees on any stream.
    pub callees_host_ns: u64,
    /// The time of its other callees on its stream.
    pub callees: Option<Arc<Callees>>,
    pub repeat: Option<Box<Repeat>>,
    pub timing: Reusable<Timing>,
}

/// How a call gets into its row's total.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Total {
    Absent,
    /// Sampling left it out, so it is estimated.
    Sampled,
    /// A crowded stream left it out, so it is estimated.
    Backlog,
    Timed,
}

/// What the frames below one are to it and to its callees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Callers,
    /// It is a `root`: they enclose it, and are not in its path.
    Enclosing,
    /// A `Parent` was entered: they are other work that the thread has put aside.
    Unrelated,
}

/// What a call that is being timed needs at its end.
#[derive(Default)]
pub(super) struct Timing {
    pub sample: Sample,
    /// How its time comes off that of the call which encloses it, if that is timed: on the host's
    /// clock through the frame with this index, unless that is shared, and otherwise through the link.
    pub caller: Option<u32>,
    pub link: Option<Link>,
    pub is_async: bool,
    /// It is among the first calls of its row on this thread.
    pub is_early: bool,
    /// The call is itself part of a panic's clean-up.
    pub in_panic: bool,
    /// Not set on the host's clock.
    pub marked: Reusable<Marked>,
}

/// A call's start on a stream.
pub(super) struct Marked {
    pub span: Span,
    /// In place of a span, the graph that is being captured and the call's index in it.
    pub node: Option<(Arc<Graph>, usize)>,
    /// Keeps the stream alive for the end mark. `None` while the thread's current stream does that.
    pub stream: Option<Stream>,
    pub abilities: Abilities,
    /// When the function's own code took over.
    pub resumed: Tick,
}

/// A frame that is on no thread. It keeps little of its registry, and can still find its path in another.
pub(super) struct Detached {
    pub frame: Frame,
    path: Option<Arc<Path>>,
    resets: u32,
}

impl Default for Marked {
    fn default() -> Self {
        Self {
            span: Span::default(),
            node: None,
            stream: None,
            abilities: Abilities::EVENTS,
            resumed: Tick::ZERO,
        }
    }
}

impl Frame {
    /// A frame that is no call, and gives its callees no caller.
    #[inline(always)]
    pub fn root(serial: u64, reach: Reach) -> Self {
        Self {
            serial,
            site: None,
            label: LabelId::NONE,
            path: PathId::ROOT,
            row: RowId::NONE,
            stream: StreamKey::HOST,
            total: Total::Absent,
            reach,
            is_simple: false,
            is_recursive: false,
            may_move: false,
            is_folded: false,
            is_shared: false,
            is_copy: false,
            span: SpanId::NONE,
            callees_ns: 0,
            callees_host_ns: 0,
            callees: None,
            repeat: None,
            timing: Reusable::default(),
        }
    }

    /// A copy that callees can be under somewhere else.
    pub fn copy(&self) -> Self {
        Self {
            is_simple: false,
            is_copy: true,
            callees_ns: 0,
            callees_host_ns: 0,
            callees: self.callees.clone(),
            repeat: None,
            timing: Reusable::default(),
            ..*self
        }
    }

    /// Adds a callee's weighted time on the host's clock.
    #[inline(always)]
    pub fn add_callee(&mut self, ns: u64) {
        self.callees_ns = self.callees_ns.wrapping_add(ns);
    }

    pub fn is_emptied(&self) -> bool {
        self.callees.is_none() && self.repeat.is_none() && !self.timing.is_some()
    }

    /// Only a copy can outlast its call.
    pub fn has_ended(&self) -> bool {
        self.is_copy
            && self
                .callees
                .as_ref()
                .is_some_and(|callees| callees.has_ended())
    }

    pub fn marked(&mut self) -> Option<&mut Marked> {
        self.timing.as_mut()?.marked.as_mut()
    }

    pub fn span_mut(&mut self) -> Option<&mut Span> {
        self.marked()
            .filter(|it| it.node.is_none())
            .map(|it| &mut it.span)
    }

    /// Carries the frame over a reset. Its call counts in no row, and its callees keep their path.
    pub fn forget(&mut self, path: Option<&Arc<Path>>, registry: &Registry) {
        self.path = path.map_or(PathId::ROOT, |path| registry.tree.import(path));
        (self.site, self.row, self.total) = (None, RowId::NONE, Total::Absent);
        (self.is_simple, self.is_shared, self.callees, self.repeat) = (false, false, None, None);
        if let Some(timing) = self.timing.as_mut() {
            timing.sample.row = RowId::NONE;
        }
    }
}

impl Detached {
    pub fn new(frame: Frame, registry: &Registry) -> Self {
        Self {
            path: registry.tree.path(frame.path).cloned(),
            resets: registry.resets,
            frame,
        }
    }

    pub fn resets(&self) -> u32 {
        self.resets
    }

    pub fn copy(&self) -> Self {
        Self {
            frame: self.frame.copy(),
            path: self.path.clone(),
            resets: self.resets,
        }
    }

    /// The frame, for a thread whose calls go into `registry`.
    pub fn attach(mut self, serial: u64, registry: &Registry) -> Frame {
        if self.resets != registry.resets {
            self.frame.forget(self.path.as_ref(), registry);
        }
        self.frame.serial = serial;
        self.frame
    }
}

/// The frames that enclose a call which begins above `frames`, innermost first.
#[inline]
pub(super) fn enclosing(frames: &[Frame]) -> impl Iterator<Item = &Frame> + Clone {
    (frames.iter().rev()).take_while(|frame| frame.reach != Reach::Unrelated)
}

/// The spans that those frames hold on `stream`.
#[inline(never)]
pub(super) fn enclosing_spans(frames: &[Frame], stream: &StreamKey) -> SpanIds {
    let holds_one = move |frame: &&Frame| frame.span != SpanId::NONE && frame.stream == *stream;
    enclosing(frames)
        .filter(holds_one)
        .map(|frame| frame.span)
        .collect()
}
