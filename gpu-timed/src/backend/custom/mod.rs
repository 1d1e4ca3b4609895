//! Clocks that the program brings: a [`Source`] that is asked, or a time that is handed in.

mod guarded;
mod recorded;
mod source;
mod spans;

use std::borrow::Cow;

use super::{DeviceId, Fault, Handle, Stream, StreamKey};
use crate::report::{Backend, Name};
pub(crate) use recorded::recorded;
pub use source::{Source, SourceError};

const BUILT_IN: [Backend; 6] = [
    Backend::Cuda,
    Backend::Hip,
    Backend::OpenCl,
    Backend::Mock,
    Backend::Host,
    Backend::Wgpu,
];

/// The backend for a clock that the program calls `name`, or `None` if there are too many names.
/// A report file holds only the name, so it must not read as a built-in backend's.
fn backend(name: &str) -> Option<Backend> {
    let is_built_in = |name: &str| {
        BUILT_IN
            .iter()
            .any(|it| it.as_str().eq_ignore_ascii_case(name))
    };
    let name = match name.trim() {
        "" => "custom".into(),
        name if is_built_in(name) => format!("{name} (custom)").into(),
        name => clipped(name, Name::MAX_BYTES),
    };
    Name::new(&name).map(Backend::Other)
}

/// The stream that `make` gives for the clock `name`, if there is room for that name.
pub(crate) fn named(name: &str, make: impl FnOnce(Backend) -> Stream) -> Stream {
    let remedy = "there are too many names of clocks. Name the device, not the call";
    backend(name).map_or(
        Stream::unusable(Backend::Host, Fault::Unsupported(remedy)),
        make,
    )
}

fn key(backend: Backend, stream: Handle) -> StreamKey {
    StreamKey {
        device: DeviceId::new(backend, Some(0)),
        stream,
        ..StreamKey::HOST
    }
}

/// `text`, cut and ended with `…` if it has more than `bytes`.
fn clipped(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let end = (0..=bytes - '…'.len_utf8()).rfind(|&end| text.is_char_boundary(end));
    format!("{}…", &text[..end.unwrap_or(0)]).into()
}
