//! Timed calls that become part of a graph, and their counting at each replay.

use std::sync::Arc;

use parking_lot::Mutex;

use super::admit::Opening;
use super::close::Ending;
use super::frame::Start;
use super::thread::{self, Local};
use super::{Call, muted};
use crate::backend::gpu::graph::GraphEvent;
use crate::backend::gpu::replay::{GraphSpan, Launch, Replay};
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
    nodes: Vec<Node>,
    latest: Option<Arc<Replay>>,
}

/// A captured call on one stream.
struct Node {
    /// Tells the call from the others.
    call: u64,
    /// The captured call that this one was made in.
    caller: Option<u64>,
    site: &'static Site,
    label: Option<Box<str>>,
    source: StreamSource,
    work: Work,
    span: GraphSpan,
}

fn not_replayed() -> Note {
    Note::new(
        NoteKind::Capture,
        "Calls were captured with `GraphTimers`, and count only when the graph is launched through its `replay`. That has not happened yet.",
    )
}

impl Graph {
    /// Runs `work` with its captured calls going into this graph.
    pub fn capture<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<Option<Arc<Graph>>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                self.0
                    .take()
                    .map(|previous| thread::with(|local| local.capturing = previous));
            }
        }

        let _restore = Restore(thread::with(|local| {
            // Otherwise a program that keeps capturing would pile up the events of its old graphs.
            if !State::load().has(State::FINAL) {
                backend::tidy();
            }
            local.capturing.replace(self.clone())
        }));
        work()
    }

    /// Runs `launch`, and counts the graph's calls once more.
    pub fn replay<R>(&self, stream: &Stream, launch: impl FnOnce() -> R) -> R {
        let began = Tick::now();
        let before = (!State::load().has(State::FINAL)).then(|| {
            muted(|| {
                backend::tidy();
                let captured = self.0.lock();
                captured.latest.as_ref().inspect(|latest| latest.settle());
                let counts = State::load().has(State::TIMING) && !captured.nodes.is_empty();
                counts.then(|| Launch::begin(stream))
            })
        });
        let result = launch();
        if let Some(before) = before
            .flatten()
            .filter(|_| !State::load().has(State::FINAL))
        {
            thread::with(|local| {
                let mut captured = self.0.lock();
                let spans = captured
                    .nodes
                    .iter()
                    .map(|node| node.span.clone())
                    .collect();
                let replay = Replay::new(before, stream, spans);
                match captured.latest.replace(replay.clone()) {
                    // Another thread may have launched the graph meanwhile.
                    Some(earlier) => earlier.settle(),
                    None => registry::current().remove_note(&not_replayed()),
                }
                local.count_replay(&captured.nodes, &replay, stream.key().ok(), began);
            });
        }
        result
    }

    /// Gives a node its end mark on this stream, or the cause for its having none.
    pub(super) fn end_node(&self, node: usize, stream: Result<(&Stream, StreamKey), Cause>) {
        let end = stream.and_then(|(stream, key)| Ok(GraphEvent::record(stream, key)?));
        if let Some(Node { span, .. }) = self.0.lock().nodes.get_mut(node) {
            let is_same_capture = |end: &GraphEvent| end.capture == span.start.capture;
            span.end = end.and_then(|end| Some(end).filter(is_same_capture).ok_or(Cause::Capture));
        }
    }
}

impl Local {
    /// Begins a call on a stream that is being captured. A new capture replaces the graph's last.
    #[cold]
    pub fn begin_node(
        &mut self,
        call: &Opening,
        stream: &Stream,
        key: StreamKey,
    ) -> Result<Start, Cause> {
        let graph = self.capturing.clone().ok_or(Cause::Capture)?;
        let start = GraphEvent::record(stream, key)?;
        let mut open = self
            .device_timings
            .iter()
            .rev()
            .filter(|it| it.timing.serial != call.serial);
        let caller = open
            .find(|it| matches!(&it.start, Start::Node(other, _) if Arc::ptr_eq(other, &graph)));

        let mut captured = graph.0.lock();
        if captured
            .nodes
            .first()
            .is_none_or(|first| first.span.start.capture != start.capture)
        {
            std::mem::take(&mut *captured)
                .latest
                .inspect(|latest| latest.settle());
            self.log.registry.add_note(not_replayed());
        }
        captured.nodes.push(Node {
            call: thread::trace_id(call.serial),
            caller: caller.map(|caller| thread::trace_id(caller.timing.serial)),
            site: call.site,
            label: self.log.registry.tree.label_text(call.label).map(Box::from),
            source: call.source,
            work: call.work,
            span: GraphSpan {
                key,
                start,
                end: Err(Cause::Capture),
            },
        });
        let node = captured.nodes.len() - 1;
        drop(captured);
        Ok(Start::Node(graph, node))
    }

    /// Opens and closes each captured call as it was nested, under the innermost open call.
    fn count_replay(
        &mut self,
        nodes: &[Node],
        replay: &Arc<Replay>,
        launched_on: Option<StreamKey>,
        began: Tick,
    ) {
        // What was captured from the graph's first stream now runs on the stream of the launch.
        let captured_on = nodes.first().map(|first| first.span.key);
        let key_now = |key: StreamKey| {
            launched_on
                .filter(|now| Some(key) == captured_on && now.device == key.device)
                .unwrap_or(key)
        };
        let (mut open, mut index) = (Vec::new(), 0);
        for streams in nodes.chunk_by(|a, b| a.call == b.call) {
            let node = &streams[0];
            self.close_replayed(&mut open, node.caller);
            let describe = |call: &mut Call<'_>| {
                for (index, node) in (index..).zip(streams) {
                    call.option(Some(replay.stream(index, key_now(node.span.key))));
                }
                node.label.as_ref().inspect(|label| call.label(label));
                (call.source, call.work, call.began) = (node.source, node.work, Some(began));
            };
            let opened = self.open(node.site, describe, None);
            open.extend(opened.map(|opened| (node.call, opened.serial())));
            index += streams.len();
        }
        self.close_replayed(&mut open, None);
    }

    /// Closes the replayed calls, each given with its serial number, that are inside `caller`.
    fn close_replayed(&mut self, open: &mut Vec<(u64, u64)>, caller: Option<u64>) {
        while let Some((_, serial)) = open.pop_if(|(call, _)| Some(*call) != caller) {
            self.close(&Ending::new(serial, Tick::now(), State::load()));
        }
    }
}
