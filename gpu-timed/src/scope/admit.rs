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
    /// The last frame of its caller. Its first stream decides.
    pub caller: Option<usize>,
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
        if is_first && !call.site.root {
            match self.find_caller(call, stream) {
                Ok(caller) => call.caller = caller,
                Err(running) => {
                    self.log.counts(running).recursive.add(1);
                    return None;
                }
            }
        }
        let caller = call
            .caller
            .map_or(PathId::ROOT, |caller| self.frames[caller].path);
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
            let is_plain = !(is_beside || call.is_async || call.site.root);
            if is_plain && !self.seen.has(State::RANGES | State::TRACE) {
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
        let counts = self.log.counts(row);
        let counter = if pick.is_timed() {
            &counts.started
        } else {
            &counts.skipped
        };
        counter.add(1);
    }

    /// The last frame of the call's caller, or the row of the running call that it is a recursion of.
    ///
    /// Recursion needs the same site, label and stream. On another stream the function is at work
    /// twice, as when a pool runs one job inside another, so the call goes beside the running one.
    fn find_caller(&self, call: &Opening, stream: u64) -> Result<Option<usize>, RowId> {
        let (mut outermost, mut shares_stream) = (None, false);
        for (index, frame) in chain(&self.frames).filter(|(_, frame)| frame.site == Some(call.site))
        {
            if frame.stream == stream && frame.label == call.label {
                return Err(frame.row);
            }
            shares_stream |= frame.stream == stream;
            outermost = Some(index);
        }
        Ok(match outermost.filter(|_| !shares_stream) {
            Some(running) => running
                .checked_sub(1)
                .filter(|_| !self.frames[running].is_root),
            None => self.frames.len().checked_sub(1),
        })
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
            call: new_call(row, pick, call.work),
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
        weight: pick.weight,
        began: Tick::ZERO,
        work,
    }
}
