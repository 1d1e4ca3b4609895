//! Gives each launch of a graph events of its own, so that a launch overwrites no times that are unread.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cuda::{self, Cuda};
use super::graph::{self, GraphEvent, TOO_OLD};
use super::replay::GraphSpan;
use crate::backend::events::{EventFlags, OwnedEvent, bind};
use crate::backend::{Fault, Handle, Stream};
use crate::base::Cause;
use crate::report::Backend;

const NODE_TYPE_EVENT_RECORD: c_int = 7;

/// An executable graph, and the graph that it was made from.
pub(crate) struct Executable {
    graph: Handle,
    exec: Handle,
}

/// Where each captured event was in the graph's list of nodes, the last time.
#[derive(Default)]
pub(crate) struct NodePositions(FxHashMap<Handle, usize>);

fn events(spans: &[GraphSpan]) -> impl Iterator<Item = &OwnedEvent> {
    spans
        .iter()
        .flat_map(|span| [&span.start].into_iter().chain(&span.end))
        .map(|it| &*it.event)
}

impl Executable {
    /// # Safety
    ///
    /// `exec` must have been made from `graph`. Both must outlive this value, and be in use by no
    /// other thread meanwhile. `graph` must outlive every later launch of `exec`.
    pub unsafe fn new(graph: Handle, exec: Handle) -> Self {
        Self { graph, exec }
    }

    pub fn launch(&self, stream: &Stream) -> Result<(), Fault> {
        let (key, cuda) = (stream.key()?, cuda::driver()?);
        if key.device.backend() != Backend::Cuda {
            return Err(Fault::Unsupported("a graph is launched on a CUDA stream"));
        }
        let launch = cuda.calls.graph_launch.ok_or(TOO_OLD)?;
        // SAFETY: the graph and the stream are alive.
        cuda.check(cuda.under(key.context, || unsafe { launch(self.exec, key.stream) }))
    }

    /// Spans like the `captured` ones with new events, which live as long as the graph.
    pub fn new_events(&self, captured: &[GraphSpan]) -> Result<Vec<GraphSpan>, Fault> {
        let like = |old: &GraphEvent| {
            let (context, bound) = (old.event.context.clone(), bind(&old.event.context)?);
            let event = Arc::new(OwnedEvent {
                handle: bound.create(EventFlags::new())?,
                context,
            });
            // SAFETY: the promise of `new`.
            unsafe { graph::share(cuda::driver()?, self.graph, &event) }?;
            Ok::<_, Fault>(GraphEvent {
                event,
                capture: old.capture,
            })
        };
        let span = |old: &GraphSpan| {
            let end = match &old.end {
                Ok(end) => Ok(like(end)?),
                Err(cause) => Err(*cause),
            };
            Ok(GraphSpan {
                key: old.key,
                start: like(&old.start)?,
                end,
            })
        };
        captured.iter().map(span).collect()
    }

    /// The node that records each of the `captured` events. The graph is asked every time, since a
    /// new graph can have the handle of an old one.
    pub fn nodes_of(
        &self,
        captured: &[GraphSpan],
        positions: &mut NodePositions,
    ) -> Result<Vec<Handle>, Fault> {
        let (cuda, _bound) = (
            cuda::driver()?,
            events(captured)
                .next()
                .map(|it| bind(&it.context))
                .transpose()?,
        );
        let nodes = self.nodes(cuda)?;
        let find = |positions: &NodePositions| {
            let node = |event: &OwnedEvent| {
                let node = *nodes.get(*positions.0.get(&event.handle)?)?;
                (event_of(cuda, node)? == event.handle).then_some(node)
            };
            events(captured).map(node).collect::<Option<Vec<_>>>()
        };
        let found = find(positions).or_else(|| {
            positions.0 = (nodes.iter().enumerate())
                .filter_map(|(at, &node)| Some((event_of(cuda, node)?, at)))
                .collect();
            find(positions)
        });
        found.ok_or(Fault::Untimed(Cause::NotLaunched))
    }

    /// Has later launches record the events of `spans` at `nodes`.
    pub fn record_into(&self, nodes: &[Handle], spans: &[GraphSpan]) -> Result<(), Fault> {
        let (cuda, _bound) = (
            cuda::driver()?,
            events(spans)
                .next()
                .map(|it| bind(&it.context))
                .transpose()?,
        );
        let set = cuda.calls.set_node_event.ok_or(TOO_OLD)?;
        (nodes.iter().zip(events(spans))).try_for_each(|(&node, event)| {
            // SAFETY: the nodes are the graph's, and it keeps the events alive.
            cuda.check(unsafe { set(self.exec, node, event.handle) })
        })
    }

    fn nodes(&self, cuda: &Cuda) -> Result<Vec<Handle>, Fault> {
        let list = cuda.calls.graph_nodes.ok_or(TOO_OLD)?;
        // SAFETY: the graph is alive, and a null list asks for the count alone.
        let count = cuda.get(0, |out| unsafe { list(self.graph, null_mut(), out) })?;
        let mut nodes = vec![Handle::NULL; count];
        if count > 0 {
            // SAFETY: the list has room for `count` nodes.
            cuda.get(count, |room| unsafe {
                list(self.graph, nodes.as_mut_ptr(), room)
            })?;
        }
        Ok(nodes)
    }
}

/// The event that a node of a living graph records, if it is of that type.
fn event_of(cuda: &Cuda, node: Handle) -> Option<Handle> {
    let (type_of, event_of) = cuda.calls.node_type.zip(cuda.calls.node_event)?;
    // SAFETY: the node is alive, and the pointers are valid for the calls.
    unsafe {
        let records = cuda.get(0, |out| type_of(node, out)) == Ok(NODE_TYPE_EVENT_RECORD);
        records.then(|| cuda.get(Handle::NULL, |out| event_of(node, out)).ok())?
    }
}
