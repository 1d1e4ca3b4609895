//! The timed calls inside a captured graph, and the one replay of it that can be unread: each
//! launch records the same events again.

use std::sync::{Arc, Mutex};

use super::{Trace, plausible, timeline};
use crate::backend::{Fault, OwnedEvent, StreamKey, bind};
use crate::clock::Tick;
use crate::registry::{self, Cause, Measured, Remark, RowId, Ticket, Work};
use crate::report::{Backend, StreamSource};
use crate::site::{Label, Site};
use crate::state::lock;
use crate::{EventFlags, Stream};

/// The graphs that have a replay to read. They stay here even if their owner drops them.
static IN_FLIGHT: Mutex<Vec<Arc<Graph>>> = Mutex::new(Vec::new());

/// A captured call's share of one stream.
pub(crate) struct Node {
    /// The same for all the streams of a call, whose nodes follow each other.
    pub call: u64,
    pub site: &'static Site,
    pub label: Label,
    pub source: StreamSource,
    pub key: StreamKey,
    pub work: Work,
    /// The index of the captured call that this one was made in.
    pub caller: Option<usize>,
    pub start: Arc<OwnedEvent>,
    /// Or why the call has no end in the graph.
    pub end: Result<Arc<OwnedEvent>, Cause>,
}

#[derive(Default)]
pub(crate) struct Graph(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    capture: u64,
    /// In the order in which the calls began.
    nodes: Vec<Node>,
    replays: u64,
    /// This capture has had no replay.
    is_new: bool,
    /// The unread replay: a ticket for each node that counts.
    tickets: Vec<(usize, Ticket, Option<Trace>)>,
    fence: Option<Fence>,
}

/// Events on either side of a launch. A node's events that do not lie between them are another
/// launch's.
pub(crate) struct Fence {
    key: StreamKey,
    at: Tick,
    before: OwnedEvent,
    after: Option<OwnedEvent>,
}

impl Graph {
    /// Adds a call to the capture `capture`, which replaces any earlier one. Gives its index.
    pub fn add(&self, capture: u64, mut node: Node) -> usize {
        let mut inner = lock(&self.0);
        if inner.capture != capture {
            inner.settle();
            inner.nodes.clear();
            inner.capture = capture;
            inner.is_new = true;
            registry::lock().remark(Remark::NotReplayed);
        }
        node.caller = node.caller.filter(|&caller| caller < inner.nodes.len());
        inner.nodes.push(node);
        inner.nodes.len() - 1
    }

    pub fn end(&self, node: usize, end: Result<(Arc<OwnedEvent>, u64), Cause>) {
        let mut inner = lock(&self.0);
        let capture = inner.capture;
        if let Some(node) = inner.nodes.get_mut(node) {
            node.end = end.and_then(|(event, id)| {
                if id == capture {
                    Ok(event)
                } else {
                    Err(Cause::Capture)
                }
            });
        }
    }

    /// Reads the last replay or gives it up, since a launch is about to overwrite it.
    pub fn settle(&self) {
        lock(&self.0).settle();
    }

    /// Marks the stream before a launch. `None` if the graph has no timed call.
    pub fn before_launch(&self, stream: &Stream) -> Option<Result<Fence, Fault>> {
        let mut inner = lock(&self.0);
        let spare = inner.fence.take();
        (!inner.nodes.is_empty()).then(|| {
            let key = stream.key()?;
            if key.device.backend != Backend::Cuda {
                return Err(Fault::Unsupported(
                    "`replay` takes the CUDA stream that the graph is launched on",
                ));
            }
            let (before, after) = match spare.filter(|fence| fence.key == key) {
                Some(fence) => (Some(fence.before), fence.after),
                None => (None, None),
            };
            let context = before
                .as_ref()
                .map_or_else(|| stream.context(key), |it| Ok(it.context.clone()))?;
            let before = mark(&context, key, before)?;
            Ok(Fence {
                key,
                at: Tick::now(),
                before,
                after,
            })
        })
    }

    /// Marks the stream after a launch, and has `admit` count the calls and list their tickets.
    pub fn after_launch(
        self: &Arc<Self>,
        fence: Result<Fence, Fault>,
        admit: impl FnOnce(&[Node], &mut Vec<(usize, Ticket, Option<Trace>)>),
    ) {
        let mut guard = lock(&self.0);
        let inner = &mut *guard;
        // Another thread may have launched the graph meanwhile.
        inner.resolve(Cause::Overwritten);
        admit(&inner.nodes, &mut inner.tickets);
        inner.replays += 1;
        if std::mem::take(&mut inner.is_new) {
            registry::lock().withdraw(&Remark::NotReplayed);
        }
        let closed = fence.and_then(|mut fence| {
            fence.after = Some(mark(&fence.before.context, fence.key, fence.after.take())?);
            Ok(fence)
        });
        match closed {
            Ok(fence) => inner.fence = Some(fence),
            Err(fault) => inner.resolve(fault.into()),
        }
        drop(guard);
        let mut in_flight = lock(&IN_FLIGHT);
        if !in_flight.iter().any(|graph| Arc::ptr_eq(graph, self)) {
            in_flight.push(self.clone());
            drop(in_flight);
            // Otherwise a program that keeps making graphs would pile up the old ones.
            read_abandoned();
        }
    }

