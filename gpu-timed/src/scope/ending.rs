//! Ends one frame's timing, and hands it to the thread's log or to its stream's lane.

use std::sync::Arc;

use super::frame::{Frame, Timing};
use super::nesting;
use super::sampling::Sampling;
use super::thread::{self, ThreadName};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::Receipt;
use crate::registry::{Measured, RowId, Writer};

/// Past a row's first calls, the driver is asked for one in this many whether it had started it.
const ASK_ONE_IN: u8 = 8;

/// How a call comes to its end.
#[derive(Clone, Copy)]
pub(super) struct Ending<'a> {
    pub serial: u64,
    pub at: Tick,
    pub state: State,
    /// For an async call, its number in the timeline and the time spent in its polls.
    pub task: Option<(u64, u64)>,
    /// Why it does not count as a whole call, if that is already known.
    pub failure: Option<Cause>,
    pub receipt: Option<&'a Arc<Receipt>>,
    /// The call may yet be withdrawn.
    pub is_tentative: bool,
}

impl Ending<'_> {
    #[inline]
    pub fn new(serial: u64, at: Tick, state: State) -> Self {
        Self {
            serial,
            at,
            state,
            task: None,
            failure: None,
            receipt: None,
            is_tentative: false,
        }
    }

    fn trace_id(&self) -> u64 {
        (self.task).map_or_else(|| thread::trace_id(self.serial), |(id, _)| id)
    }

    #[inline]
    pub fn sign(&self, time: Result<u64, Cause>) {
        if let Some(receipt) = self.receipt {
            receipt.expect(None);
            receipt.sign(time);
        }
    }
}

/// The parts of a thread's state that an ended call is entered in.
pub(super) struct Books<'a> {
    pub log: &'a mut Writer,
    pub sampling: &'a mut Sampling,
    pub thread_name: &'a mut ThreadName,
}

/// What a call's start marks took: in ticks, and in nanoseconds that no clock here could see.
type MarkCost = (u64, u16);

