//! What a thread keeps of each open call.

use std::sync::Arc;

use super::graph::Graph;
use super::sampling::Pick;
use crate::backend::{Stream, StreamKey};
use crate::base::clock::Tick;
use crate::collect::{Callees, Span};
use crate::registry::site::Site;
use crate::registry::{Call, LabelId, PathId, Registry, RowId};

/// An open call's place in the tree. A call on several streams has one for each, in a row.
#[derive(Clone)]
pub(super) struct Frame {
    /// The call's number on its thread.
    pub serial: u64,
    /// `None` for a frame that is no call with a row of its own.
    pub site: Option<&'static Site>,
    /// The digest of the stream's key, or zero on the host's clock.
    pub stream: u64,
    pub path: PathId,
    pub row: RowId,
    pub label: LabelId,
    pub total: Total,
    /// The frames below this one are not its callers.
    pub is_root: bool,
    /// It or a caller went beside a running call, so its path does not name all that is running.
    pub is_beside: bool,
    /// A `Parent` has been made of it, so callees may come from several threads at once.
    pub is_shared: bool,
    /// It keeps a span open on its stream, and is not async.
    pub has_span: bool,
    /// The weighted time of this thread's callees on the host's clock, if the call is on it too.
    pub callees_ns: u64,
    /// In a call's last frame, the weighted host time of this thread's callees on any stream.
    pub callees_host_ns: u64,
    /// The time of callees that end or are read somewhere else.
    pub callees: Option<Arc<Callees>>,
}

/// How a call gets into its row's total, which decides how its callees come off the self time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Total {
    Absent,
    /// Sampling left it out, so it is estimated.
    Sampled,
    /// A cap left it out, so it is estimated.
    Backlog,
    Timed,
}

/// An open call that is being timed on one stream or on the host's clock.
pub(super) struct Timing {
    pub serial: u64,
    pub call: Call,
    /// The last frame of the caller that its host time is part of.
    pub caller_frame: Option<u32>,
    pub credit: Credit,
    /// The call is itself part of a panic's clean-up.
    pub in_panic: bool,
}

/// How a call's time reaches a caller that reports its callees' time.
pub(super) enum Credit {
    None,
    /// Through the caller's frame.
    Frame,
    Sum(Arc<Callees>),
    /// As part of the time that parallel callees cover.
    Cover(Arc<Callees>),
}

/// An open call's timing on one stream of a device.
pub(super) struct DeviceTiming {
    pub timing: Timing,
    pub registry: Arc<Registry>,
    /// Which of the call's frames is this stream's.
    pub frame: usize,
    pub key: StreamKey,
    pub start: Start,
    /// Keeps the stream alive for the end mark.
    pub stream: Stream,
    /// When the function's own code took over.
    pub resumed: Tick,
}

pub(super) enum Start {
    Span(Span),
    /// The index of the call in the graph that is being captured.
    Node(Arc<Graph>, usize),
}

impl Frame {
    /// A frame that only gives callees their path.
    #[inline]
    pub fn at(serial: u64, path: PathId) -> Self {
        Self {
            serial,
            site: None,
            stream: 0,
            path,
            row: RowId::NONE,
            label: LabelId::NONE,
            total: Total::Absent,
            is_root: false,
            is_beside: false,
            is_shared: false,
            has_span: false,
            callees_ns: 0,
            callees_host_ns: 0,
            callees: None,
        }
    }

    /// The frame of a call on the host's clock.
    #[inline]
    pub fn of_call(
        serial: u64,
        site: &'static Site,
        label: LabelId,
        row: RowId,
        path: PathId,
        pick: Pick,
    ) -> Self {
        let total = if pick.is_timed() {
            Total::Timed
        } else {
            Total::Sampled
        };
        Self {
            site: Some(site),
            row,
            label,
            total,
            ..Self::at(serial, path)
        }
    }

    /// Adds a callee's weighted host time, which `is_within` says is also part of the call's own.
    #[inline]
    pub fn add_callee(&mut self, weighted_ns: u64, is_within: bool) {
        self.callees_host_ns = self.callees_host_ns.saturating_add(weighted_ns);
        if is_within {
            self.callees_ns = self.callees_ns.saturating_add(weighted_ns);
        }
    }

    /// A frame that hides all the calls below it.
    pub fn root(serial: u64) -> Self {
        Self {
            is_root: true,
            ..Self::at(serial, PathId::ROOT)
        }
    }

    /// A copy that callees can be under, without their time counting towards the call.
    pub fn outline(&self) -> Self {
        Self {
            total: Total::Absent,
            is_shared: false,
            callees: None,
            ..*self
        }
    }

    /// Carries the frame over a reset. Its call is forgotten, but its callees keep their path.
    pub fn import(&mut self, registry: &Registry, old: &Registry) {
        *self = self.outline();
        if self.site.is_some() {
            match registry.tree.import(&old.tree, self.row) {
                Some(imported) => (self.row, self.path, self.label) = imported,
                None => (self.site, self.path) = (None, PathId::OVERFLOW),
            }
        }
    }
}

/// The frames of the innermost call and of its callers, innermost first, each with its index.
#[inline]
pub(super) fn chain(frames: &[Frame]) -> impl Iterator<Item = (usize, &Frame)> {
    let mut is_hidden = false;
    let is_visible =
        move |(_, frame): &(usize, &Frame)| !std::mem::replace(&mut is_hidden, frame.is_root);
    frames.iter().enumerate().rev().take_while(is_visible)
}
