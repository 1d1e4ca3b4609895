//! A [`Source`] as a stream.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::guarded::{Guarded, caught, fault};
use super::{Source, SourceError};
use crate::backend::{
    DeviceInfo, Effort, Fault, Finished, Handle, SpanId, SpanTime, Spans, Start, Stream, StreamKey,
    Target, Waiting,
};
use crate::report::Backend;

impl Stream {
    /// A stream whose calls are timed by `source`. Make it once and clone it, since each call of
    /// this function gives another stream. [`Source`] has an example.
    pub fn custom(source: impl Source) -> Self {
        let name = caught(|| source.name().to_owned());
        let source = Guarded::new(source);
        super::named(name.as_deref().unwrap_or_default(), |backend| match &name {
            Ok(_) => Self::new(Arc::new(Clock {
                source,
                backend,
                panic: OnceLock::new(),
            })),
            Err(message) => Self::unusable(backend, panicked(backend, message)),
        })
    }
}

fn panicked(clock: Backend, message: &str) -> Fault {
    fault(
        clock,
        &format!("panicked, and was not used again: {message}"),
    )
}

struct Clock<S> {
    source: Guarded<S>,
    backend: Backend,
    /// A source that has panicked may be in any state, and each further panic would print a message.
    panic: OnceLock<Fault>,
}

impl<S: Source> Clock<S> {
    fn ask<R>(&self, question: impl FnOnce(&S) -> Result<R, SourceError>) -> Result<R, Fault> {
        if let Some(&fault) = self.panic.get() {
            return Err(fault);
        }
        match caught(|| question(&self.source).map_err(|error| format!("failed: {error}"))) {
            Ok(answer) => answer.map_err(|what| fault(self.backend, &what)),
            Err(message) => Err(*self.panic.get_or_init(|| panicked(self.backend, &message))),
        }
    }
}

impl<S: Source> Target for Clock<S> {
    fn backend(&self) -> Backend {
        self.backend
    }

    /// The address cannot be reused while the key is, because the spans keep the clock.
    fn key(&self) -> Result<StreamKey, Fault> {
        Ok(super::key(
            self.backend,
            Handle::number(std::ptr::from_ref(self).addr()),
        ))
    }

    fn open(self: Arc<Self>, _key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(Box::new(SourceSpans {
            open: Mutex::default(),
            ended: Mutex::default(),
            ends: AtomicU64::new(0),
            clock: self,
        }))
    }
}

/// None of the program's code, not even a destructor, runs under these locks.
struct SourceSpans<S: Source> {
    open: Mutex<Vec<(SpanId, Guarded<S::Start>)>>,
    ended: Mutex<VecDeque<Ended<S::Span>>>,
    ends: AtomicU64,
    clock: Arc<Clock<S>>,
}

struct Ended<Span> {
    id: SpanId,
    /// How many spans ended before it.
    order: u64,
    span: Guarded<Span>,
}

impl<S: Source> SourceSpans<S> {
    fn take_open(&self, id: SpanId) -> Option<Guarded<S::Start>> {
        let mut open = self.open.lock();
        let at = open.iter().rposition(|(other, _)| *other == id)?;
        Some(open.swap_remove(at).1)
    }
}

impl<S: Source> Spans for SourceSpans<S> {
    fn begin(&self, id: SpanId, _start: Start<'_>) -> Result<(), Fault> {
        let start = Guarded::new(self.clock.ask(S::begin)?);
        self.open.lock().push((id, start));
        Ok(())
    }

    fn end(&self, id: SpanId, _ask_if_started: bool) -> Result<(), Fault> {
        let start = self.take_open(id).ok_or(Fault::NotReady)?;
        let span = Guarded::new(self.clock.ask(|source| source.end(start.into_inner()))?);
        let order = self.ends.fetch_add(1, Ordering::Relaxed);
        self.ended.lock().push_back(Ended { id, order, span });
        Ok(())
    }

    fn cancel(&self, id: SpanId) {
        self.take_open(id);
    }

    /// An unfinished span goes to the back, so that one that never finishes holds up no other.
    fn take_finished(&self, effort: Effort, into: &mut Vec<Finished>) -> Result<Waiting, Fault> {
        let count = self.ended.lock().len().min(effort.limit());
        for _ in 0..count {
            let Some(mut ended) = self.ended.lock().pop_front() else {
                break;
            };
            match self
                .clock
                .ask(|source| source.elapsed(&mut ended.span))
                .transpose()
            {
                Some(time) => {
                    into.push((ended.id, time.map(|it| SpanTime::new(it.as_nanos() as f64))))
                }
                None => self.ended.lock().push_back(ended),
            }
        }
        Ok(Waiting::Helps)
    }

    fn describe(&self) -> DeviceInfo {
        DeviceInfo::default()
    }

    /// A source does not say what has started, so this is the call that should have finished first.
    fn running(&self) -> Option<SpanId> {
        let ended = self.ended.lock();
        ended
            .iter()
            .min_by_key(|ended| ended.order)
            .map(|ended| ended.id)
    }

    fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.clock) == 1
    }
}
