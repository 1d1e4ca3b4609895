//! Timed calls that become part of a graph, and their counting at each replay.

use std::sync::Arc;

use parking_lot::Mutex;

use super::close::close;
use super::ending::Ending;
use super::frame::Frame;
use super::thread::{self, Local};
use super::{Call, muted, open};
use crate::backend::gpu::executable::Executable;
use crate::backend::gpu::graph::GraphEvent;
use crate::backend::gpu::replay::{EventSets, GraphSpan, Launch, Replay};
use crate::backend::{self, Stream, StreamKey};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::registry::site::Site;
use crate::registry::{self, Work};
use crate::report::{Note, NoteKind, StreamSource};

/// The timed calls inside one captured graph.
#[derive(Default)]
pub(crate) struct Graph(Mutex<Captured>);

#[derive(Default)]
struct Captured {
    /// In the order in which the calls began. Those of one call follow each other.
    nodes: Vec<CapturedCall>,
    /// One for each node.
    spans: Vec<GraphSpan>,
    events: EventSets,
    has_replayed: bool,
}

/// A captured call on one stream.
struct CapturedCall {
    /// Tells the call from the others.
    call: u64,
    /// The captured call that this one was made in.
    caller: Option<u64>,
    site: &'static Site,
    label: Option<Box<str>>,
    source: StreamSource,
    work: Work,
}

fn not_replayed() -> Note {
    Note::new(
        NoteKind::Capture,
        "Calls were captured with `GraphTimers`, and count only when the graph is launched through its `launch` or `replay`. That has not happened yet.",
    )
}

impl Graph {
    /// Runs `work` with its captured calls going into this graph.
    pub fn capture<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        backend::see_capture();
        // Otherwise a program that keeps capturing would pile up the events of its old graphs.
        thread::unless_final(|_| backend::tidy());
        let previous = thread::with(|local| local.capturing.replace(self.clone()));
        scopeguard::defer!(previous.map(|it| thread::with(|local| local.capturing = it)););
        work()
    }

    /// Runs `launch`, and counts the graph's calls once more. With `graph`, the launch gets events of its own.
    pub fn replay<R>(
        &self,
        stream: &Stream,
        graph: Option<&Executable>,
        launch: impl FnOnce() -> R,
    ) -> R {
        let began = Tick::now();
        let before = (!State::load().has(State::FINAL)).then(|| {
            muted(|| {
                backend::tidy();
                let Captured { spans, events, .. } = &mut *self.0.lock();
                let turned = graph
                    .filter(|_| !spans.is_empty())
                    .map_or(Ok(()), |graph| events.turn(graph, spans));
                events.settle();
                let counts = State::load().has(State::TIMING) && !spans.is_empty();
                counts.then(|| turned.and_then(|()| Launch::begin(stream)))
            })
        });
        let result = launch();
        if let Some(before) = before.flatten() {
            thread::unless_final(|local| {
                let captured = &mut *self.0.lock();
                let replay = captured.events.launched(before, stream, &captured.spans);
                if !std::mem::replace(&mut captured.has_replayed, true) {
                    registry::current().remove_note(&not_replayed());
                }
                count_replay(local, captured, &replay, stream.key().ok(), began);
            });
        }
        result
    }

    /// Gives a node its end mark on this stream, or the cause for its having none.
    pub(super) fn end_node(&self, node: usize, stream: Result<(&Stream, StreamKey), Cause>) {
        let end = stream.and_then(|(stream, key)| Ok(GraphEvent::record(stream, key)?));
        if let Some(span) = self.0.lock().spans.get_mut(node) {
            let is_same_capture = |end: &GraphEvent| end.capture == span.start.capture;
            span.end = end.and_then(|end| Some(end).filter(is_same_capture).ok_or(Cause::Capture));
        }
    }
}

/// Begins a call on a stream that is being captured. A new capture replaces the graph's last.
#[cold]
pub(super) fn begin_node(
    call: &Call<'_>,
    stream: &Stream,
    key: StreamKey,
) -> Result<(Arc<Graph>, usize), Cause> {
    let graph = call.local.capturing.clone().ok_or(Cause::Capture)?;
    let start = GraphEvent::record(stream, key)?;
    let is_in_graph = |frame: &&Frame| {
        let node = frame.node.as_ref();
        frame.serial != call.serial && node.is_some_and(|(other, _)| Arc::ptr_eq(other, &graph))
    };
    let caller = call.local.frames.iter().rfind(is_in_graph);

    let (mut captured, registry) = (graph.0.lock(), &call.local.log.registry);
    if (captured.spans.first()).is_none_or(|first| first.start.capture != start.capture) {
        std::mem::take(&mut *captured).events.settle();
        registry.add_note(not_replayed());
    }
    captured.nodes.push(CapturedCall {
        call: thread::trace_id(call.serial),
        caller: caller.map(|caller| thread::trace_id(caller.serial)),
        site: call.site,
        label: registry.tree.label_text(call.label).map(Box::from),
        source: call.source,
        work: call.work,
    });
    captured.spans.push(GraphSpan {
        key,
        start,
        end: Err(Cause::Capture),
    });
    let node = captured.nodes.len() - 1;
    drop(captured);
    Ok((graph, node))
}

/// Opens and closes each captured call as it was nested, under the innermost open call.
fn count_replay(
    local: &mut Local,
    Captured { nodes, spans, .. }: &Captured,
    replay: &Arc<Replay>,
    launched_on: Option<StreamKey>,
    began: Tick,
) {
    // What was captured from the graph's first stream now runs on the stream of the launch.
    let captured_on = spans.first().map(|first| first.key);
    let key_now = |key: StreamKey| {
        launched_on
            .filter(|now| Some(key) == captured_on && now.device == key.device)
            .unwrap_or(key)
    };
    let (mut open, mut index) = (Vec::new(), 0);
    for streams in nodes.chunk_by(|a, b| a.call == b.call) {
        let node = &streams[0];
        close_replayed(local, &mut open, node.caller);
        let mut call = Call::new(local, node.site);
        call.describe(|call| {
            for (index, span) in spans.iter().enumerate().skip(index).take(streams.len()) {
                call.option(Some(replay.stream(index, key_now(span.key))));
            }
            node.label.as_ref().inspect(|label| call.name(label));
            (call.source, call.work, call.began) = (node.source, node.work, Some(began));
        });
        let opened = open::open(&mut call);
        open.extend(opened.map(|opened| (node.call, opened.serial())));
        index += streams.len();
    }
    close_replayed(local, &mut open, None);
}

/// Closes the replayed calls, each given with its serial number, that are inside `caller`.
fn close_replayed(local: &mut Local, open: &mut Vec<(u64, u64)>, caller: Option<u64>) {
    while let Some((_, serial)) = open.pop_if(|(call, _)| Some(*call) != caller) {
        close(local, Ending::new(serial, Tick::now()));
    }
}
