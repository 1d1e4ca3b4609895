//! A call that is an OpenCL command, timed by its own event.

use opencl3::event::Event;

use super::open::{Opening, device_of};
use super::{named_site, thread};
use crate::Stream;
use crate::backend::opencl::Queue;
use crate::clock::Tick;
use crate::registry::{Cause, Place, Ticket, Work};
use crate::report::StreamSource;
use crate::site::{Label, Named};
use crate::state::State;
use crate::stream::Kind;

pub(crate) fn track(name: &str, command: &Event) {
    let Some(site) = named_site(Named {
        name,
        ..Named::default()
    }) else {
        return;
    };
    thread::with(|local| {
        let state = local.state();
        if !state.has(State::TIMING) || state.has(State::FILTER) && !site.passes_filter(state) {
            return;
        }
        let stream = Stream(Kind::OpenCl(Queue::of(command)));
        let key = stream.key();
        let opening = Opening {
            serial: local.serial.next(),
            step: local.step(site, Label::NONE),
            place: Place {
                device: device_of(&stream, key),
                source: StreamSource::Argument,
                is_async: false,
            },
            callers: local.frames.len(),
        };
        let slot = local.slots.get(opening.step, opening.place);
        let account = &slot.account;
        if account.folded.is_some() {
            local.count_folded(opening);
            return;
        }
        slot.count(true);
        let digest = key.map_or(u64::MAX, |key| key.digest());
        let ticket = Ticket {
            began: Tick::now(),
            ..opening.ticket(account, &local.frames, digest, Work::NONE)
        };
        let key = key.map_err(Cause::from);
        let trace = state
            .has(State::TRACE)
            .then(|| local.trace(thread::trace_id(opening.serial), 0));
        let adopted = key.and_then(|key| local.lanes.adopt(&stream, key, command));
        if let Err(cause) = adopted.and_then(|begun| begun.end_adopted(ticket, trace)) {
            local.log(ticket.untimed(cause));
        }
    });
}
