//! Timed calls that become part of a graph, and their counting at each replay.

use std::sync::Arc;

use super::muted;
use super::open::Opening;
use super::thread::{self, Local, Start};
use crate::Stream;
use crate::backend::{OwnedEvent, StreamKey, bind, gpu};
use crate::clock::Tick;
use crate::collect::{Graph, Node, Trace};
use crate::path::{PathId, Step};
use crate::registry::{Cause, Place, Ticket, Work};
use crate::state::{self, State};

/// The graph that this thread's captured calls go into.
pub(super) type Recording = Arc<Graph>;

/// Runs `work` with its captured calls going into `graph`.
pub(crate) fn capture_into<R>(graph: &Arc<Graph>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Option<Recording>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            if let Some(previous) = self.0.take() {
                thread::with(|local| local.recording = previous);
            }
        }
    }

    // Otherwise a program that keeps capturing would pile up the events of its old graphs.
    if !State::load().has(State::FINAL) {
        muted(gpu::destroy_released_events);
    }
    let _restore = Restore(thread::with(|local| local.recording.replace(graph.clone())));
    work()
}

fn record(stream: &Stream, key: StreamKey) -> Result<(Arc<OwnedEvent>, u64), Cause> {
    let context = stream.context(key)?;
    let _bound = bind(&context)?;
    Ok(context.clone().record_in_graph(key.stream)?)
}

pub(super) fn end_node(graph: &Graph, node: usize, stream: &Stream, key: StreamKey) {
    graph.end(node, record(stream, key));
}

impl Local {
    /// Begins a call on a stream that is being captured.
    #[cold]
    pub fn begin_node(
        &mut self,
        opening: Opening,
        stream: &Stream,
        key: StreamKey,
        work: Work,
    ) -> Result<Start, Cause> {
        let graph = self.recording.clone().ok_or(Cause::Capture)?;
        let (start, capture) = record(stream, key)?;
        let mut callers = self
            .legs
            .iter()
            .rev()
            .filter(|leg| leg.timing.serial != opening.serial);
        let caller = callers.find_map(|leg| match &leg.start {
            Start::Node(other, node) if Arc::ptr_eq(other, &graph) => Some(*node),
            _ => None,
        });
        let (Step { site, label, .. }, source) = (opening.step, opening.place.source);
        let node = graph.add(
            capture,
            Node {
                call: thread::trace_id(opening.serial),
                site,
                label,
                source,
                key,
                work,
                caller,
                start,
                end: Err(Cause::Capture),
            },
        );
        Ok(Start::Node(graph, node))
    }

    /// Counts a replay's calls as callees of the innermost open call.
    fn admit(
        &mut self,
        nodes: &[Node],
        replayed_on: u64,
        began: Tick,
        tickets: &mut Vec<(usize, Ticket, Option<Trace>)>,
    ) {
        let (callers, traced) = (self.frames.len(), self.state().has(State::TRACE));
        let calls = nodes.chunk_by(|a, b| a.call == b.call);
        let legs = calls.flat_map(|legs| (0..legs.len()).map(move |leg| (legs, leg)));
        let mut serial = 0;
        // Each node's frame goes on the stack for a moment, where its callees find it by index.
        for (index, (legs, leg)) in legs.enumerate() {
            let node = &legs[leg];
            if leg == 0 {
                serial = self.serial.next();
            }
            let (caller, stream) = match node.caller {
                Some(caller) => (callers + caller + 1, node.key.digest()),
                None => (callers, replayed_on),
            };
            let parent = self.frames[..caller]
                .last()
                .map_or(PathId::ROOT, |frame| frame.path);
            let opening = Opening {
                serial,
                step: Step {
                    parent,
                    site: node.site,
                    label: node.label,
                },
                place: Place {
                    device: node.key.device,
                    source: node.source,
                    is_async: false,
                },
                callers: caller,
            };
            let slot = self.slots.get(opening.step, opening.place);
            let account = &slot.account;
            // The streams of one device share a row, in which the call counts once.
            let shares_row = |other: &&Node| other.key.device == node.key.device;
            let ticket = Ticket {
                began,
                parts: legs.iter().filter(shares_row).count() as u16,
                ..opening.ticket(account, &self.frames, stream, node.work)
            };
            self.frames.push(opening.frame(account, node.key.digest()));
            if account.folded.is_some() {
                self.count_folded(opening);
                continue;
            }
            if legs[..leg].iter().find(shares_row).is_none() {
                slot.count(true);
            }
            tickets.push((
                index,
                ticket,
                traced.then(|| self.trace(thread::trace_id(opening.serial), 0)),
            ));
        }
        self.frames.truncate(callers);
    }
}

/// Runs `launch`, and counts the graph's calls once more.
pub(crate) fn replay<R>(graph: &Arc<Graph>, stream: &Stream, launch: impl FnOnce() -> R) -> R {
    if State::load().has(State::FINAL) {
        return launch();
    }
    let began = Tick::now();
    let fence = muted(|| {
        graph.settle();
        State::load()
            .has(State::TIMING)
            .then(|| graph.before_launch(stream))
            .flatten()
    });
    let result = launch();
    if let Some(fence) = fence.filter(|_| !state::is_forked()) {
        let replayed_on = stream.key().map_or(u64::MAX, |key| key.digest());
        thread::with(|local| {
            graph.after_launch(fence, |nodes, tickets| {
                local.admit(nodes, replayed_on, began, tickets)
            })
        });
    }
    result
}
