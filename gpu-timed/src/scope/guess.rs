//! The stream of a call that neither names nor inherits one.

use std::sync::atomic::{AtomicU64, Ordering};

use super::current::key_of;
use super::{Call, admit};
use crate::backend::{Stream, StreamKey, has_seen_capture};
use crate::base::thread::thread_number;
use crate::report::{Note, NoteKind, StreamSource};

/// The one thread for which the default stream is assumed.
static ASSUMED_FOR: AtomicU64 = AtomicU64::new(NOBODY_YET);
const NOBODY_YET: u64 = 0;
const NOBODY_AGAIN: u64 = u64::MAX;

/// Gives the key of the stream to time on. A call whose guess has been given up keeps its source and
/// goes on the host's clock, by which the report knows that its stream is unknown.
#[inline(always)]
pub(super) fn choose(call: &mut Call<'_>) -> StreamKey {
    if call.source == StreamSource::None
        && ASSUMED_FOR.load(Ordering::Relaxed) != NOBODY_AGAIN
        && let Some(stream) = Stream::assumed()
    {
        assume(call, stream);
    }
    match call.stream.is_some() {
        true => unless_given_up(call),
        false => StreamKey::HOST,
    }
}

/// An event on a stream that the program did not name can break its graph captures.
#[inline(never)]
fn unless_given_up(call: &mut Call<'_>) -> StreamKey {
    let key = call.stream.as_ref().map_or(StreamKey::HOST, key_of);
    let row = call.local.cache.row(&admit::row_key(call, &key));
    if has_seen_capture() || row.is_some_and(|row| call.local.log.registry.is_guess_refuted(row)) {
        call.stream = None;
        return StreamKey::HOST;
    }
    key
}

/// An event on the default stream is a barrier across all blocking streams, so with a second
/// thread the guess would serialise the program.
#[inline(never)]
fn assume(call: &mut Call<'_>, stream: Stream) {
    let (this, relaxed) = (thread_number(), Ordering::Relaxed);
    let first = ASSUMED_FOR.compare_exchange(NOBODY_YET, this, relaxed, relaxed);
    if first.is_ok() || first == Err(this) {
        (call.stream, call.source) = (Some(stream), StreamSource::Assumed);
        return;
    }
    ASSUMED_FOR.store(NOBODY_AGAIN, relaxed);
    call.local.log.registry.add_note(Note::new(
        NoteKind::AssumedStream,
        "A second thread made a timed call without a stream. Events on the default stream would \
         serialise the threads, so such calls are now on the host clock. Name the stream with \
         `stream =` or `use_stream`, or hand it on with `Parent`.",
    ));
}
