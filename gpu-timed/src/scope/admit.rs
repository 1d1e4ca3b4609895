//! Gives a call its caller and its row, counts it, and decides whether it is timed. Every kind of
//! call comes through here.

use super::frame::{Credit, Frame, Timing, Total, chain};
use super::sampling::Pick;
use super::thread::Local;
use super::warm::{Key, Slot};
use crate::backend::DeviceId;
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::registry::site::Site;
use crate::registry::{Call, LabelId, Outcome, PathId, RowId, RowKey, Step, Work};
use crate::report::StreamSource;

/// What all the streams of a call have in common while it begins.
pub(super) struct Opening {
    pub serial: u64,
    pub site: &'static Site,
    pub label: LabelId,
    pub source: StreamSource,
    pub is_async: bool,
    pub work: Work,
    /// Where the call's own frames start.
    pub first_frame: usize,
    /// The last frame of its caller, and that caller's path. Its first stream decides.
    pub caller: Option<usize>,
    pub caller_path: PathId,
    /// Whether it is timed. Unless that is settled beforehand, its first stream decides.
    pub pick: Option<Pick>,
    /// Its callees inherit its stream.
    pub hands_down: bool,
}

impl Local {
    /// Admits a call on one of its streams, whose digest is `stream`. Gives a timing, with no time
    /// of beginning yet, if it is to be timed there.
    pub fn admit(&mut self, call: &mut Opening, device: DeviceId, stream: u64) -> Option<Timing> {
        let is_first = self.frames.len() == call.first_frame;
        let is_running = is_first && !call.site.root && self.running(call.site).next().is_some();
        if is_first && !call.site.root {
            call.caller = self.frames.len().checked_sub(1);
            call.caller_path = self.frames.last().map_or(PathId::ROOT, |frame| frame.path);
        }
        if is_running && let Err(row) = self.place_again(call, stream) {
            self.log.count_recursive(row);
            return None;
        }
        let caller = call.caller_path;
        let key = RowKey {
            step: Step {
                site: call.site,
                caller,
                label: call.label,
            },
            device,
            source: call.source,
            is_async: call.is_async,
        };
        let (row, path) = match self.log.registry.tree.row(&key) {
            Ok(found) => found,
            Err(cause) => {
                self.overflow(call, is_first && caller != PathId::OVERFLOW, cause);
                return None;
            }
        };
        let is_beside = call
            .caller
            .is_some_and(|caller| self.frames[caller].is_beside)
            || !call.site.root && call.caller != call.first_frame.checked_sub(1);
        let pick = *call.pick.get_or_insert_with(|| {
            self.sampling
                .add_row(row, call.site, device != DeviceId::HOST);
            let is_plain = !(is_running || is_beside || call.is_async || call.site.root);
            let has_short_way = stream == 0 || self.sampling.may_skip(call.site);
            if is_plain && has_short_way && !self.seen.has(State::RANGES | State::TRACE) {
                let key = Key::new(call.site, stream, caller, call.label, call.source);
                self.slots.remember(
                    key,
                    Slot {
                        label: call.label,
                        row,
                        path,
                        hands_down: call.hands_down,
                    },
                );
            }
            self.sampling
                .pick(row, call.site, &call.work, &self.log.registry)
        });
        // The streams of one device share a row, in which the call counts once.
        if self.frames[call.first_frame..]
            .iter()
            .all(|frame| frame.row != row)
        {
            self.count(row, pick);
        }
        self.frames.push(Frame {
            stream,
            is_root: is_first && call.site.root,
            is_beside,
            ..Frame::of_call(call.serial, call.site, call.label, row, path, pick)
        });
        pick.is_timed()
            .then(|| self.timing(call, row, stream, pick))
    }

    #[inline(always)]
    pub fn count(&self, row: RowId, pick: Pick) {
        pick.counter(self.log.counts(row)).add(1);
    }

