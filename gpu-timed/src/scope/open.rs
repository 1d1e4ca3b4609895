//! Begins a call.

use super::Entry;
use super::call::Description;
use super::thread::{Current, Frame, Leg, Local, Start, Timing};
use crate::backend::{DeviceId, Fault, StreamKey};
use crate::clock::Tick;
use crate::path::{PathId, Step};
use crate::registry::{Account, Cause, Fold, Place, RowId, Ticket, Work};
use crate::site::{Label, Site};
use crate::state::State;
use crate::{Stream, nvtx};

/// What all the streams of one call have in common.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub serial: u64,
    pub step: Step,
    pub place: Place,
    /// How many frames belong to its callers.
    pub callers: usize,
}

impl Local {
    /// Opens a call, and a range through `range` if a tool listens.
    #[inline(always)]
    pub fn open<const ASYNC: bool>(
        &mut self,
        site: &'static Site,
        call: &mut Description,
        range: impl FnOnce(nvtx::Name),
    ) -> Entry {
        let state = self.state();
        if state.is_idle() {
            return Entry::NOTHING;
        }
        let serial = self.serial.next();
        let mut parts = 0;
        if !state.has(State::FILTER) || site.passes_filter(state) {
            if state.has(State::RANGES) {
                range(self.names.range(site, call.label));
                parts |= Entry::RANGE;
            }
            if state.has(State::TIMING) {
                self.choose_stream(site, call);
                let opening = Opening {
                    serial,
                    step: self.step(site, call.label),
                    place: Place {
                        device: DeviceId::HOST,
                        source: call.source,
                        is_async: ASYNC,
                    },
                    callers: self.frames.len(),
                };
                parts |= self.time(opening, call);
            }
        }
        if call.is_named() {
            self.currents.push(Current {
                serial,
                stream: Some(call.stream.take().unwrap_or(Stream::host())),
            });
            parts |= Entry::CURRENT;
            if !call.others.is_empty() {
                call.others.clear();
                self.spare_list = std::mem::take(&mut call.others);
            }
        }
        Entry(serial | parts)
    }

    #[inline(always)]
    pub fn step(&self, site: &'static Site, label: Label) -> Step {
        let parent = self.frames.last().map_or(PathId::ROOT, |frame| frame.path);
        Step {
            parent,
            site,
            label,
        }
    }

    #[inline(always)]
    fn time(&mut self, opening: Opening, call: &Description) -> u64 {
        if let Some(budget) = &mut self.budget {
            budget.review_if_due(&mut self.slots, &mut self.random);
        }
        match &call.stream {
            Some(stream) if !stream.is_host() => self.time_on_streams(opening, stream, call),
            _ => self.time_on_host(opening, call.work),
        }
    }

    #[inline(always)]
    fn time_on_host(&mut self, opening: Opening, work: Work) -> u64 {
        let slot = self.slots.get(opening.step, opening.place);
        if slot.account.folded.is_some() {
            return self.open_folded(opening);
        }
        self.frames.push(opening.frame(&slot.account, 0));
        if slot.skips() {
            return Entry::FRAME;
        }
        let weight = slot.start(&mut self.random);
        let ticket = opening.ticket(&slot.account, &self.frames, 0, work);
        self.begin_timing(opening.serial, Ticket { weight, ..ticket })
    }

    #[inline(always)]
    pub fn begin_timing(&mut self, serial: u64, ticket: Ticket) -> u64 {
        let in_panic = std::thread::panicking();
        self.timings.push(Timing {
            serial,
            ticket,
            in_panic,
        });
        // Last, so that the call's time holds as little of ours as it can.
        if let Some(timing) = self.timings.last_mut() {
            timing.ticket.began = Tick::now();
        }
        Entry::FRAME | Entry::TIMING
    }

    #[inline(never)]
    fn open_folded(&mut self, opening: Opening) -> u64 {
        let frame = self.count_folded(opening);
        // Without a frame, its callees would be taken for its caller's.
        let frame = frame.filter(|_| opening.step.parent != PathId::OVERFLOW);
        self.frames.extend(frame);
        frame.map_or(0, |_| Entry::FRAME)
    }

    /// Counts a call that has no row of its own. Gives a frame if that is for lack of room.
    pub fn count_folded(&mut self, opening: Opening) -> Option<Frame> {
        let account = &self.slots.get(opening.step, opening.place).account;
        let cause = match account.folded? {
            Fold::TooDeep => Cause::DepthCap,
            Fold::NoRoom => Cause::RowCap,
            Fold::Recursive => {
                account.tally.recursive.add(1);
                return None;
            }
        };
        account.tally.started.add(1);
        let (frame, ticket) = (
            opening.frame(account, 0),
            opening.ticket(account, &self.frames, 0, Work::NONE),
        );
        self.log(ticket.untimed(cause));
        (cause == Cause::RowCap).then_some(frame)
    }

