//! Ends the top frame's timing, and hands it to the thread's log or to its stream's lane.
//!
//! A [simple](super::frame::Frame::is_simple) frame needs no [`Ending`]. Without one, the compiler
//! leaves the rare steps out, and the frame is left empty.

use std::sync::Arc;

use super::thread::{self, Local};
use crate::base::Cause;
use crate::base::clock::Tick;
use crate::base::state::State;
use crate::collect::Receipt;
use crate::registry::{HostSlice, Measured, NamedThread, RowId};

/// Past a row's first calls, the driver is asked for one in this many whether it had started it.
const ASK_ONE_IN: u8 = 8;

/// How a call comes to its end.
#[derive(Default)]
pub(super) struct Ending {
    pub serial: u64,
    pub at: Tick,
    /// For an async call, its number in the timeline and the time spent in its polls.
    pub task: Option<(u64, u64)>,
    /// Why it does not count as a whole call, if that is already known.
    pub failure: Option<Cause>,
    pub receipt: Option<Arc<Receipt>>,
}

impl Ending {
    #[inline]
    pub fn new(serial: u64, at: Tick) -> Self {
        Self {
            serial,
            at,
            ..Self::default()
        }
    }

    /// The call's extent on `thread`, if there is a timeline.
    fn slice(&self, thread: &Option<Arc<NamedThread>>, length_ns: u64) -> Option<HostSlice> {
        let thread = thread.as_ref().filter(|_| State::load().has(State::TRACE));
        Some(HostSlice {
            thread: thread?.clone(),
            id: (self.task).map_or_else(|| thread::trace_id(self.serial), |(id, _)| id),
            length_ns,
        })
    }

    #[inline]
    pub fn sign(&self, time: Result<u64, Cause>) {
        if let Some(receipt) = &self.receipt {
            receipt.expect(None);
            receipt.sign(time);
        }
    }
}

/// Gives the weighted host time that comes off the caller's, as does [`end_on_stream`].
#[inline(always)]
pub(super) fn end_on_host(
    local: &mut Local,
    at: Tick,
    ending: Option<&Ending>,
    callees_host_ns: u64,
) -> u64 {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return 0;
    };
    frame.is_timed = false;
    let (sample, registry) = (&frame.sample, &local.log.registry);
    let ns = at.since(sample.began);
    let (host_ns, mut callees_ns) = (sample.weighted(ns), frame.callees_ns);
    if let Some(caller) = frame.caller.and_then(|at| below.get_mut(at as usize)) {
        caller.callees_ns = caller.callees_ns.wrapping_add(host_ns);
    }
    if let Some(ending) = ending {
        let position = Some(sample.began.since(Tick::ZERO) as i64);
        if let Some(callees) = &frame.callees {
            callees_ns += callees.settle(sample.row, ns, position, frame.link.as_ref(), registry);
        }
        if let Some(link) = &mut frame.link {
            let position = position.filter(|_| link.leave());
            link.credit(ns, position, sample.weight, registry);
        }
        ending.sign(Ok(ns));
        if let Some(slice) = ending.slice(&local.thread, ns) {
            registry.timeline.add(sample, slice, None);
        }
    }
    match ending.and_then(|it| it.task) {
        Some((_, polls_ns)) => {
            let mut measured = Measured::on_host([ns, callees_ns, callees_host_ns]);
            measured.host_ns = Some(polls_ns);
            registry.add(sample, &Ok(measured));
        }
        None => {
            // Callees on other threads are not in this thread's sum.
            let callees_host_ns = callees_host_ns.max(ending.map_or(0, |_| callees_ns));
            local.log.push(sample, [ns, callees_ns, callees_host_ns]);
        }
    }
    local.sampling.charge(None);
    host_ns
}

/// `is_outlasted` says that one of the call's callees is still running.
#[inline(always)]
pub(super) fn end_on_stream(
    local: &mut Local,
    at: Tick,
    ending: Option<&Ending>,
    callees_host_ns: u64,
    is_outlasted: bool,
) -> u64 {
    let Some((frame, below)) = local.frames.split_last_mut() else {
        return 0;
    };
    frame.is_timed = false;
    let (sample, registry) = (&frame.sample, &local.log.registry);
    let is_live = !frame.abilities.is_measured_elsewhere;
    let open_ns = at.since(frame.resumed);
    let (mut slice, mut receipt, mut host_ns) = (None, None, open_ns);
    if let Some(ending) = ending {
        if let Some(((graph, node), stream)) = frame.node.as_ref().zip(frame.kept_stream.as_ref()) {
            graph.end_node(*node, Ok((stream, frame.stream)));
            ending.sign(Err(Cause::Capture));
            registry.add(sample, &Err(Cause::Withdrawn));
        }
        slice = ending.slice(&local.thread, at.since(sample.began) * u64::from(is_live));
        receipt = ending.receipt.as_ref().filter(|_| frame.node.is_none());
        receipt.inspect(|it| it.expect(Some(&frame.span)));
        host_ns = ending.task.map_or(open_ns, |(_, polls_ns)| polls_ns);
    }
    // Short calls are asked about as often as long ones: a row's mean says little about each call.
    let asks = frame.is_early || local.sampling.random.u8(..).is_multiple_of(ASK_ONE_IN);
    let asks = asks && (ending.is_none() || sample.row != RowId::NONE);
    frame.span.end(
        &mut frame.link,
        is_outlasted,
        asks,
        #[inline(always)]
        |entry| {
            (entry.sample, entry.resets) = (*sample, registry.tree.resets);
            (entry.open_ns, entry.host_ns) = (open_ns, is_live.then_some(host_ns));
            entry.callees_host_ns = callees_host_ns;
            entry.asked_one_in = if frame.is_early { 1 } else { ASK_ONE_IN };
            std::mem::swap(&mut entry.callees, &mut frame.callees);
            if ending.is_some() {
                let extras = entry.extras();
                (extras.slice, extras.receipt) = (slice.take(), receipt.cloned());
                extras.marked_at = registry.tree.source(sample.row).is_guess().then(Tick::now);
            }
        },
    );
    if frame.kept_stream.is_some() {
        frame.kept_stream = None;
    }
    if !is_live {
        local.sampling.charge(Some(0));
        return 0;
    }
    // The last of a call's frames to set an end mark is charged for the marks on all its streams.
    let mut siblings = (below.iter().rev()).take_while(|it| it.serial == frame.serial);
    if ending.is_none() || siblings.all(|it| it.marked_on().is_none()) {
        let ns = match frame.abilities.estimated_cost_ns {
            0 => sample.began.elapsed().saturating_sub(open_ns),
            ns => ns.into(),
        };
        local.log.add_driver_time(ns);
        local.sampling.charge(Some(ns));
    }
    sample.weighted(open_ns)
}
