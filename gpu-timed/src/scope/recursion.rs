//! Places a call of a function that is among its own callers.
//!
//! It is recursion only while an outer call with its label is open on its stream and encloses it.
//! It then shares that call's row. With another label it is a callee like any other. Otherwise the
//! function is merely at work twice, as when a job starts the next, and the call goes beside the other.

use std::sync::Arc;

use super::Call;
use super::admit::{push, recount};
use super::frame::{Frame, Total};
use crate::backend::StreamKey;
use crate::collect::Callees;
use crate::registry::{CallTree, PathId, Place, RowKey, Step, Work, Writer};

/// Past this many frames on a thread, recursion is counted and takes no frame.
const MAX_FRAMES: usize = 1024;

/// A call that was placed inside another of its function, and may yet outlast it.
pub(super) struct Repeat {
    outer: Arc<Callees>,
    /// Where it belongs if it does. `None` for recursion, which keeps its row.
    beside: Option<RowKey>,
    /// It is recursion with no other call between the two.
    is_direct: bool,
    /// If it is not timed, this is counted once its row is certain.
    work: Work,
}

impl Repeat {
    fn count_work(&self, frame: &Frame, log: &Writer) {
        if frame.total == Total::Sampled {
            log.counts(frame.row).add_work(frame.row, &self.work);
        }
    }
}

/// Puts a frame on top for a call that may be a repeat or past a cap. `None` for recursion that needs
/// no frame, which is counted here.
pub(super) fn place<'a>(
    call: &'a mut Call<'_>,
    mut key: RowKey,
    stream: &StreamKey,
) -> Option<&'a mut Frame> {
    let (frames, log, work) = (&mut call.local.frames, &call.local.log, &call.work);
    let (tree, step) = (&log.registry.tree, key.step);
    let first = match step.site.root {
        true => frames.len(),
        false => frames.first_caller(),
    };
    let callers = &frames[first..];
    let find = |is_wanted: &dyn Fn(&Frame) -> bool| {
        callers.iter().rposition(|it| {
            is_wanted(it) && it.site.is_some() && it.stream == *stream && !it.has_ended()
        })
    };
    let repeat = |outer: &Frame, beside, is_direct| {
        let outer = outer.callees.clone().filter(|_| outer.is_shared)?;
        Some(Box::new(Repeat {
            outer,
            beside,
            is_direct,
            work: *work,
        }))
    };
    let mut is_folded = callers.last().is_some_and(|caller| caller.is_folded);

    let is_same = |it: &Frame| it.site == Some(step.site) && it.label == step.label && !it.may_move;
    let outer = match find(&is_same) {
        Some(outer) => outer,
        None => {
            let find_open = |path| find(&|it| it.path == path && it.site == Some(step.site));
            let is_enclosed = namesakes(tree, step).all(|path| find_open(path).is_some());
            let (innermost, beside) = (namesakes(tree, step).next(), beside(tree, key));
            if !is_enclosed {
                (key, is_folded) = (beside, true);
            }
            let place = call.local.cache.place(key, log);
            let Some(outer) = find(&|it| it.row == place.row && !it.may_move) else {
                let outer = innermost.and_then(find_open).filter(|_| is_enclosed);
                let repeat = outer.and_then(|outer| repeat(&callers[outer], Some(beside), false));
                let frame = push(frames, call.serial, key.step, place, stream);
                (frame.is_folded, frame.may_move) = (is_folded || place.is_moved, repeat.is_some());
                (frame.is_simple, frame.repeat) = (repeat.is_none(), repeat);
                return Some(frame);
            };
            outer
        }
    };

    let (last, frame) = (&callers[callers.len() - 1], &callers[outer]);
    let row = frame.row;
    // With no call between the two, the inner one's time is the outer one's own already.
    let is_alike = |it: &Frame| (it.site, it.label) == (frame.site, frame.label);
    let is_direct = callers[outer..].iter().all(is_alike);
    let may_outlast = frame.is_copy || key.kind.is_async;
    if (may_outlast || !is_direct) && frames.len() < MAX_FRAMES {
        let place = Place {
            row,
            path: last.path,
            is_moved: false,
        };
        let repeat = repeat(frame, None, is_direct);
        let frame = push(frames, call.serial, key.step, place, stream);
        (frame.is_recursive, frame.is_folded) = (true, is_folded);
        (frame.is_simple, frame.repeat) = (repeat.is_none(), repeat);
        return Some(frame);
    }
    log.counts(row).recursive(row).add(1);
    match &mut frames[first + outer] {
        outer if outer.is_timed => outer.sample.work.add(work),
        _ => log.counts(row).add_work(row, work),
    }
    None
}

/// The calls of `step`'s function among its callers, innermost first.
fn namesakes(tree: &CallTree, step: Step) -> impl Iterator<Item = PathId> {
    let paths = tree.upwards(step.caller);
    paths
        .filter(move |path| path.step.is_same_function(&step))
        .map(|path| path.id)
}

/// The key of a call that has the same caller as the outermost call of its function.
fn beside(tree: &CallTree, mut key: RowKey) -> RowKey {
    let outermost = namesakes(tree, key.step).last();
    if let Some(outermost) = outermost.and_then(|path| tree.path(path)) {
        key.step.caller = outermost.step.caller;
    }
    key
}

/// Once the outer call has ended, a repeat is a call in its own right.
#[cold]
pub(super) fn promote_if_outlasted(frame: &mut Frame, log: &Writer) {
    let Some(repeat) = frame.repeat.take_if(|repeat| repeat.outer.has_ended()) else {
        return;
    };
    let tree = &log.registry.tree;
    let row = repeat.beside.map_or(frame.row, |key| tree.place(&key).row);
    if recount(frame, row, log) {
        frame.is_folded = true;
    }
    frame.may_move = false;
    repeat.count_work(frame, log);
}

/// At a repeat's end. Says whether it was direct recursion, which needs no time of its own.
#[cold]
pub(super) fn settle(frame: &mut Frame, log: &Writer) -> bool {
    promote_if_outlasted(frame, log);
    let repeat = frame.repeat.take();
    repeat
        .inspect(|repeat| repeat.count_work(frame, log))
        .is_some_and(|repeat| repeat.is_direct)
}
