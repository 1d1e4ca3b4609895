//! Begins a call.

use super::Call;
use super::admit::Opening;
use super::current::Current;
use super::frame::{Credit, DeviceTiming, Frame, Start, Timing, Total, chain};
use super::guard::Opened;
use super::sampling::Pick;
use super::thread::Local;
use crate::backend::{self, DeviceId, Fault, Stream, StreamKey, nvtx};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::{Request, Span};
use crate::registry::site::Site;
use crate::registry::{Outcome, PathId, RowId};

impl Local {
    /// Opens a call the general way. An async call gives a place for the id of its range.
    pub fn open(
        &mut self,
        site: &'static Site,
        describe: impl FnMut(&mut Call<'_>),
        async_range: Option<&mut Option<u64>>,
    ) -> Option<Opened> {
        let mut call = self.is_on().then(|| Call::new(self, site))?;
        call.describe(describe);
        call.open(async_range)
    }

    pub fn passes_filter(&self, site: &Site, state: State) -> bool {
        (self.filter.as_ref()).is_none_or(|keeps| site.passes_filter(state, |path| keeps(path)))
    }

    fn begin_on_host(&mut self, mut timing: Timing) {
        if let Credit::Cover(callees) = &timing.credit
            && !callees.join(None::<fn() -> _>)
        {
            timing.leave_caller();
        }
        // Last, so that the call's time holds as little of ours as it can.
        timing.call.began = Tick::now();
        self.host_timings.push(timing);
    }

    /// Says whether the call is timed on any of its streams.
    fn begin_on_streams(
        &mut self,
        call: &mut Opening,
        first: &Stream,
        others: &[Stream],
        mut began: Option<Tick>,
    ) -> bool {
        let streams = || std::iter::once(first).chain(others);
        // A captured call is one of many replays, and measuring elsewhere costs the device nothing.
        if self.capturing.is_some() || first.abilities().is_measured_elsewhere {
            call.pick = Some(Pick::CERTAIN);
        }
        let first_timing = self.device_timings.len();
        for stream in streams() {
            let key = stream.key();
            let (device, digest) = stream.identity(&key);
            if let Some(mut timing) = self.admit(call, device, digest) {
                timing.call.began = *began.get_or_insert_with(Tick::now);
                if !others.is_empty() {
                    let on_device =
                        streams().filter(|other| other.identity(&other.key()).0 == device);
                    timing.call.parts = on_device.count() as u16;
                }
                self.begin_on_stream(call, timing, stream, key);
            } else if self
                .frames
                .get(call.first_frame)
                .is_none_or(|frame| frame.site.is_none())
            {
                // The call has no row on its first stream, so it has none on the others.
                break;
            }
        }
        let timings = &mut self.device_timings[first_timing..];
        if !timings.is_empty() {
            let resumed = Tick::now();
            timings
                .iter_mut()
                .for_each(|timing| timing.resumed = resumed);
        }
        !timings.is_empty()
    }

    fn begin_on_stream(
        &mut self,
        call: &Opening,
        mut timing: Timing,
        stream: &Stream,
        key: Result<StreamKey, Fault>,
    ) {
        let frame = self.frames.len() - 1;
        let started = key.map_err(Cause::from).and_then(|key| {
            let start = match self.begin_span(call, &mut timing, stream, key) {
                Err(Cause::Capture) => self.begin_node(call, stream, key)?,
                span => Start::Span(span?),
            };
            Ok((key, start))
        });
        match started {
            Ok((key, start)) => {
                self.frames[frame].has_span = !call.is_async;
                self.device_timings.push(DeviceTiming {
                    resumed: timing.call.began,
                    timing,
                    registry: self.log.registry.clone(),
                    frame: frame - call.first_frame,
                    key,
                    start,
                    stream: stream.clone(),
                });
            }
            Err(cause) => {
                let is_estimated = matches!(cause, Cause::StreamFull | Cause::StreamCap);
                self.frames[frame].total = if is_estimated {
                    Total::Backlog
                } else {
                    Total::Absent
                };
                self.log.registry.add(&timing.call, Outcome::Untimed(cause));
            }
        }
    }

    fn begin_span(
        &mut self,
        call: &Opening,
        timing: &mut Timing,
        stream: &Stream,
        key: StreamKey,
    ) -> Result<Span, Cause> {
        let start = backend::Start {
            stream,
            at: timing.call.began,
            wants_delay: false,
        };
        let cover = Request {
            start,
            is_async: false,
            open_callers: None,
        };
        if let Credit::Cover(callees) = &timing.credit {
            // Spans that are no stretch of one queue do not overlap, and cannot be covered.
            if !stream.abilities().is_queue {
                timing.credit = Credit::Sum(callees.clone());
            } else if !callees.join(Some(|| self.lanes.begin(key, cover).ok())) {
                timing.leave_caller();
            }
        }
        let digest = key.digest();
        let callers = chain(&self.frames).filter(|(_, it)| it.has_span && it.stream == digest);
        let request = Request {
            start: backend::Start {
                wants_delay: State::load().has(State::TRACE),
                ..start
            },
            is_async: call.is_async,
            open_callers: Some(callers.count()),
        };
        let span = self.lanes.begin(key, request);
        span.inspect_err(|_| timing.abandon_credit(&self.log.registry))
    }
}

impl Timing {
    /// The caller has returned already, so this call is no part of its time.
    fn leave_caller(&mut self) {
        (self.credit, self.call.within) = (Credit::None, RowId::NONE);
    }
}

impl Call<'_> {
    /// Opens the call, and its range if a tool listens.
    #[inline(never)]
    pub(super) fn open(&mut self, async_range: Option<&mut Option<u64>>) -> Option<Opened> {
        let (site, state) = (self.site, self.local.seen);
        let (serial, is_async) = (self.local.next_serial(), async_range.is_some());
        let is_kept = !state.has(State::FILTER) || self.local.passes_filter(site, state);
        let has_range = is_kept && state.has(State::RANGES) && self.open_range(async_range);
        let is_timed = is_kept && state.has(State::TIMING) && self.time(serial, is_async);
        if site.root || self.is_named() {
            self.hand_down(serial);
        }
        Some(Opened::new(serial, is_timed, has_range))
    }