    fn running(&self, site: &'static Site) -> impl Iterator<Item = &Frame> {
        let frames = chain(&self.frames).map(|(_, frame)| frame);
        frames.filter(move |frame| frame.site == Some(site))
    }

    /// Places a call of a function that is running already, or gives the row that it is a recursion of.
    ///
    /// Recursion needs the same label and stream. On another stream the function is at work twice,
    /// as when a pool runs one job inside another, so the call goes beside the running one.
    #[cold]
    fn place_again(&self, call: &mut Opening, stream: u64) -> Result<(), RowId> {
        let on_stream = || {
            self.running(call.site)
                .filter(|frame| frame.stream == stream)
        };
        if let Some(running) = on_stream().find(|frame| frame.label == call.label) {
            return Err(running.row);
        }
        // Only a caller counts, and not a call that this one's caller has itself gone beside.
        let callers = self.log.registry.tree.upwards(call.caller_path);
        let outermost = callers.filter(|(_, step)| step.site == call.site).last();
        if let Some((_, step)) = outermost.filter(|_| on_stream().next().is_none()) {
            call.caller_path = step.caller;
            call.caller = chain(&self.frames)
                .find(|(_, it)| it.path == step.caller)
                .map(|(at, _)| at);
        }
        Ok(())
    }

    /// Counts a call that a cap keeps from having a row.
    #[cold]
    fn overflow(&mut self, call: &Opening, needs_frame: bool, cause: Cause) {
        self.count(RowId::OVERFLOW, Pick::CERTAIN);
        let counted = new_call(RowId::OVERFLOW, Pick::CERTAIN, Work::NONE);
        self.log.registry.add(&counted, Outcome::Untimed(cause));
        // Without a frame its callees would be taken for its caller's. Too deep, they are so too.
        if needs_frame && cause == Cause::RowCap {
            self.frames.push(Frame::at(call.serial, PathId::OVERFLOW));
        }
    }

    fn timing(&mut self, call: &Opening, row: RowId, stream: u64, pick: Pick) -> Timing {
        let mut timing = Timing {
            serial: call.serial,
            call: Call {
                serial: call.serial as u32,
                ..new_call(row, pick, call.work)
            },
            caller_frame: None,
            credit: Credit::None,
            in_panic: std::thread::panicking(),
        };
        // An async call may outlast its caller, or overlap its siblings.
        let Some(last) = call.caller.filter(|_| !call.is_async) else {
            return timing;
        };
        // Beside a running call, its host time is already part of that call's.
        timing.caller_frame = (last + 1 == call.first_frame).then_some(last as u32);
        let serial = self.frames[last].serial;
        let mut frames = self.frames[..=last]
            .iter_mut()
            .rev()
            .take_while(|it| it.serial == serial);
        let Some(caller) = frames.find(|it| it.stream == stream && it.total != Total::Absent)
        else {
            return timing;
        };
        timing.call.within = caller.row;
        timing.credit = match &caller.callees {
            // The cover cannot stand for the calls that a sample does.
            Some(callees) if caller.is_shared && pick.weight == 1 => Credit::Cover(callees.clone()),
            Some(callees) if caller.is_shared && callees.caller_has_ended() => {
                timing.call.within = RowId::NONE;
                return timing;
            }
            Some(callees) => Credit::Sum(callees.clone()),
            None if caller.total != Total::Timed => return timing,
            None if stream == 0 && timing.caller_frame.is_some() => Credit::Frame,
            None => Credit::Sum(caller.callees.insert(self.spare_callees.take()).clone()),
        };
        timing.call.caller_reports = true;
        timing
    }
}

#[inline]
pub(super) fn new_call(row: RowId, pick: Pick, work: Work) -> Call {
    Call {
        row,
        within: RowId::NONE,
        caller_reports: false,
        is_outlier: pick.is_outlier,
        parts: 1,
        serial: 0,
        weight: pick.weight,
        began: Tick::ZERO,
        work,
    }
}
