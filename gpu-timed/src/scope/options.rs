//! What a call's options and arguments say about it.

use std::any::Any;
use std::fmt::{self, Display, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
#[cfg(feature = "cudarc")]
use std::sync::Arc;

#[cfg(feature = "cudarc")]
use cudarc::driver::CudaStream;

use super::sampling::Pick;
use super::thread::Local;
use crate::backend::Stream;
use crate::base::caps::LABEL_BYTES;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::registry::site::Site;
use crate::registry::{LabelId, Work};
use crate::report::{Note, NoteKind, StreamSource};

/// Filled in by the code that an annotation becomes.
pub struct Call<'a> {
    pub(super) local: &'a mut Local,
    pub(super) site: &'static Site,
    /// Which rule gave `stream`.
    pub(super) source: StreamSource,
    pub(super) stream: Option<Stream>,
    /// The rest of `streams`.
    pub(super) others: Vec<Stream>,
    pub(super) label: LabelId,
    pub(super) work: Work,
    pub(super) has_work: bool,
    /// When the work was queued, if it is measured elsewhere and that was before this call.
    pub(super) began: Option<Tick>,
    /// Whether it is timed, if that has been decided.
    pub(super) pick: Option<Pick>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(local: &'a mut Local, site: &'static Site) -> Self {
        Self {
            local,
            site,
            source: StreamSource::None,
            stream: None,
            others: Vec::new(),
            label: LabelId::NONE,
            work: Work::NONE,
            has_work: false,
            began: None,
            pick: None,
        }
    }

    /// Evaluates the options. If one panics, the call goes on with what came before it.
    #[inline]
    pub(super) fn describe(&mut self, mut options: impl FnMut(&mut Call<'_>)) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| options(self))) {
            self.note_panic(panic);
        }
    }

    #[cold]
    fn note_panic(&self, panic: Box<dyn Any + Send>) {
        // The payload is the user's own value, and its destructor may panic too.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
            std::mem::forget(second);
        }
        let name = self.site.function_and_name().1;
        let text = format!(
            "{name}: an option's expression panicked. The call went on without it and the options after it."
        );
        self.local
            .log
            .registry
            .add_note(Note::new(NoteKind::OptionPanicked, text));
    }

    #[inline]
    fn has_only_host_data(&self) -> bool {
        self.stream.as_ref().is_some_and(Stream::is_of_host_data)
    }

    #[inline]
    pub(super) fn is_bare(&self) -> bool {
        self.source == StreamSource::None && self.label == LabelId::NONE && !self.has_work
    }

    /// The switches that the call begins under. A label belongs to one registry, so once the call
    /// has one, the thread must not catch up with a reset.
    #[inline]
    pub(super) fn state(&mut self) -> State {
        if self.label == LabelId::NONE {
            self.local.state()
        } else {
            self.local.seen
        }
    }

    /// Whether the call names its stream, rather than inheriting or guessing one.
    #[inline]
    pub(super) fn is_named(&self) -> bool {
        matches!(self.source, StreamSource::Option | StreamSource::Argument)
    }
}

#[allow(
    missing_docs,
    reason = "each method is the option or the rule of the same name"
)]
impl Call<'_> {
    /// `stream`, or the next of `streams`. In a list, a `None` is a device that takes no part.
    #[inline]
    pub fn option(&mut self, stream: Option<Stream>) {
        self.no_streams();
        match (stream.filter(|stream| !stream.is_host()), &self.stream) {
            (None, _) => {}
            (stream, None) => self.stream = stream,
            (Some(stream), Some(_)) => self.add_other(stream),
        }
    }

    #[inline(never)]
    fn add_other(&mut self, stream: Stream) {
        if self.others.is_empty() {
            self.others = std::mem::take(&mut self.local.spare_streams);
        }
        self.others.push(stream);
    }

    /// `streams` was given. If it stays empty, the call is on the host clock.
    #[inline]
    pub fn no_streams(&mut self) {
        self.source = StreamSource::Option;
    }

    #[inline]
    pub fn wants_argument(&self) -> bool {
        matches!(self.source, StreamSource::None | StreamSource::Buffer)
            || self.has_only_host_data()
    }

    #[inline]
    pub fn argument(&mut self, stream: Option<Stream>) {
        let is_better = |it: &Stream| !it.is_of_host_data() || self.source == StreamSource::None;
        if stream.as_ref().is_some_and(is_better) {
            (self.stream, self.source) = (stream, StreamSource::Argument);
        }
    }

    /// An argument whose type gives no stream.
    #[inline(always)]
    pub fn other_argument(&mut self, type_name: &'static str) {
        self.site.foreign.see(type_name);
    }

    #[cfg(feature = "cudarc")]
    #[inline]
    pub fn buffer(&mut self, allocated_on: &Arc<CudaStream>) {
        if self.source == StreamSource::None || self.has_only_host_data() {
            self.stream = crate::backend::AsStream::as_stream(allocated_on);
            self.source = StreamSource::Buffer;
        }
    }

    pub fn label(&mut self, label: &dyn Display) {
        self.state();
        let Local {
            label_text, log, ..
        } = self.local;
        label_text.clear();
        // An error is a full buffer or a `Display` that gave up; either way the start is the label.
        let _ = write!(Clipped(label_text), "{label}");
        self.label = log.registry.tree.label(self.site, label_text);
    }

    #[inline]
    pub fn bytes(&mut self, amount: f64) {
        self.work(0, amount);
    }

    #[inline]
    pub fn flops(&mut self, amount: f64) {
        self.work(1, amount);
    }

    #[inline]
    pub fn items(&mut self, amount: f64) {
        self.work(2, amount);
    }

    #[inline]
    fn work(&mut self, kind: usize, amount: f64) {
        if (0.0..f64::INFINITY).contains(&amount) {
            (self.work.0[kind], self.has_work) = (amount, true);
        }
    }
}

/// Keeps the first [`LABEL_BYTES`] of a text, and marks the cut.
struct Clipped<'a>(&'a mut String);

impl Write for Clipped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = LABEL_BYTES.checked_sub(self.0.len()).ok_or(fmt::Error)?;
        if text.len() <= room {
            self.0.push_str(text);
            return Ok(());
        }
        let fits = (0..=room).rfind(|&end| text.is_char_boundary(end));
        self.0.extend([&text[..fits.unwrap_or(0)], "…"]);
        Err(fmt::Error)
    }
}
