//! What ROCm does that its header does not say, as `hip_event.cpp` and `hip_stream.cpp` show it.

use super::schedule::Work;
use super::{Driver, Handle, Moment, Result, Status, forbidden};
use crate::FENCE_NS;

const DISABLE_SYSTEM_FENCE: u32 = 0x2000_0000;

impl Driver {
    /// The major version.
    pub fn rocm(&self) -> i32 {
        self.version.unwrap_or(6)
    }

    /// An event fences unless it is told not to, and 5.2 does not know that flag.
    pub fn create_hip_event(&mut self, flags: u32) -> Result<Handle> {
        let known = if self.rocm() > 5 {
            DISABLE_SYSTEM_FENCE
        } else {
            0
        };
        let event = self.create_event(flags & !known)?;
        self.events[event].fences = flags & DISABLE_SYSTEM_FENCE == 0;
        Ok(event)
    }

    pub(super) fn fence(&mut self, stream: Handle) {
        self.fences += 1;
        self.streams[stream].dirty = false;
        self.enqueue(stream, Work::Timed(FENCE_NS, None), None);
    }

    /// After a kernel, the query queues a fence and then answers for that.
    pub fn query_hip_stream(&mut self, handle: Handle) -> Result {
        self.stream_work(handle)?;
        let stream = self.stream(handle)?;
        if self.streams[stream].dirty {
            self.fence(stream);
        }
        self.query_stream(handle)
    }

    /// Destroying a stream queues a marker and waits for it. Gives the context and that marker.
    pub fn destroy_hip_stream(&mut self, stream: Handle) -> Result<(Handle, Vec<Moment>)> {
        let context = self.streams[stream].context;
        let marker = self.enqueue(stream, Work::Timed(0, None), None);
        self.destroy_stream(stream)
            .map(|()| (context, vec![marker]))
    }

    /// It destroys the current device's streams and forgets all memory. Events stay.
    pub fn reset_hip_device(&mut self) -> Result {
        let context = self.current()?;
        let streams = self
            .streams
            .iter()
            .filter(|(_, it)| it.created && it.context == context);
        self.allocations.clear();
        Vec::from_iter(streams.map(|(handle, _)| handle))
            .into_iter()
            .try_for_each(|stream| self.destroy_stream(stream))
    }

    /// From 6.2 on, a query or a wait first looks at the stream that the event was last recorded
    /// on, however long ago that was.
    pub fn follow_to_stream(&mut self, event: Handle) -> Result {
        let Some((stream, id)) = self.events[event].stream.filter(|_| self.rocm() > 5) else {
            return Ok(());
        };
        let Some(stream) = self.streams.get(stream).filter(|live| live.id == id) else {
            forbidden("the event's stream was destroyed, so this reads freed memory");
        };
        let id = stream.capture;
        self.invalidate(Status::CapturedEvent, |capture| Some(capture.id) == id)
    }
}