    #[inline(never)]
    fn time_on_streams(&mut self, opening: Opening, first: &Stream, call: &Description) -> u64 {
        let streams = || std::iter::once(first).chain(&call.others);
        let (mut parts, mut weight, mut began) = (0, None, Tick::ZERO);
        for (index, stream) in streams().enumerate() {
            let key = stream.key();
            let (device, digest) = (
                device_of(stream, key),
                key.map_or(u64::MAX, |key| key.digest()),
            );
            let opening = Opening {
                place: Place {
                    device,
                    ..opening.place
                },
                ..opening
            };
            let slot = self.slots.get(opening.step, opening.place);
            let account = &slot.account;
            match (account.folded, index) {
                (None, _) => {}
                (Some(_), 0) => return self.open_folded(opening),
                (Some(_), _) => {
                    self.count_folded(opening);
                    continue;
                }
            }
            // The streams of one device share a row, in which the call counts once.
            let frame = opening.frame(account, digest);
            let shares_row = self.frames[opening.callers..]
                .iter()
                .any(|earlier| earlier.row == frame.row);
            if index == 0 && self.recording.is_some() {
                slot.count(true);
                weight = Some(1);
            } else if index == 0 {
                weight = (!slot.skips()).then(|| slot.start(&mut self.random));
            } else if !shares_row {
                slot.count(weight.is_some());
            }
            let mut ticket = opening.ticket(account, &self.frames, digest, call.work);
            self.frames.push(frame);
            parts |= Entry::FRAME;
            let Some(weight) = weight else { continue };
            if index == 0 {
                began = Tick::now();
            }
            (ticket.weight, ticket.began) = (weight, began);
            if !call.others.is_empty() {
                ticket.parts = streams()
                    .filter(|other| device_of(other, other.key()) == device)
                    .count() as u16;
                ticket.secondary = frame.row != self.frames[opening.callers].row;
            }
            match key
                .map_err(Cause::from)
                .and_then(|key| self.begin_leg(opening, stream, key, ticket))
            {
                Ok(()) => parts |= Entry::LEGS,
                Err(cause) => self.log(ticket.untimed(cause)),
            }
        }
        if parts & Entry::LEGS != 0 {
            let resumed = Tick::now();
            let own = self
                .legs
                .iter_mut()
                .rev()
                .take_while(|leg| leg.timing.serial == opening.serial);
            own.for_each(|leg| leg.resumed = resumed);
        }
        parts
    }

    #[inline(always)]
    fn begin_leg(
        &mut self,
        opening: Opening,
        stream: &Stream,
        key: StreamKey,
        ticket: Ticket,
    ) -> Result<(), Cause> {
        let start = match self.lanes.begin(stream, key, ticket.began) {
            Err(Cause::Capture) => self.begin_node(opening, stream, key, ticket.work)?,
            begun => Start::Event(begun?),
        };
        self.legs.push(Leg {
            timing: Timing {
                serial: opening.serial,
                ticket,
                in_panic: std::thread::panicking(),
            },
            key,
            stream: stream.clone(),
            start,
            resumed: ticket.began,
        });
        Ok(())
    }
}

impl Opening {
    #[inline(always)]
    pub fn frame(&self, account: &Account, stream: u64) -> Frame {
        Frame {
            serial: self.serial,
            path: account.path,
            row: account.row,
            stream,
        }
    }

    /// The ticket of a call that is sure to be timed, with no time of beginning yet.
    #[inline(always)]
    pub fn ticket(&self, account: &Account, frames: &[Frame], stream: u64, work: Work) -> Ticket {
        // An async call may outlast its caller, or overlap its siblings.
        let callers = if self.place.is_async {
            &[]
        } else {
            &frames[..self.callers]
        };
        let serial = callers.last().map_or(0, |frame| frame.serial);
        let mut caller = callers
            .iter()
            .rev()
            .take_while(|frame| frame.serial == serial);
        Ticket {
            row: account.row,
            within: caller
                .find(|frame| frame.stream == stream)
                .map_or(RowId::NONE, |frame| frame.row),
            epoch: account.epoch,
            weight: 1,
            parts: 1,
            secondary: false,
            began: Tick::ZERO,
            work,
        }
    }
}

pub(super) fn device_of(stream: &Stream, key: Result<StreamKey, Fault>) -> DeviceId {
    key.map_or(
        DeviceId {
            backend: stream.backend(),
            ordinal: None,
        },
        |key| key.device,
    )
}
