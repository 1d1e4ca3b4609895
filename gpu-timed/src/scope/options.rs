//! What a call's options and arguments say about it.

use std::any::Any;
use std::fmt::{self, Display, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
#[cfg(cudarc)]
use std::sync::Arc;

#[cfg(cudarc)]
use cudarc::driver::CudaStream;

use super::thread::Local;
use crate::backend::Stream;
use crate::base::caps::LABEL_BYTES;
use crate::base::clock::Tick;
use crate::base::fnv1a;
use crate::base::state::State;
use crate::registry::site::Site;
use crate::registry::{LabelId, Work};
use crate::report::{Note, NoteKind, StreamSource};

/// How much of a label is read to tell it from others.
const READ_BYTES: usize = 64 << 10;

/// Filled in by the code that an annotation becomes.
pub struct Call<'a> {
    pub(super) local: &'a mut Local,
    pub(super) site: &'static Site,
    pub(super) serial: u64,
    pub(super) is_async: bool,
    /// Which rule gave `stream`.
    pub(super) source: StreamSource,
    /// The rest of `streams` is in the thread's `other_streams`.
    pub(super) stream: Option<Stream>,
    pub(super) label: LabelId,
    pub(super) work: Work,
    /// When the work was queued, if it is measured elsewhere and that was before this call.
    pub(super) began: Option<Tick>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn new(local: &'a mut Local, site: &'static Site) -> Self {
        local.state();
        Self {
            serial: local.next_serial(),
            local,
            site,
            is_async: false,
            source: StreamSource::None,
            stream: None,
            label: LabelId::NONE,
            work: Work::default(),
            began: None,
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
        (self.local.log.registry).add_note(Note::new(NoteKind::OptionPanicked, text));
    }

    #[inline]
    fn has_only_host_data(&self) -> bool {
        self.stream.as_ref().is_some_and(Stream::is_of_host_data)
    }

    #[inline(never)]
    pub(super) fn passes_filter(&self) -> bool {
        let Some(keeps) = &self.local.filter else {
            return true;
        };
        match self.local.log.registry.tree.label_text(self.label) {
            Some(name) if self.site.is_named_by_label() => keeps(name),
            _ => self.site.passes_filter(self.local.seen, |path| keeps(path)),
        }
    }

    /// Takes a text as the label just as it is. For a named site it is the call's name.
    pub(crate) fn name(&mut self, name: &str) {
        if self.is_counted() {
            self.label = (self.local.cache).label(self.site, name, &self.local.log.registry.tree);
        }
    }

    /// The call that this one is made in, if kernels are being counted.
    #[cfg(feature = "opencl")]
    pub(crate) fn origin(&mut self) -> crate::collect::launches::LaunchedBy {
        self.local.origin()
    }

    #[inline]
    pub(super) fn is_measured_elsewhere(&self) -> bool {
        (self.stream.as_ref()).is_some_and(Stream::is_measured_elsewhere)
    }

    /// Whether the call names its stream, rather than inheriting or guessing one.
    #[inline]
    pub(super) fn is_named(&self) -> bool {
        matches!(self.source, StreamSource::Option | StreamSource::Argument)
    }
}

/// For a call whose span goes into a list of commands that the caller holds.
#[cfg(any(feature = "wgpu-30", feature = "wgpu-31"))]
impl Call<'_> {
    /// The stream that an option or an argument has given the call so far.
    #[inline]
    pub(crate) fn named_stream(&self) -> Option<&Stream> {
        static HOST: Stream = Stream::host();
        self.is_named()
            .then(|| self.stream.as_ref().unwrap_or(&HOST))
    }

    /// The device of the nearest caller that is on `backend`.
    #[inline]
    pub(crate) fn callers_device(&self, backend: crate::report::Backend) -> Option<u32> {
        let devices = super::frame::enclosing(&self.local.frames).map(|frame| frame.stream.device);
        let mut devices = devices.filter(|it| it.backend() == backend);
        devices.next()?.ordinal()
    }

    /// Takes the place of the named stream, or else counts as an argument's.
    #[inline]
    pub(crate) fn move_to(&mut self, stream: Stream) {
        if !self.is_named() {
            self.source = StreamSource::Argument;
        }
        self.stream = Some(stream);
    }

    /// The call's name and label, if the settings ask for a debug group.
    #[inline]
    pub(crate) fn debug_group(&mut self) -> Option<String> {
        (self.local.seen.has(State::GROUPS) && self.passes_filter()).then(|| {
            let label = self.local.log.registry.tree.label_text(self.label);
            crate::registry::site::with_label(&self.site.function_and_name().1, label)
        })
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
            (Some(stream), Some(_)) => self.local.other_streams.push(stream),
        }
    }

    /// False while timing is paused, when a call only hands on its stream.
    #[inline]
    pub fn is_counted(&self) -> bool {
        self.local.seen.has(State::TIMING | State::RANGES)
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

    #[cfg(cudarc)]
    #[inline]
    pub fn buffer(&mut self, allocated_on: &Arc<CudaStream>) {
        if self.source == StreamSource::None || self.has_only_host_data() {
            self.stream = crate::backend::AsStream::as_stream(allocated_on);
            self.source = StreamSource::Buffer;
        }
    }

    /// A number needs no formatting, which would double the cost of a call.
    #[inline(always)]
    pub fn label<D: Display + ?Sized>(&mut self, label: &D) {
        let number = castaway::match_type!(label, {
            &usize as &number => u64::try_from(number).ok(),
            &u64 as &number => Some(number),
            &u32 as &number => Some(number.into()),
            &i64 as &number => u64::try_from(number).ok(),
            &i32 as &number => u64::try_from(number).ok(),
            _ => None,
        });
        match number {
            Some(number) => self.numbered_label(number),
            None => self.formatted_label(&label),
        }
    }

    #[inline(never)]
    fn numbered_label(&mut self, number: u64) {
        self.label =
            (self.local.cache).numbered_label(self.site, number, &self.local.log.registry.tree);
    }

    #[inline(never)]
    fn formatted_label(&mut self, label: &dyn Display) {
        let text = &mut self.local.label_text;
        text.clear();
        // An error is a full buffer or a `Display` that gave up; either way the start is the label.
        let _ = write!(Bounded(text), "{label}");
        if text.len() > LABEL_BYTES {
            shorten(text);
        }
        self.label = (self.local.cache).label(self.site, text, &self.local.log.registry.tree);
    }

    /// `bytes`, `flops` or `items`, by its index in that list.
    #[inline]
    pub fn work(&mut self, kind: usize, amount: f64) {
        if (0.0..f64::INFINITY).contains(&amount) {
            self.work.set(kind, amount);
        }
    }
}

/// Keeps the first [`READ_BYTES`] of a text.
struct Bounded<'a>(&'a mut String);

impl Write for Bounded<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = READ_BYTES - self.0.len();
        if text.len() <= room {
            self.0.push_str(text);
            return Ok(());
        }
        self.0.push_str(start_of(text, room));
        Err(fmt::Error)
    }
}

fn start_of(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// Cuts a long label, and ends it in a hash of the whole, so that labels that differ stay apart.
#[cold]
fn shorten(label: &mut String) {
    let hash = fnv1a(label);
    label.truncate(start_of(label, LABEL_BYTES - "…12345678".len()).len());
    let _ = write!(label, "…{hash:08x}");
}
