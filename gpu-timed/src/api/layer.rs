//! Device times for programs that already have `tracing` spans.

use std::cell::RefCell;

use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::site::Named;
use crate::{AsStream, Guard, Stream, scope};

thread_local! {
    /// The spans that this thread is in, innermost last, each with the layer that saw it.
    static ENTERED: RefCell<Vec<(usize, Id, Guard)>> = const { RefCell::new(Vec::new()) };
}

/// A `tracing` layer for which each enter-to-exit of a span is a timed call. Spans of one name
/// share a row, under whatever span or timed call the thread had entered before.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// # let stream = gpu_timed::mock::Clock::new().stream(0);
/// let subscriber = tracing_subscriber::registry().with(gpu_timed::Layer::new().stream(&stream));
/// tracing::subscriber::with_default(subscriber, || tracing::info_span!("attention").in_scope(|| ()));
/// assert_eq!(gpu_timed::snapshot().rows[0].path, ["attention"]);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Layer {
    stream: Option<Stream>,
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

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.metadata(id) else {
            return;
        };
        let origin = (
            span.module_path().unwrap_or(span.target()),
            span.file().unwrap_or(""),
            span.line().unwrap_or(0),
        );
        let named = Named {
            name: span.name(),
            transfer: false,
            origin: Some(origin),
        };
        let call = scope::enter_named(named, |call| {
            if self.stream.is_some() {
                call.option(self.stream.clone());
            }
        });
        let _ = ENTERED.try_with(|entered| {
            entered
                .borrow_mut()
                .push((self.address(), id.clone(), call))
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let _call = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            let at = entered
                .iter()
                .rposition(|(layer, span, _)| *layer == self.address() && span == id)?;
            Some(entered.remove(at))
        });
    }
}
