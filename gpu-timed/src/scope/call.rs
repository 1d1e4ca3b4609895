//! What a call's options and arguments say about it.

use std::fmt::{self, Display, Write};
#[cfg(feature = "cudarc")]
use std::sync::Arc;

#[cfg(feature = "cudarc")]
use cudarc::driver::CudaStream;

use crate::Stream;
use crate::registry::Work;
use crate::report::StreamSource;
use crate::site::{LABEL_BYTES, Label, Names, Site};

/// Filled in by the code that an annotation becomes.
pub struct Call<'a> {
    site: &'static Site,
    names: &'a mut Names,
    pub(super) description: Description,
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

#[allow(
    missing_docs,
    reason = "each method is the option or the rule of the same name"
)]
impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn new(site: &'static Site, names: &'a mut Names) -> Self {
        let description = Description {
            source: StreamSource::None,
            stream: None,
            others: Vec::new(),
            label: Label::NONE,
            work: Work::NONE,
        };
        Self {
            site,
            names,
            description,
        }
    }

    /// `stream`, or the next of `streams`.
    #[inline]
    pub fn option(&mut self, stream: Option<Stream>) {
        self.no_streams();
        let stream = stream.unwrap_or(Stream::host());
        match self.description.stream {
            None => self.description.stream = Some(stream),
            Some(_) => self.description.others.push(stream),
        }
    }

    /// `streams` was given. If it stays empty, the call is on the host clock.
    #[inline]
    pub fn no_streams(&mut self) {
        self.description.source = StreamSource::Option;
    }

    #[inline]
    pub fn wants_argument(&self) -> bool {
        matches!(
            self.description.source,
            StreamSource::None | StreamSource::Buffer
        )
    }

    #[inline]
    pub fn argument(&mut self, stream: Option<Stream>) {
        if stream.is_some() {
            self.description.stream = stream;
            self.description.source = StreamSource::Argument;
        }
    }

    #[cfg(feature = "cudarc")]
    #[inline]
    pub fn buffer(&mut self, allocated_on: &Arc<CudaStream>) {
        if self.description.source == StreamSource::None {
            self.description.stream = crate::AsStream::as_stream(allocated_on);
            self.description.source = StreamSource::Buffer;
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
        self.description.label = self.names.label(self.site, &text.0);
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
            self.description.work.0[kind] = amount;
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
