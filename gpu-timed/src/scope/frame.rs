//! What a thread keeps of each open call.

use std::sync::Arc;

use super::graph::Graph;
use super::recursion::Repeat;
use crate::backend::{Abilities, Stream, StreamKey};
use crate::base::clock::Tick;
use crate::collect::{Callees, Link, Span, SpanId, SpanIds};
use crate::registry::site::Site;
use crate::registry::{LabelId, Path, PathId, Registry, RowId, Sample};

/// An open call on one stream or on the host's clock. A call on several streams has one for each.
#[derive(Default)]
pub(super) struct Frame {
    /// The call's number on its thread.
    pub serial: u64,
    /// `None` for a frame that is no call, and only gives callees their path.
    pub site: Option<&'static Site>,
    pub label: LabelId,
    /// The path that its callees are listed under.
    pub path: PathId,
    pub row: RowId,
    pub stream: StreamKey,
    pub total: Total,
    pub reach: Reach,
    /// Its end can take the short way: it is its call's only frame, it is in its row's total, it is
    /// no repeat, and neither it nor its caller is shared.
    pub is_simple: bool,
    /// It lies inside another call of its row.
    pub is_recursive: bool,
    /// It may yet go to another row, so a recursive call must not be counted in this one.
    pub may_move: bool,
    /// Its path does not name all the calls that it is in.
    pub is_folded: bool,
    /// Its callees may overlap or outlast it: it is a `Parent`, or has an async call inside.
    pub is_shared: bool,
    /// It stands for a call that is open elsewhere, and ends there.
    pub is_copy: bool,
    /// On the host's clock, the weighted time of the callees that ran before it was shared.
    pub callees_ns: u64,
    /// In a call's last frame, the weighted host time of this thread's callees on any stream.
    pub callees_host_ns: u64,
    /// The time of its other callees on its stream.
    pub callees: Option<Arc<Callees>>,
    pub repeat: Option<Box<Repeat>>,

    /// Its clock is running. Otherwise the fields below are empty, or left from an earlier call.
    pub is_timed: bool,
    pub is_async: bool,
    /// It is among the first calls of its row on this thread.
    pub is_early: bool,
    /// The call began during a panic's clean-up, so that panic does not fail it.
    pub in_panic: bool,
    pub sample: Sample,
    /// The index of the frame that its time comes off, if that is on the host's clock and not shared.
    pub caller: Option<u32>,
    /// Leads to any other timed call that its time comes off.
    pub link: Option<Link>,
    pub span: Span,
    /// In place of a span, the graph that is being captured and the call's index in it.
    pub node: Option<(Arc<Graph>, usize)>,
    /// Keeps the stream alive for the end mark. `None` while the thread's current stream does that.
    pub kept_stream: Option<Stream>,
    pub abilities: Abilities,
    /// When the start mark had been set, and the function's own code took over.
    pub resumed: Tick,
}

/// How a call gets into its row's total.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Total {
    #[default]
    Absent,
    /// Sampling left it out, so it is estimated.
    Sampled,
    /// A crowded stream left it out, so it is estimated.
    Backlog,
    Timed,
}

/// What the frames below one are to it and to its callees.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reach {
    #[default]
    Callers,
    /// It is a `root`: they enclose it, and are not in its path.
    Enclosing,
    /// A `Parent` was entered: they are other work that the thread has put aside.
    Unrelated,
}

/// A frame that is on no thread. It keeps little of its registry, and can still find its path in another.
pub(super) struct Detached {
    pub frame: Frame,
    path: Option<Arc<Path>>,
    pub resets: u32,
}

impl Frame {
    /// A frame that is no call, and gives its callees no caller.
    pub fn root(serial: u64, reach: Reach) -> Self {
        Self {
            serial,
            reach,
            ..Self::default()
        }
    }

    /// A copy for callees to be under on another thread or in a task.
    pub fn copy(&self) -> Self {
        Self {
            is_simple: false,
            is_copy: true,
            callees_ns: 0,
            callees_host_ns: 0,
            callees: self.callees.clone(),
            repeat: None,
            is_timed: false,
            link: None,
            span: self.span.only_id(),
            node: None,
            kept_stream: None,
            ..*self
        }
    }

    pub fn is_emptied(&self) -> bool {
        let has_stream = self.node.is_some() || self.kept_stream.is_some();
        let has_ties = self.callees.is_some() || self.link.is_some() || self.repeat.is_some();
        !(self.is_timed || has_stream || has_ties)
    }

    /// Whether the call that this is a copy of has returned.
    pub fn has_ended(&self) -> bool {
        self.is_copy && self.callees.as_deref().is_some_and(Callees::has_ended)
    }

    /// Those of the stream that the call has a start mark on, if it has one.
    pub fn marked_on(&self) -> Option<Abilities> {
        (self.is_timed && !self.stream.is_host()).then_some(self.abilities)
    }

    /// Carries the frame over a reset. Its call counts in no row, and its callees keep their path.
    pub fn forget(&mut self, path: Option<&Arc<Path>>, registry: &Registry) {
        self.path = path.map_or(PathId::ROOT, |path| registry.tree.import(path));
        (self.row, self.sample.row) = (RowId::NONE, RowId::NONE);
        (self.site, self.total) = (None, Total::Absent);
        (self.is_simple, self.is_shared, self.callees, self.repeat) = (false, false, None, None);
    }
}

impl Detached {
    pub fn new(frame: Frame, registry: &Registry) -> Self {
        Self {
            path: registry.tree.path(frame.path).cloned(),
            resets: registry.tree.resets,
            frame,
        }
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
        if self.resets != registry.tree.resets {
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
    let on_stream = enclosing(frames).filter(|frame| frame.stream == *stream);
    let ids = on_stream.map(|frame| frame.span.id);
    ids.filter(|&id| id != SpanId::NONE).collect()
}
