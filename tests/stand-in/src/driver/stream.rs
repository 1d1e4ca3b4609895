//! Streams, and the order that they put on work.

use std::collections::VecDeque;

use super::clock::now;
use super::graph::Op;
use super::schedule::{Piece, Work};
use super::tracing::Label;
use super::{Driver, Handle, Moment, Result, Status, forbidden, thread};

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;

/// Whether a hardware queue is of high priority, and its number among those that are alike.
pub(super) type Queue = (bool, usize);

pub struct Stream {
    pub context: Handle,
    pub id: u64,
    /// False for the legacy and per-thread streams.
    pub created: bool,
    blocking: bool,
    /// The end of all its work so far.
    tail: Moment,
    /// The ends of its latest pieces of work, if launches block on a full queue.
    latest: VecDeque<Moment>,
    queue: Option<Queue>,
    /// Whether a kernel has been queued since the last fence.
    pub(super) dirty: bool,
    pub(super) capture: Option<u64>,
    pub(super) green: Option<super::green::Origin>,
}

impl Driver {
    pub(super) fn add_stream(&mut self, context: Handle, blocking: bool, created: bool) -> Handle {
        let (id, tail) = (self.new_id(), Moment::past());
        let stream = self.streams.insert(Stream {
            context,
            id,
            created,
            blocking,
            tail,
            latest: VecDeque::new(),
            queue: self.least_used_queue(context, false),
            dirty: false,
            capture: None,
            green: None,
        });
        if blocking {
            self.contexts[context].blocking.push(stream);
        }
        stream
    }

    fn least_used_queue(&self, context: Handle, urgent: bool) -> Option<Queue> {
        let users = |queue: &Queue| {
            let streams = self.streams.iter();
            streams
                .filter(|(_, stream)| (stream.context, stream.queue) == (context, Some(*queue)))
                .count()
        };
        (0..self.hardware_queues?)
            .map(|number| (urgent, number))
            .min_by_key(users)
    }

    /// A lower `priority` is more urgent.
    pub fn create_stream(&mut self, flags: u32, priority: i32) -> Result<Handle> {
        if flags > NON_BLOCKING {
            return Err(Status::InvalidValue);
        }
        let context = self.usable_context()?;
        let queue = self.least_used_queue(context, priority < 0);
        let stream = self.add_stream(context, flags != NON_BLOCKING, true);
        self.streams[stream].queue = queue;
        self.adopt_into_current_green(stream);
        Ok(stream)
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        if handle <= PER_THREAD {
            forbidden("a default stream cannot be destroyed");
        }
        let stream = self.streams.remove(handle);
        if stream.blocking {
            self.contexts[stream.context]
                .blocking
                .retain(|&other| other != handle);
        }
        self.healthy(stream.context)
    }

    /// The stream that a caller means: handles 0, 1 and 2 belong to whichever context is current.
    pub fn stream(&mut self, handle: Handle) -> Result<Handle> {
        let green = self
            .current_green()
            .map(|green| self.greens[green].default_stream);
        match handle {
            PER_THREAD if green.is_some() => Err(Status::InvalidHandle),
            0 | LEGACY if green.is_some() => Ok(green.unwrap()),
            0 | LEGACY => Ok(self.contexts[self.current()?].legacy),
            PER_THREAD => {
                let context = self.current()?;
                if let Some(&stream) = self.contexts[context].per_thread.get(&thread::id()) {
                    return Ok(stream);
                }
                let stream = self.add_stream(context, true, false);
                self.contexts[context]
                    .per_thread
                    .insert(thread::id(), stream);
                Ok(stream)
            }
            _ => Ok(handle),
        }
    }

    /// As [`Self::stream`], for a call that needs a current context and a sound stream.
    pub fn usable_stream(&mut self, handle: Handle) -> Result<Handle> {
        let stream = self.stream(handle)?;
        let context = self.streams[stream].context;
        self.current()?;
        self.attached(stream)?;
        self.healthy(context).map(|()| stream)
    }

    pub(super) fn is_legacy(&self, stream: Handle) -> bool {
        self.contexts[self.streams[stream].context].legacy == stream
    }

    /// What new work on `stream` would wait for.
    fn earlier_work(&self, handle: Handle) -> Vec<Moment> {
        let stream = &self.streams[handle];
        let context = &self.contexts[stream.context];
        let others = match () {
            () if handle == context.legacy => &context.blocking[..],
            () if stream.blocking => std::slice::from_ref(&context.legacy),
            () => &[],
        };
        others
            .iter()
            .chain([&handle])
            .map(|&other| self.streams[other].tail.clone())
            .collect()
    }

    /// Queues work, or adds it to the graph if the stream is capturing.
    pub(super) fn submit(&mut self, stream: Handle, work: Work, label: Option<Label>) -> Result {
        match self.capture_for_work(stream)? {
            Some(graph) => self.add_node(graph, Op::Work(work, label)),
            None => {
                self.streams[stream].dirty = true;
                self.run(stream, work, label, 0);
            }
        }
        Ok(())
    }

    pub(super) fn enqueue(
        &mut self,
        stream: Handle,
        work: Work,
        also_after: Option<Moment>,
    ) -> Moment {
        let mut after = self.earlier_work(stream);
        after.extend(also_after);
        let end = Moment::unknown();
        let context = &mut self.contexts[self.streams[stream].context];
        if let Some(queue) = self.streams[stream].queue {
            after.extend(context.queues.insert(queue, end.clone()));
        }
        let fault = context.fault.clone();
        let piece = Piece {
            work,
            submitted: now() + self.latency_ns,
            after,
            end: end.clone(),
            fault,
        };
        self.schedule.submit(piece, &self.clock);
        let stream = &mut self.streams[stream];
        stream.tail = end.clone();
        if let Some(depth) = self.queue_depth {
            stream.latest.push_front(end.clone());
            stream.latest.truncate(depth + 1);
        }
        end
    }

    /// The context of a stream and the work that must end before a launch on it returns, if any.
    pub fn overflow(&mut self, handle: Handle) -> Option<(Handle, Vec<Moment>)> {
        let (depth, stream) = (self.queue_depth?, self.stream(handle).ok()?);
        let stream = &self.streams[stream];
        Some((stream.context, vec![stream.latest.get(depth)?.clone()]))
    }

    /// The context of a stream and the work that a query or a wait on it is about.
    pub fn stream_work(&mut self, handle: Handle) -> Result<(Handle, Vec<Moment>)> {
        let stream = self.usable_stream(handle)?;
        self.refuse_if_capturing(stream)?;
        self.potentially_unsafe()?;
        Ok((self.streams[stream].context, self.earlier_work(stream)))
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        let (_, work) = self.stream_work(handle)?;
        work.iter()
            .all(Moment::has_passed)
            .then_some(())
            .ok_or(Status::NotReady)
    }

    /// The current context and all its work.
    pub fn context_work(&mut self) -> Result<(Handle, Vec<Moment>)> {
        let context = self.usable_context()?;
        self.invalidate(Status::CaptureUnsupported, |capture| {
            capture.context == context
        })?;
        let streams = self
            .streams
            .iter()
            .filter(|(_, stream)| stream.context == context);
        Ok((
            context,
            streams.map(|(_, stream)| stream.tail.clone()).collect(),
        ))
    }
}