    /// Whether the call's callees inherit the stream that it names.
    fn hands_down(&self) -> bool {
        self.is_named()
            && self
                .stream
                .as_ref()
                .is_none_or(|it| it.abilities().is_queue)
    }

    /// Says whether a range was pushed that the call's end must pop.
    fn open_range(&self, async_range: Option<&mut Option<u64>>) -> bool {
        if self
            .stream
            .as_ref()
            .is_some_and(|it| it.abilities().is_measured_elsewhere)
        {
            return false;
        }
        let name = self.local.log.registry.tree.range(self.site, self.label);
        let pushes = async_range.is_none();
        match async_range {
            Some(id) => *id = Some(nvtx::start(name)),
            None => nvtx::push(name),
        }
        pushes
    }

    /// Counts the call, and says whether it is timed.
    fn time(&mut self, serial: u64, is_async: bool) -> bool {
        self.choose_stream();
        let (hands_down, local) = (self.hands_down(), &mut *self.local);
        let mut opening = Opening {
            serial,
            site: self.site,
            label: self.label,
            source: self.source,
            is_async,
            work: self.work,
            first_frame: local.frames.len(),
            caller: None,
            caller_path: PathId::ROOT,
            pick: self.pick,
            hands_down,
        };
        if let Some(stream) = self.stream.as_ref().filter(|stream| !stream.is_host()) {
            return local.begin_on_streams(&mut opening, stream, &self.others, self.began);
        }
        let Some(timing) = local.admit(&mut opening, DeviceId::HOST, 0) else {
            return false;
        };
        local.begin_on_host(timing);
        true
    }

    /// Sets what the call's callees inherit, also if the filter has left the call itself out.
    fn hand_down(&mut self, serial: u64) {
        let inherited = self
            .hands_down()
            .then(|| self.stream.take().unwrap_or(Stream::host()));
        let local = &mut *self.local;
        if inherited.is_some() || self.site.root {
            local.currents.push(Current {
                serial,
                stream: inherited,
            });
        }
        if self.site.root
            && local
                .frames
                .last()
                .is_none_or(|frame| frame.serial != serial)
        {
            local.frames.push(Frame::root(serial));
        }
        if !self.others.is_empty() {
            self.others.clear();
            local.spare_streams = std::mem::take(&mut self.others);
        }
    }
}
