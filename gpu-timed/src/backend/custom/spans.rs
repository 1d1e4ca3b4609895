//! A [`Source`] as a stream.

use std::sync::{Arc, OnceLock};

use super::guarded::{Guarded, caught, fault};
use super::{Source, SourceError};
use crate::backend::{
    Abilities, DeviceInfo, Effort, Fault, Handle, Marks, Reading, SpanTime, Spans, Start, Stream,
    StreamKey, Target,
};
use crate::report::Backend;

impl Stream {
    /// A stream whose calls are timed by `source`. Make it once and clone it, since each call of
    /// this function gives another stream. [`Source`] has an example.
    pub fn custom(source: impl Source) -> Self {
        let name = caught(|| source.name().to_owned());
        let source = Guarded::new(source);
        super::named(name.as_deref().unwrap_or_default(), |backend| match &name {
            Ok(_) => Self::new(Arc::new(SourceStream {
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

struct SourceStream<S> {
    source: Guarded<S>,
    backend: Backend,
    /// A source that has panicked may be in any state, and each further panic would print a message.
    panic: OnceLock<Fault>,
}

impl<S: Source> SourceStream<S> {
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

impl<S: Source> Target for SourceStream<S> {
    fn backend(&self) -> Backend {
        self.backend
    }

    /// The address cannot be reused while the key is, because the lane keeps this value.
    fn key(&self) -> Result<StreamKey, Fault> {
        Ok(super::key(
            self.backend,
            Handle::number(std::ptr::from_ref(self).addr()),
        ))
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            finishes_in_order: false,
            is_programs_own: true,
            has_floor: false,
            ..Abilities::EVENTS
        }
    }

    fn open(self: Arc<Self>, _key: StreamKey) -> Result<Box<dyn Spans>, Fault> {
        Ok(Box::new(SourceSpans(self)))
    }
}

struct SourceSpans<S>(Arc<SourceStream<S>>);

/// What a source has given for one span: the first while it is open, and the second after that.
type Given<S> = (
    Option<Guarded<<S as Source>::Start>>,
    Option<Guarded<<S as Source>::Span>>,
);

impl<S: Source> Spans for SourceSpans<S> {
    fn begin(&self, marks: &mut Marks, _start: Start<'_>) -> Result<(), Fault> {
        let (start, _) = marks.state::<Given<S>>();
        *start = Some(Guarded::new(self.0.ask(S::begin)?));
        Ok(())
    }

    fn end(&self, marks: &mut Marks, _ask_if_started: bool) -> Result<(), Fault> {
        let (start, span) = marks.state::<Given<S>>();
        let start = start.take().ok_or(Fault::NotReady)?;
        *span = Some(Guarded::new(
            self.0.ask(|source| source.end(start.into_inner()))?,
        ));
        Ok(())
    }

    fn cancel(&self, marks: &mut Marks) {
        *marks.state::<Given<S>>() = (None, None);
    }

    fn read(&self, _: Effort, batch: &mut [&mut Marks], into: &mut [Reading]) -> Result<(), Fault> {
        for (marks, reading) in batch.iter_mut().zip(into) {
            let (_, span) = marks.state::<Given<S>>();
            let time =
                (span.as_mut()).and_then(|span| self.0.ask(|it| it.elapsed(span)).transpose());
            *reading = time.map(|time| Ok(SpanTime::new(time?.as_nanos() as f64)));
            span.take_if(|_| reading.is_some());
        }
        Ok(())
    }

    fn describe(&self) -> DeviceInfo {
        DeviceInfo::default()
    }

    /// A source does not say what it has started.
    fn may_be_running(&self, _: &mut Marks) -> bool {
        true
    }

    fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
