//! Shortcuts for a warm call with no stream, where our own cost is all the cost
//! there is. Each does what the general path would, or hands over before it has changed anything.
//!
//! They are cut into small functions that end in tail calls, so that the commonest case saves no
//! registers.

use super::open::Opening;
use super::thread;
use super::{Description, Entry};
use crate::clock::Tick;
use crate::registry::{Measured, Place, Ticket, Work};
use crate::report::StreamSource;
use crate::site::{Label, Site};
use crate::state::State;

#[inline(never)]
pub(super) fn open(site: &'static Site) -> Entry {
    match count(site, Label::NONE) {
        Some((serial, None)) => Entry(serial | Entry::FRAME),
        Some((serial, Some(slot))) => time_briefly(site, serial, slot),
        None => open_generally(site),
    }
}

#[inline(never)]
pub(super) fn open_described(site: &'static Site, call: &mut Description) -> Entry {
    let has_no_stream = call.source == StreamSource::None;
    match has_no_stream.then(|| count(site, call.label)).flatten() {
        Some((serial, None)) => Entry(serial | Entry::FRAME),
        Some((serial, Some(slot))) => time(site, serial, slot, call.work),
        None => super::open(site, call),
    }
}

#[inline(never)]
fn open_generally(site: &'static Site) -> Entry {
    super::open(site, &mut Description::blank())
}

/// Gives the call its frame. Gives its serial number, and its slot if it is to be timed.
#[inline(always)]
fn count(site: &'static Site, label: Label) -> Option<(u64, Option<usize>)> {
    let counted = thread::with(
        #[inline(always)]
        |local| {
            if State::load() != local.seen_plain || !site.host && local.may_find_stream() {
                return None;
            }
            let step = local.step(site, label);
            let (slot, index) = local
                .slots
                .recent(step, Place::NOWHERE)
                .filter(|(slot, _)| slot.account.folded.is_none())?;
            let opening = Opening {
                serial: local.serial.next(),
                step,
                place: Place::NOWHERE,
                callers: 0,
            };
            let frame = opening.frame(&slot.account, 0);
            // Right before the push, so that the compiler leaves out the call that would grow it.
            if local.frames.len() == local.frames.capacity() {
                return None;
            }
            local.frames.push(frame);
            Some((opening.serial, (!slot.skips()).then_some(index)))
        },
    );
    counted.flatten()
}

#[inline(never)]
fn time_briefly(site: &'static Site, serial: u64, slot: usize) -> Entry {
    Entry(time(site, serial, slot, Work::NONE).0 | Entry::BRIEF)
}

#[inline(always)]
fn time(site: &'static Site, serial: u64, slot: usize, work: Work) -> Entry {
    let parts = thread::with(
        #[inline(always)]
        |local| {
            let (step, callers) = (local.step(site, Label::NONE), local.frames.len() - 1);
            let opening = Opening {
                serial,
                step,
                place: Place::NOWHERE,
                callers,
            };
            let slot = local.slots.at(slot);
            let weight = slot.start(&mut local.random);
            let ticket = opening.ticket(&slot.account, &local.frames, 0, work);
            local.begin_timing(serial, Ticket { weight, ..ticket })
        },
    );
    Entry(serial | parts.unwrap_or(Entry::FRAME))
}

#[inline(never)]
pub(super) fn close(entry: Entry) {
    if entry.has(Entry::BRIEF) {
        return close_timed::<{ Entry::BRIEF }>(entry);
    }
    if entry.has(Entry::TIMING | Entry::LEGS) {
        return close_timed::<0>(entry);
    }
    let closed =
        thread::with(|local| local.is_plain(entry, Entry::FRAME) && local.frames.pop().is_some());
    if closed != Some(true) {
        super::close(entry, Tick::ZERO);
    }
}

#[inline(never)]
fn close_timed<const BRIEF: u64>(entry: Entry) {
    let at = Tick::now();
    let closed = thread::with(
        #[inline(always)]
        |local| {
            if !local.is_plain(entry, Entry::FRAME | Entry::TIMING | BRIEF)
                || std::thread::panicking()
            {
                return None;
            }
            let (log, ticket) = (local.log.as_mut()?, &local.timings.last()?.ticket);
            let ns = at.since(ticket.began);
            match BRIEF {
                Entry::BRIEF => log.briefs.push(ticket.brief(ns)),
                _ => log.samples.push(ticket.timed(Measured {
                    ns,
                    ..Measured::default()
                })),
            }
            local.timings.pop();
            local.frames.pop();
            Some(())
        },
    );
    if closed.flatten().is_none() {
        super::close(entry, at);
    }
}

impl thread::Local {
    /// Whether `entry` is the innermost call, with just these parts and this one frame.
    #[inline(always)]
    fn is_plain(&self, entry: Entry, parts: u64) -> bool {
        State::load() == self.seen_plain
            && self
                .frames
                .last()
                .is_some_and(|frame| frame.serial | parts == entry.0)
    }
}
