//! What a call's options and arguments say about it.

use std::any::Any;
use std::fmt::{self, Display, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
#[cfg(feature = "cudarc")]
use std::sync::Arc;

#[cfg(feature = "cudarc")]
use cudarc::driver::CudaStream;

use super::thread;
use crate::Stream;
use crate::registry::{self, Remark, Work};
use crate::report::StreamSource;
use crate::site::{LABEL_BYTES, Label, Names, Site};
use crate::state::{State, keeping_errno};

/// Filled in by the code that an annotation becomes.
pub struct Call<'a> {
    site: &'static Site,
    names: &'a mut Names,
    spare_list: &'a mut Vec<Stream>,
    /// Stays `None` for a call about which there is nothing to say.
    description: &'a mut Option<Description>,
}

pub(super) struct Description {
    /// Which rule gave `stream`, among those that the macro applies.
    pub source: StreamSource,
    pub stream: Option<Stream>,
    /// The rest of `streams`.
    pub others: Vec<Stream>,
    pub label: Label,
    pub work: Work,
}

/// Evaluates a call's options into `description`. False if the call is to be ignored.
#[inline(always)]
pub(super) fn describe(
    site: &'static Site,
    description: &mut Option<Description>,
    mut options: impl FnMut(&mut Call<'_>),
) -> bool {
    if State::load().has(State::UNSTARTED) && !starts() {
        return false;
    }
    let described = thread::with(|local| {
        let mut call = Call {
            site,
            names: &mut local.names,
            spare_list: &mut local.spare_list,
            description,
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| options(&mut call))) {
            note_panic(site, panic);
        }
    });
    described.is_some()
}

/// Reads the settings, and says whether they leave anything on.
#[cold]
fn starts() -> bool {
    keeping_errno(|| thread::with(|local| !local.state().is_idle())) == Some(true)
}

#[cold]
fn note_panic(site: &Site, panic: Box<dyn Any + Send>) {
    // The payload is the user's own value, and its destructor may panic too.
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
        std::mem::forget(second);
    }
    let name = site.function_and_name().1;
    registry::lock().remark(Remark::OptionPanicked(name));
}

impl Description {
    #[inline(always)]
    pub fn blank() -> Self {
        Self {
            source: StreamSource::None,
            stream: None,
            others: Vec::new(),
            label: Label::NONE,
            work: Work::NONE,
        }
    }
}

#[allow(
    missing_docs,
    reason = "each method is the option or the rule of the same name"
)]
impl<'a> Call<'a> {
    #[inline(always)]
    fn described(&mut self) -> &mut Description {
        self.description.get_or_insert_with(Description::blank)
    }

    #[inline(always)]
    fn source(&self) -> StreamSource {
        self.description
            .as_ref()
            .map_or(StreamSource::None, |call| call.source)
    }

    /// `stream`, or the next of `streams`. In a list, a `None` is a device that takes no part.
    #[inline]
    pub fn option(&mut self, stream: Option<Stream>) {
        self.no_streams();
        let Some(stream) = stream.filter(|stream| !stream.is_host()) else {
            return;
        };
        match self.described().stream {
            None => self.described().stream = Some(stream),
            Some(_) => self.add_other(stream),
        }
    }

    #[inline(never)]
    fn add_other(&mut self, stream: Stream) {
        if self.described().others.is_empty() {
            self.described().others = std::mem::take(self.spare_list);
        }
        self.described().others.push(stream);
    }

    /// `streams` was given. If it stays empty, the call is on the host clock.
    #[inline]
    pub fn no_streams(&mut self) {
        self.described().source = StreamSource::Option;
    }

    #[inline]
    pub fn wants_argument(&self) -> bool {
        matches!(self.source(), StreamSource::None | StreamSource::Buffer)
    }

    #[inline]
    pub fn argument(&mut self, stream: Option<Stream>) {
        if stream.is_some() {
            self.described().stream = stream;
            self.described().source = StreamSource::Argument;
        }
    }

    #[cfg(feature = "cudarc")]
    #[inline]
    pub fn buffer(&mut self, allocated_on: &Arc<CudaStream>) {
        if self.source() == StreamSource::None {
            self.described().stream = crate::AsStream::as_stream(allocated_on);
            self.described().source = StreamSource::Buffer;
        }
    }

    /// The caller sees to it that `stream` outlives the call.
    #[cfg(feature = "cudarc")]
    #[inline]
    pub(crate) fn lend(stream: &CudaStream) -> Stream {
        Stream(crate::stream::Kind::Gpu(crate::backend::gpu::Stream::lent(
            stream,
        )))
    }

    pub fn label(&mut self, label: &dyn Display) {
        let mut text = Clipped(arrayvec::ArrayString::new());
        // An error is a full buffer or a `Display` that gave up; either way the start is the label.
        let _ = write!(text, "{label}");
        self.described().label = self.names.label(self.site, &text.0);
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
            self.described().work.0[kind] = amount;
        }
    }
}

/// Keeps the first [`LABEL_BYTES`] of a text, and marks the cut.
struct Clipped(arrayvec::ArrayString<{ LABEL_BYTES + '…'.len_utf8() }>);

impl Write for Clipped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = LABEL_BYTES.checked_sub(self.0.len()).ok_or(fmt::Error)?;
        if text.len() <= room {
            self.0.push_str(text);
            return Ok(());
        }
        let fits = (0..=room)
            .rfind(|&end| text.is_char_boundary(end))
            .unwrap_or(0);
        self.0.push_str(&text[..fits]);
        self.0.push('…');
        Err(fmt::Error)
    }
}