    pub(super) fn has_read(&self, replay: u64) -> bool {
        let mut inner = lock(&self.0);
        inner.replays != replay || inner.read()
    }

    pub(super) fn stuck_call(&self) -> Option<RowId> {
        let inner = lock(&self.0);
        let is_complete = |event: &OwnedEvent| {
            bind(&event.context).and_then(|it| it.is_complete(event.handle)) == Ok(true)
        };
        let is_stuck = |node: &Node| {
            is_complete(&node.start) && node.end.as_ref().is_ok_and(|end| !is_complete(end))
        };
        inner
            .tickets
            .iter()
            .rfind(|(node, ..)| is_stuck(&inner.nodes[*node]))
            .map(|(_, ticket, _)| ticket.row)
    }
}

fn mark(
    context: &Arc<dyn crate::backend::Context>,
    key: StreamKey,
    spare: Option<OwnedEvent>,
) -> Result<OwnedEvent, Fault> {
    let bound = bind(context)?;
    bound.check(key.stream)?;
    let handle = bound.record(
        key.stream,
        spare.as_ref().map(|event| event.handle),
        EventFlags::new(),
    )?;
    Ok(spare.unwrap_or_else(|| OwnedEvent {
        context: context.clone(),
        handle,
    }))
}

fn elapsed(from: &OwnedEvent, to: &OwnedEvent) -> Result<f64, Fault> {
    bind(&from.context)?.elapsed(from.handle, to.handle)
}

impl Inner {
    fn settle(&mut self) {
        if !self.read() {
            self.resolve(Cause::Overwritten);
        }
    }

    fn resolve(&mut self, cause: Cause) {
        if !self.tickets.is_empty() {
            let mut registry = registry::lock();
            self.tickets
                .drain(..)
                .for_each(|(_, ticket, _)| registry.add(&ticket.untimed(cause)));
        }
    }

    /// Reads the replay if it has finished, and says whether none is left unread.
    fn read(&mut self) -> bool {
        let Some(
            fence @ Fence {
                after: Some(after), ..
            },
        ) = self.fence.as_ref().filter(|_| !self.tickets.is_empty())
        else {
            return true;
        };
        match bind(&after.context).and_then(|context| context.is_complete(after.handle)) {
            Ok(false) => return false,
            Ok(true) => {
                for (node, ticket, trace) in self.tickets.drain(..) {
                    let sample = match fence.time(&self.nodes[node], after) {
                        Ok((offset, ns)) => {
                            if let Some(trace) = trace {
                                timeline::add_slice(
                                    &ticket,
                                    trace,
                                    offset.map(|offset| (fence.key, offset, ns)),
                                );
                            }
                            ticket.timed(Measured {
                                ns,
                                ..Measured::default()
                            })
                        }
                        Err(cause) => ticket.untimed(cause),
                    };
                    registry::lock().add(&sample);
                }
            }
            Err(fault) => self.resolve(fault.into()),
        }
        true
    }
}

impl Fence {
    /// When a node began, counted from the fence, and how long it took.
    fn time(&self, node: &Node, after: &OwnedEvent) -> Result<(Option<u64>, u64), Cause> {
        let end = node.end.as_ref().map_err(|&cause| cause)?;
        let ns = elapsed(&node.start, end);
        // Events of another context cannot be compared with the fence.
        let mut offset = None;
        if node.key.context == self.key.context {
            let gap = |from, to, otherwise| match elapsed(from, to) {
                Ok(ns @ 0.0..) => Ok(ns as u64),
                Err(Fault::NotReady) => Err(Cause::Overwritten),
                Err(fault @ Fault::Lost(_)) => Err(fault.into()),
                _ => Err(otherwise),
            };
            offset = Some(gap(&self.before, &node.start, Cause::NotLaunched)?);
            gap(end, after, Cause::Overwritten)?;
        }
        Ok((offset, plausible(ns?, Backend::Cuda, self.at)?))
    }
}

/// Each graph that has an unread replay, with that replay's number.
pub(super) fn in_flight() -> Vec<(Arc<Graph>, u64)> {
    read_all();
    let graphs = lock(&IN_FLIGHT).clone();
    graphs
        .into_iter()
        .map(|graph| (graph.clone(), lock(&graph.0).replays))
        .collect()
}

pub(super) fn read_all() {
    read(|_| true);
}

fn read_abandoned() {
    read(|graph| Arc::strong_count(graph) == 1);
    crate::backend::gpu::destroy_released_events();
}

fn read(wanted: impl Fn(&Arc<Graph>) -> bool) {
    let mut in_flight = lock(&IN_FLIGHT);
    in_flight.retain(|graph| !(wanted(graph) && lock(&graph.0).read()));
}
