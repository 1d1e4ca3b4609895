//! Picks a call's stream by the first rule that applies.

use std::sync::atomic::{AtomicU64, Ordering};

use super::call::Description;
use super::thread::Local;
use crate::Stream;
use crate::backend::gpu;
use crate::registry::{self, Remark};
use crate::report::StreamSource;
use crate::site::Site;
use crate::state;
use crate::stream::Kind;

/// The one thread for which the default stream is assumed.
static ASSUMED_FOR: AtomicU64 = AtomicU64::new(NOBODY_YET);
const NOBODY_YET: u64 = 0;
const NOBODY_AGAIN: u64 = u64::MAX;

impl Description {
    /// Whether callees inherit the call's stream. One that it inherited itself is current already.
    #[inline(always)]
    pub fn is_named(&self) -> bool {
        matches!(self.source, StreamSource::Option | StreamSource::Argument)
    }
}

impl Local {
    /// Whether a rule after the options and the arguments might give a stream.
    #[inline(always)]
    pub fn may_find_stream(&self) -> bool {
        !self.currents.is_empty() || gpu::may_have_cuda()
    }

    /// Applies the rules that follow the options and the arguments.
    #[inline(always)]
    pub fn choose_stream(&self, site: &Site, call: &mut Description) {
        if call.is_named() || site.host {
            return;
        }
        if let Some(stream) = self
            .currents
            .last()
            .and_then(|current| current.stream.as_ref())
        {
            (call.stream, call.source) = (Some(stream.clone()), StreamSource::Current);
        } else if call.source == StreamSource::None && gpu::may_have_cuda() {
            assume(call);
        }
    }
}

/// An event on the default stream is a barrier across all blocking streams, so with a second
/// thread the guess would serialise the program.
#[inline(never)]
fn assume(call: &mut Description) {
    if ASSUMED_FOR.load(Ordering::Relaxed) == NOBODY_AGAIN {
        return;
    }
    let Some(stream) = gpu::Stream::assumed() else {
        return;
    };
    let this = state::thread_number();
    let first =
        ASSUMED_FOR.compare_exchange(NOBODY_YET, this, Ordering::Relaxed, Ordering::Relaxed);
    if first.is_ok() || first == Err(this) {
        (call.stream, call.source) = (Some(Stream(Kind::Gpu(stream))), StreamSource::Assumed);
    } else {
        ASSUMED_FOR.store(NOBODY_AGAIN, Ordering::Relaxed);
        registry::lock().remark(Remark::AssumptionEnded);
    }
}
