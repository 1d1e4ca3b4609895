//! The stream of a call that names none: the thread's current one.

use std::marker::PhantomData;

use super::Call;
use super::{guess, thread};
use crate::backend::{AsStream, Stream, StreamKey};
use crate::report::StreamSource;

/// A stream that calls inherit, until the call or guard with this serial number ends.
pub(super) struct Current {
    pub serial: u64,
    /// `None` hides the streams below it.
    pub stream: Option<Stream>,
    /// The stream's key, unless that must be asked for each time.
    key: Option<StreamKey>,
}

impl Current {
    pub fn new(serial: u64, stream: Option<Stream>) -> Self {
        let key = stream.as_ref().and_then(Stream::lasting_key);
        Self {
            serial,
            stream,
            key,
        }
    }
}

/// Which stream this is. If that cannot be told, the call's start will find out why.
#[inline(always)]
pub(super) fn key_of(stream: &Stream) -> StreamKey {
    stream
        .key()
        .unwrap_or_else(|_| StreamKey::unknown(stream.backend()))
}

/// The key of the thread's current stream, if that is at hand and the call has no other.
#[inline(always)]
pub(super) fn inherit(call: &Call<'_>) -> Option<StreamKey> {
    match &call.local.currents[..] {
        _ if call.source != StreamSource::None || call.site.host | call.site.root => None,
        [.., current] => current.key,
        [] => None,
    }
}

/// Applies the rules that follow the options and the arguments, and gives the key of the call's
/// first stream. A call that inherits its stream is left without one of its own.
#[inline(always)]
pub(super) fn choose(call: &mut Call<'_>) -> StreamKey {
    if !(call.is_named() || call.site.host || call.began.is_some()) {
        if let Some(stream) = call.local.current_stream().filter(|_| !call.site.root) {
            (call.stream, call.source) = (None, StreamSource::Current);
            return key_of(stream);
        }
        return guess::choose(call);
    }
    match &call.stream {
        Some(stream) => key_of(stream),
        None => StreamKey::HOST,
    }
}

/// Makes `stream` the thread's current stream until the guard drops. A timed call that names no
/// stream and has none among its arguments is timed on it.
///
/// ```
/// use gpu_timed::{mock, report::StreamSource, scope, use_stream};
///
/// let stream = mock::Clock::new().stream(0);
/// let _current = use_stream(&stream);
/// drop(scope!("step"));
/// assert_eq!(gpu_timed::snapshot().rows[0].stream_source, StreamSource::Current);
/// ```
pub fn use_stream(stream: &(impl AsStream + ?Sized)) -> StreamGuard {
    let stream = Stream::of(stream);
    StreamGuard {
        serial: thread::with(|local| {
            let serial = local.next_serial();
            local.currents.push(Current::new(serial, Some(stream)));
            serial
        }),
        thread: PhantomData,
    }
}

/// Keeps a stream current. [`use_stream`] returns one.
///
/// ```
/// let on_the_host: gpu_timed::StreamGuard = gpu_timed::use_stream(&gpu_timed::Stream::host());
/// drop(on_the_host);
/// ```
#[derive(Debug)]
#[must_use = "the stream is current until the guard drops; bind it with `let _name =`"]
pub struct StreamGuard {
    serial: Option<u64>,
    thread: PhantomData<*const ()>,
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        let Some(serial) = self.serial else { return };
        thread::with(|local| {
            // Calls that have inherited the stream and are still open now keep it themselves.
            let current = local.currents.iter().rfind(|it| it.serial == serial);
            if let Some(stream) = current.and_then(|it| it.stream.as_ref()) {
                let first = local.frames.start_of(serial);
                for frame in &mut local.frames[first..] {
                    if frame.marked_on().is_some() && frame.stream == key_of(stream) {
                        frame.kept_stream.get_or_insert_with(|| stream.clone());
                    }
                }
            }
            local.remove_current(serial);
        });
    }
}
