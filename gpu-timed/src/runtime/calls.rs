//! The ways into a timed call. The process's first one starts the runtime.

use std::sync::Once;

use super::{exit, interval, started, undisturbed};
use crate::backend::Stream;
use crate::base::process::{self, Unforkable};
use crate::base::state::{self, State};
use crate::export;
use crate::registry::site::{self, Site};
use crate::scope::{self, Call, Guard, Task};

/// Whether a call has anything to do. With timing off this is one load.
#[inline(always)]
fn is_on() -> bool {
    let state = State::load();
    !state.is_idle() && (!state.has(State::FIRST_CALL) || prepare())
}

#[cold]
fn prepare() -> bool {
    if state::is_forked() {
        if state::take_first_call() {
            scope::muted(|| export::warn(FORKED));
        }
        return false;
    }
    // A call from within our own code, by an allocator say, is no part of the program's work.
    !scope::is_busy()
        && undisturbed(|| {
            started();
            let is_on = State::load().has(State::TIMING | State::RANGES);
            if is_on {
                Unforkable::for_good();
                if State::load().has(State::TIMING) {
                    static FIRST: Once = Once::new();
                    FIRST.call_once(first_call);
                }
                if State::load().has(State::KERNELS) {
                    scope::record_kernels();
                }
                state::take_first_call();
            }
            is_on || State::load().has(State::PAUSED)
        })
}

const FORKED: &str = "this process was forked after its parent's first timed call or use of a \
                      device, so its own calls are not recorded. Fork earlier, or start it with exec.";

/// Runs once, at the first timed call. Until then the program may fork, so nothing before this
/// starts a thread or takes anything that belongs to one process.
fn first_call() {
    process::on_exit(exit::read_early, exit::on_exit);
    super::config::begin();
    interval::start();
}

/// Begins a call. `describe` evaluates its options, and runs only if they are needed.
#[inline(always)]
pub fn enter(site: &'static Site, describe: impl FnMut(&mut Call<'_>)) -> Guard {
    if is_on() {
        Guard::open(site, describe)
    } else {
        Guard::inert()
    }
}

/// Begins a call that has a name and no annotation.
pub(crate) fn enter_named(
    name: &str,
    transfer: bool,
    mut describe: impl FnMut(&mut Call<'_>),
) -> Guard {
    enter(site::named(transfer), |call| {
        call.name(name);
        describe(call);
    })
}

/// Begins a call of a `tracing` span.
#[cfg(feature = "tracing")]
pub(crate) fn enter_span(
    span: &'static tracing_core::Metadata<'static>,
    describe: impl FnMut(&mut Call<'_>),
) -> Guard {
    match is_on() && !scope::is_busy() {
        true => Guard::open(scope::muted(|| site::of_span(span)), describe),
        false => Guard::inert(),
    }
}

/// Counts a call whose time is measured elsewhere. `stream` runs only if timing is on.
pub(crate) fn record(name: &str, stream: impl Fn(&mut Call<'_>) -> Stream) {
    drop(enter_named(name, false, |call| {
        let stream = State::load().has(State::TIMING).then(|| stream(call));
        call.argument(stream)
    }));
}

impl Task {
    /// Begins an async call. `describe` evaluates its options, and runs only if they are needed.
    #[inline]
    pub fn start(site: &'static Site, mut describe: impl FnMut(&mut Call<'_>)) -> Self {
        if is_on() {
            Self::open(site, &mut describe)
        } else {
            Self::default()
        }
    }
}

/// Whether the program's own ranges and marks should reach a tool.
pub(crate) fn ranges_wanted() -> bool {
    if State::load().has(State::UNSTARTED) {
        undisturbed(started);
    }
    let is_wanted = State::load().has(State::RANGES);
    if is_wanted {
        Unforkable::for_good();
    }
    is_wanted
}
