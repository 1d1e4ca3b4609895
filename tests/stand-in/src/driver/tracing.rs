//! What the driver tells a profiler.

use std::ffi::CStr;

use super::schedule::Work;
use super::{Driver, Handle, Moment};

/// What a piece of work is, to a profiler.
#[derive(Clone, Copy)]
pub enum Label {
    Kernel(&'static CStr),
    /// With CUPTI's number for its direction.
    Copy(u8),
    Fill,
}

pub struct Activity {
    pub label: Label,
    pub device: usize,
    pub stream: u64,
    /// Its node in an executable graph, or zero.
    pub node: Handle,
    pub ns: u64,
    pub end: Moment,
}

pub enum News {
    Queued(Activity),
    NodeCreated(Handle),
    NodeCloned { original: Handle, node: Handle },
}

impl Driver {
    pub(super) fn tell(&mut self, news: News) {
        if let Some(told) = &mut self.news {
            told.push(news);
        }
    }

    /// Queues work that a profiler may hear of. A hold counts as taking no time.
    pub(super) fn run(&mut self, stream: Handle, work: Work, label: Option<Label>, node: Handle) {
        if let Some(card) = self.card.filter(|_| label.is_some()) {
            self.enqueue(stream, Work::Timed(card.gap_ns, None), None);
        }
        let ns = if let Work::Timed(ns, _) = work { ns } else { 0 };
        let end = self.enqueue(stream, work, None);
        let stream = &self.streams[stream];
        let (device, stream) = (self.contexts[stream.context].device, stream.id);
        if let Some(label) = label {
            self.tell(News::Queued(Activity {
                label,
                device,
                stream,
                node,
                ns,
                end,
            }));
        }
    }
}
