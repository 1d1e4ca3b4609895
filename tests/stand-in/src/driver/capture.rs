//! Stream capture, and the calls that break it.

use super::graph::Graph;
use super::{Driver, Handle, Result, Status, forbidden, thread};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    pub fn new(number: u32) -> Result<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes
            .get(number as usize)
            .copied()
            .ok_or(Status::InvalidValue)
    }
}

pub struct Capture {
    pub id: u64,
    pub graph: Handle,
    pub invalidated: bool,
    pub(super) context: Handle,
    mode: Mode,
    thread: u64,
    /// The stream that began it, then those that joined.
    streams: Vec<Handle>,
}

impl Driver {
    pub fn begin_capture(&mut self, stream: Handle, mode: Mode) -> Result {
        let stream = self.usable_stream(stream)?;
        if self.is_legacy(stream) {
            forbidden("the legacy stream cannot capture");
        }
        if self.streams[stream].capture.is_some() {
            return Err(Status::IllegalState);
        }
        let capture = Capture {
            id: self.new_id(),
            graph: self.graphs.insert(Graph::new()),
            invalidated: false,
            context: self.streams[stream].context,
            mode,
            thread: thread::id(),
            streams: vec![stream],
        };
        self.streams[stream].capture = Some(capture.id);
        self.captures.insert(capture.id, capture);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let stream = self.usable_stream(stream)?;
        let id = self.streams[stream].capture.ok_or(Status::IllegalState)?;
        let capture = &self.captures[&id];
        if capture.streams[0] != stream {
            return Err(Status::CaptureUnmatched);
        }
        if capture.mode != Mode::Relaxed && capture.thread != thread::id() {
            return Err(Status::CaptureWrongThread);
        }
        let capture = self.captures.remove(&id).unwrap();
        for stream in capture.streams {
            self.streams[stream].capture = None;
        }
        if capture.invalidated {
            self.destroy_graph(capture.graph);
            return Err(Status::CaptureInvalidated);
        }
        Ok(capture.graph)
    }

    /// The capture that a stream is in. Asking breaks none.
    pub fn capture_of(&mut self, stream: Handle) -> Result<Option<&Capture>> {
        let stream = self.stream(stream)?;
        self.healthy(self.streams[stream].context)?;
        if !self.captures_blocking(stream).is_empty() {
            return Err(Status::CaptureImplicit);
        }
        Ok(self.streams[stream].capture.map(|id| &self.captures[&id]))
    }

    pub fn capture_status(&mut self, stream: Handle) -> Result<u32> {
        Ok(self
            .capture_of(stream)?
            .map_or(0, |capture| 1 + u32::from(capture.invalidated)))
    }

    /// If `stream` is the legacy stream, the captures that make it unusable.
    fn captures_blocking(&self, stream: Handle) -> Vec<u64> {
        if self.captures.is_empty() || !self.is_legacy(stream) {
            return Vec::new();
        }
        let blocking = &self.contexts[self.streams[stream].context].blocking;
        blocking
            .iter()
            .filter_map(|&other| self.streams[other].capture)
            .collect()
    }

    /// The graph that work on `stream` goes into, if it is capturing.
    pub(super) fn capture_for_work(&mut self, stream: Handle) -> Result<Option<Handle>> {
        let implicit = self.captures_blocking(stream);
        self.invalidate(Status::CaptureImplicit, |capture| {
            implicit.contains(&capture.id)
        })?;
        match self.streams[stream].capture.map(|id| &self.captures[&id]) {
            Some(capture) if capture.invalidated => Err(Status::CaptureInvalidated),
            capture => Ok(capture.map(|capture| capture.graph)),
        }
    }

    pub(super) fn refuse_if_capturing(&mut self, stream: Handle) -> Result {
        self.capture_for_work(stream)?;
        self.invalidate(Status::CaptureUnsupported, |capture| {
            capture.streams.contains(&stream)
        })
    }

    /// `stream` waits for an event that was recorded in the capture `id`.
    pub(super) fn join_capture(&mut self, stream: Handle, id: u64) -> Result {
        match self.streams[stream].capture {
            Some(own) if own == id => Ok(()),
            Some(own) => self.invalidate(Status::CaptureMerge, |capture| {
                [own, id].contains(&capture.id)
            }),
            None => {
                self.captures
                    .get_mut(&id)
                    .ok_or(Status::InvalidValue)?
                    .streams
                    .push(stream);
                self.streams[stream].capture = Some(id);
                Ok(())
            }
        }
    }

    /// The rule of `cuThreadExchangeStreamCaptureMode`. The header gives no list of the calls that
    /// it covers, so here it is every query, wait, elapsed time and synchronous allocation.
    pub fn potentially_unsafe(&mut self) -> Result {
        let (mode, thread) = (thread::CAPTURE_MODE.get(), thread::id());
        self.invalidate(Status::CaptureUnsupported, |capture| {
            let own = capture.thread == thread && capture.mode != Mode::Relaxed;
            match mode {
                Mode::Global => own || capture.mode == Mode::Global,
                Mode::ThreadLocal => own,
                Mode::Relaxed => false,
            }
        })
    }

    /// Fails with `status` if the call breaks any capture.
    pub(super) fn invalidate(
        &mut self,
        status: Status,
        broken: impl Fn(&Capture) -> bool,
    ) -> Result {
        let mut result = Ok(());
        for capture in self.captures.values_mut().filter(|capture| broken(capture)) {
            capture.invalidated = true;
            result = Err(status);
        }
        result
    }
}