impl Books<'_> {
    /// Gives the call's weighted host time.
    pub fn end(
        &mut self,
        frame: &mut Frame,
        below: &mut [Frame],
        ending: &Ending<'_>,
        callees_host_ns: u64,
        is_outlasted: bool,
    ) -> (u64, Option<MarkCost>) {
        let Some(timing) = frame.timing.as_mut() else {
            return (0, None);
        };
        if timing.sample.weight > 1 {
            nesting::follow(timing);
        }
        match timing.marked.is_some() {
            false => (
                self.end_on_host::<false>(frame, below, ending, callees_host_ns),
                None,
            ),
            true => self.end_on_stream::<false>(frame, ending, callees_host_ns, is_outlasted),
        }
    }

    /// Adds what a call's marks took to the timer's cost, now that it has set the last since `at`.
    #[inline(always)]
    pub fn charge_marks(&mut self, marks: Option<MarkCost>, at: Tick) {
        if let Some((start_ticks, unseen_ns)) = marks {
            let ticks = start_ticks + Tick::now().ticks_since(at);
            self.log.add_driver_time(ticks, unseen_ns);
            self.sampling
                .charge(|| Some(Tick::ticks_to_ns(ticks) + u64::from(unseen_ns)));
        }
    }

    /// `IS_SIMPLE` says that the frame is, and that `ending` has only the time. The frame is then left empty.
    #[inline(always)]
    pub fn end_on_host<const IS_SIMPLE: bool>(
        &mut self,
        frame: &mut Frame,
        below: &mut [Frame],
        ending: &Ending<'_>,
        callees_host_ns: u64,
    ) -> u64 {
        let Timing {
            sample,
            caller,
            link,
            ..
        } = frame.timing.unset();
        let (ns, registry) = (ending.at.since(sample.began), &self.log.registry);
        let (weighted_ns, mut callees_ns) = (sample.weighted(ns), frame.callees_ns);
        if let Some(caller) = caller.and_then(|index| below.get_mut(index as usize)) {
            caller.add_callee(weighted_ns);
        }
        if !IS_SIMPLE {
            let position = Some(sample.began.since(Tick::ZERO) as i64);
            if let Some(callees) = &frame.callees {
                callees_ns += callees.settle(sample.row, ns, position, link.as_ref(), registry);
            }
            if let Some(link) = link {
                let position = position.filter(|_| link.leave());
                link.credit(ns, position, sample.weight, registry);
            }
            ending.sign(Ok(ns));
            if ending.state.has(State::TRACE) && sample.row != RowId::NONE {
                let slice = self.thread_name.slice(ending.trace_id(), ns);
                registry.timeline.add(sample, slice, None);
            }
        }
        match ending.task.filter(|_| !IS_SIMPLE) {
            Some((_, polls_ns)) => {
                let measured = Measured {
                    host_ns: Some(polls_ns),
                    callees_host_ns,
                    ns,
                    callees_ns,
                    ..Measured::default()
                };
                registry.add(sample, &Ok(measured));
            }
            None => self.log.push(
                #[inline(always)]
                |host| {
                    host.sample = *sample;
                    (host.ns, host.callees_ns) = (ns, callees_ns);
                    // Callees on other threads are not in this thread's sum.
                    host.callees_host_ns = if IS_SIMPLE {
                        callees_host_ns
                    } else {
                        callees_host_ns.max(callees_ns)
                    };
                },
            ),
        }
        self.sampling.charge(|| None);
        weighted_ns
    }

    /// The same on a stream.
    #[inline(always)]
    pub fn end_on_stream<const IS_SIMPLE: bool>(
        &mut self,
        frame: &mut Frame,
        ending: &Ending<'_>,
        callees_host_ns: u64,
        is_outlasted: bool,
    ) -> (u64, Option<MarkCost>) {
        let Timing {
            sample,
            link,
            is_early,
            marked,
            ..
        } = frame.timing.unset();
        let marked = marked.unset();
        let (is_live, open_ns) = (
            !marked.abilities.is_measured_elsewhere,
            ending.at.since(marked.resumed),
        );
        let (mut slice, mut receipt, mut host_ns) = (None, None, open_ns);
        if !IS_SIMPLE {
            if let Some(((graph, node), stream)) = marked.node.as_ref().zip(marked.stream.as_ref())
            {
                graph.end_node(*node, Ok((stream, frame.stream)));
                ending.sign(Err(Cause::Capture));
                self.log.registry.add(sample, &Err(Cause::Withdrawn));
            }
            let length_ns = if is_live {
                ending.at.since(sample.began)
            } else {
                0
            };
            slice = (ending.state.has(State::TRACE))
                .then(|| self.thread_name.slice(ending.trace_id(), length_ns));
            receipt = ending.receipt.filter(|_| marked.node.is_none());
            receipt.inspect(|it| it.expect(Some(&marked.span).filter(|_| !ending.is_tentative)));
            host_ns = ending.task.map_or(open_ns, |(_, polls_ns)| polls_ns);
        }
        // No call is left out for being short: a row's mean says little about each of its calls.
        let asks = *is_early || self.sampling.random.u8(..).is_multiple_of(ASK_ONE_IN);
        let asks = asks && (IS_SIMPLE || sample.row != RowId::NONE);
        marked.span.end(
            link,
            is_outlasted,
            asks,
            #[inline(always)]
            |entry| {
                (entry.sample, entry.resets) = (*sample, self.log.registry.resets);
                (entry.open_ns, entry.host_ns) = (open_ns, is_live.then_some(host_ns));
                entry.callees_host_ns = callees_host_ns;
                entry.asked_one_in = if *is_early { 1 } else { ASK_ONE_IN };
                std::mem::swap(&mut entry.callees, &mut frame.callees);
                if !IS_SIMPLE {
                    (entry.slice, entry.receipt) = (slice.take(), receipt.cloned());
                    if self.log.registry.tree.source(sample.row).is_guess() {
                        entry.marked_at = Tick::now();
                    }
                }
            },
        );
        if marked.stream.is_some() {
            marked.stream = None;
        }
        let start_ticks = marked.resumed.ticks_since(sample.began);
        match is_live {
            true => (
                sample.weighted(open_ns),
                Some((start_ticks, marked.abilities.unseen_cost_ns)),
            ),
            false => (0, Some((0, 0))),
        }
    }
}
