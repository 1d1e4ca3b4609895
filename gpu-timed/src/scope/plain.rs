//! Shortcuts for a warm call with no options and no stream, where our own cost is all the cost
//! there is. Each does what the general path would, or hands over before it has changed anything.
//!
//! They are cut into small functions that end in tail calls, so that the commonest case saves no
//! registers.

use super::open::Opening;
use super::thread;
use super::{Description, Entry};
use crate::clock::Tick;
use crate::registry::{Place, Ticket, Work};
use crate::site::{Label, Site};
use crate::state::State;

#[inline(never)]
pub(super) fn open(site: &'static Site) -> Entry {
    let skipped = thread::with(|local| {
        let has_room = local.frames.len() < local.frames.capacity();
        if State::load() != local.seen_plain || !has_room || !site.host && local.may_find_stream() {
            return None;
        }
        let step = local.step(site, Label::NONE);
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
        local.frames.push(opening.frame(&slot.account, 0));
        Some((opening.serial, slot.skips(), index))
    });
    match skipped.flatten() {
        Some((serial, true, _)) => Entry(serial | Entry::FRAME),
        Some((serial, false, slot)) => time(site, serial, slot),
        None => open_generally(site),
    }
}

#[inline(never)]
fn open_generally(site: &'static Site) -> Entry {
    super::open(site, &mut Description::blank())
}

#[inline(never)]
fn time(site: &'static Site, serial: u64, slot: usize) -> Entry {
    let parts = thread::with(|local| {
        let (step, callers) = (local.step(site, Label::NONE), local.frames.len() - 1);
        let opening = Opening {
            serial,
            step,
            place: Place::NOWHERE,
            callers,
        };
        let slot = local.slots.at(slot);
        let weight = slot.start(&mut local.random);
        let ticket = opening.ticket(&slot.account, &local.frames, 0, Work::NONE);
        local.begin_timing(serial, Ticket { weight, ..ticket })
    });
    Entry(serial | parts.unwrap_or(Entry::FRAME) | Entry::BRIEF)
}

#[inline(never)]
pub(super) fn close(entry: Entry) {
    if entry.has(Entry::TIMING | Entry::LEGS) {
        return close_timed(entry);
    }
    let closed =
        thread::with(|local| local.is_plain(entry, Entry::FRAME) && local.frames.pop().is_some());
    if closed != Some(true) {
        super::close(entry, Tick::ZERO);
    }
}

#[inline(never)]
fn close_timed(entry: Entry) {
    let at = Tick::now();
    let closed = thread::with(|local| {
        if !local.is_plain(entry, Entry::FRAME | Entry::TIMING | Entry::BRIEF)
            || std::thread::panicking()
        {
            return None;
        }
        let (log, ticket) = (local.log.as_mut()?, &local.timings.last()?.ticket);
        let brief = ticket.brief(at.since(ticket.began));
        local.timings.pop();
        local.frames.pop();
        log.briefs.push(brief);
        Some(())
    });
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
