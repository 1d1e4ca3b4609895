//! Device times for programs that already have `tracing` spans.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::backend::{AsStream, Stream};
use crate::base::clock::Tick;
use crate::runtime;
use crate::scope::{Guard, Tentative};

thread_local! {
    static THREAD: RefCell<Thread> = const { RefCell::new(Thread { entered: Vec::new(), just_left: None }) };
}

/// A span, with the address of the layer that saw it.
type Key = (usize, Id);

struct Thread {
    /// The spans that the thread is in, innermost last, each with when it was entered if it is timed.
    entered: Vec<(Key, Option<Tick>, Guard)>,
    /// The span that the thread has left and done nothing since. If it closes now, that entry only
    /// dropped its future.
    just_left: Option<(Key, Tentative)>,
}

/// What the layers keep in a span.
#[derive(Default)]
struct SpanData {
    /// The values of the fields that are labels, by name.
    labels: Vec<(&'static str, Arc<str>)>,
    /// How many entries have ended, and the host's nanoseconds in the shortest.
    entries: Mutex<(u64, u64)>,
}

impl SpanData {
    /// Gives the entries before this one.
    fn add_entry(&self, ns: u64) -> (u64, u64) {
        let mut entries = self.entries.lock();
        let (count, shortest_ns) = *entries;
        std::mem::replace(
            &mut entries,
            (count + 1, if count == 0 { ns } else { shortest_ns.min(ns) }),
        )
    }
}

/// A `tracing` layer for which each enter-to-exit of a span is a timed call, under whatever span or
/// timed call the thread had entered before. Spans that are made in one place share a row.
/// Where a report has several spans of one name, each shows its module, as in `attention::forward`,
/// or else its place, as in `forward (model.rs:42)`.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// # let stream = gpu_timed::mock::Clock::new().stream(0);
/// let layer = gpu_timed::Layer::new().stream(&stream).label("phase");
/// tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
///     tracing::info_span!("attention", phase = "decode").in_scope(|| ())
/// });
/// assert_eq!(gpu_timed::snapshot().rows[0].path, ["attention [decode]"]);
/// ```
///
/// # Instrumented futures
///
/// Each poll of an instrumented future is a call. `tracing` enters the span once more to drop the
/// future, and that is not counted. The layer knows such an entry by these signs together:
///
/// - it is not the span's first entry, and has no callee;
/// - the next thing that the thread does with `tracing` is to close the span;
/// - it took under 100 µs, and on a device under 50 times an empty pair of events;
/// - on the host's clock, it is the second entry or took under half as long as every earlier one.
///
/// A span that is made once and entered for each call, as candle's are, counts every time. The one
/// exception is a last call with all those signs.
#[derive(Debug, Clone, Default)]
pub struct Layer {
    stream: Option<Stream>,
    label: Option<&'static str>,
}

impl Layer {
    /// A layer that times on the thread's current stream, like an annotation that names none.
    pub fn new() -> Self {
        Self::default()
    }

    /// Times every span on `stream`, or on the host's clock if that names none.
    #[must_use]
    pub fn stream(mut self, stream: impl AsStream) -> Self {
        self.stream = Some(Stream::of(&stream));
        self
    }

    /// Takes the value of this field, in the spans that have it, as the call's label. The value may be
    /// recorded later, up to the span's first callee.
    #[must_use]
    pub fn label(mut self, field: &'static str) -> Self {
        self.label = Some(field);
        self
    }

    fn key(&self, id: &Id) -> Key {
        (std::ptr::from_ref(self).addr(), id.clone())
    }

    /// Keeps and gives the label's value, if `record` shows one.
    fn keep_label<S: for<'a> LookupSpan<'a> + Subscriber>(
        &self,
        id: &Id,
        context: &Context<'_, S>,
        record: impl FnOnce(&mut dyn Visit),
    ) -> Option<Arc<str>> {
        let span = context.span(id)?;
        let mut visitor = LabelVisitor {
            field: self.label,
            value: None,
        };
        // Before the span's data is locked, since formatting a value runs the program's code.
        if self.label.is_some() {
            record(&mut visitor);
        }
        let mut extensions = span.extensions_mut();
        let mut data: SpanData = extensions.remove().unwrap_or_default();
        if let Some((field, value)) = self.label.zip(visitor.value.clone()) {
            data.labels.retain(|label| label.0 != field);
            data.labels.push((field, value));
        }
        extensions.insert(data);
        visitor.value
    }
}

struct LabelVisitor {
    field: Option<&'static str>,
    value: Option<Arc<str>>,
}

impl Visit for LabelVisitor {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if Some(field.name()) == self.field {
            self.value = Some(format!("{value:?}").into());
        }
    }
}

/// Runs `work` on the thread's spans. Whatever the thread does now comes between an exit and a close.
fn with_thread<R>(work: impl FnOnce(&mut Thread, Option<(Key, Tentative)>) -> R) -> Option<R> {
    let result = THREAD.try_with(|thread| {
        let mut thread = thread.try_borrow_mut().ok()?;
        let just_left = thread.just_left.take();
        Some(work(&mut thread, just_left))
    });
    result.ok().flatten()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        with_thread(|_, _| ());
        self.keep_label(id, &context, |visitor| attributes.record(visitor));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(label) = self.keep_label(id, &context, |visitor| values.record(visitor)) {
            with_thread(|thread, _| {
                let (.., call) = thread
                    .entered
                    .iter()
                    .rfind(|entry| entry.0 == self.key(id))?;
                call.relabel(&label);
                Some(())
            });
        }
    }

    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        with_thread(|_, _| ());
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let label = span.extensions().get().and_then(|data: &SpanData| {
            let label = data.labels.iter().find(|label| Some(label.0) == self.label);
            label.map(|label| label.1.clone())
        });
        let call = runtime::enter_span(span.metadata(), |call| {
            if self.stream.is_some() {
                call.option(self.stream.clone());
            }
            label
                .as_ref()
                .filter(|_| call.is_counted())
                .inspect(|label| call.label(label));
        });
        let began = call.is_open().then(Tick::now);
        with_thread(|thread, _| thread.entered.push((self.key(id), began, call)));
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        with_thread(|thread, _| {
            let at = thread
                .entered
                .iter()
                .rposition(|entry| entry.0 == self.key(id))?;
            let (key, began, call) = thread.entered.remove(at);
            let (ns, span) = (began?.elapsed(), context.span(id)?);
            let (earlier, shortest_ns) = span.extensions().get::<SpanData>()?.add_entry(ns);
            // With several entries to go by, one that is like the others was a call like them.
            let is_like_others = earlier > 1 && ns >= shortest_ns / 2;
            let call = (earlier > 0).then(|| call.end_tentatively())??;
            thread.just_left = (!(is_like_others && call.is_on_host())).then_some((key, call));
            Some(())
        });
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        with_thread(|_, just_left| {
            if let Some((_, call)) = just_left.filter(|(key, _)| *key == self.key(&id)) {
                call.withdraw();
            }
        });
    }
}
