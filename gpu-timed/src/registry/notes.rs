//! The notes of a report: each gives the calls concerned, the cause and the remedy.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::summary::Summary;
use super::{CallTree, Circumstances, Registry};
use crate::base::Cause;
use crate::base::caps::*;
use crate::base::clock::MILLISECOND;
use crate::base::state::lock_unless_stuck;
use crate::report::units::{count, counted, duration, percent};
use crate::report::{Note, NoteKind, Reason, Report, Row, StreamSource, first_call};

const NAMES_PER_NOTE: usize = 4;
const HOST_BOUND_SHARE: f64 = 0.5;
const COSTLY_SHARE: f64 = 0.05;

#[derive(Default)]
struct Notes<'a> {
    written: Vec<Note>,
    /// Longest first, so that the rows a note names are those that matter.
    rows: Vec<&'a Summary>,
}

/// `rows` has an entry for each of the registry's. `report` lacks only them and the notes.
pub(super) fn write(
    registry: &Registry,
    rows: &[Option<Summary>],
    report: &Report,
    circumstances: &Circumstances<'_>,
    has_met_kernel_cap: bool,
) -> Vec<Note> {
    let mut notes = Notes::default();
    notes.rows.extend(rows.iter().flatten());
    (notes.rows).sort_by_key(|summary| Reverse(summary.row.total_ns()));
    notes.unfinished(rows, circumstances);
    notes.causes();
    if let Some(added) = lock_unless_stuck(&registry.notes) {
        notes.written.extend(added.iter().cloned());
    }
    notes.fallbacks();
    notes.rows_to_doubt();
    notes.caps(&registry.tree);
    if has_met_kernel_cap {
        let [names, sums] = [MAX_KERNEL_NAMES, MAX_KERNEL_SUMS].map(cap);
        notes.add(NoteKind::RowCap, format!("Past {names} kernels, or {sums} pairs of a kernel and a row, new ones share `(other)`. No time is lost."));
    }
    let first_call = first_call::note(notes.rows.iter().map(|it| &it.row));
    notes.written.extend(first_call);
    notes.settings(report, circumstances, registry.timeline.dropped());
    notes.written
}

impl Notes<'_> {
    fn add(&mut self, kind: NoteKind, text: String) {
        self.written.push(Note::new(kind, text));
    }

    fn add_for_rows(&mut self, kind: NoteKind, concerns: impl Fn(&Summary) -> bool, text: &str) {
        let rows = self.rows.iter().filter(|summary| concerns(summary));
        let rows: Vec<_> = rows.map(|summary| name(&summary.row)).collect();
        if !rows.is_empty() {
            self.add(kind, format!("{}: {text}", names(rows)));
        }
    }

    fn unfinished(&mut self, rows: &[Option<Summary>], circumstances: &Circumstances<'_>) {
        let timeout = humantime::format_duration(circumstances.timeout);
        let stuck =
            (circumstances.unfinished.iter()).filter_map(|row| rows.get((*row)?.index())?.as_ref());
        let stuck: Vec<_> = stuck.map(|summary| summary.row.path.join(" > ")).collect();
        // With none pending, the stream is stuck in work from before a reset.
        let is_pending = |it: &&Summary| it.row.untimed.contains_key(&Reason::Pending);
        let what = if !stuck.is_empty() {
            let stuck = names(stuck.iter().map(String::as_str));
            format!("{stuck}: began on the device and had not finished after {timeout}.")
        } else if !circumstances.unfinished.is_empty() && self.rows.iter().any(is_pending) {
            format!(
                "After {timeout} the device had not reached the pending calls: work before them is unfinished."
            )
        } else {
            return;
        };
        let remedy = "A kernel may hang; if it is only slow, raise GPU_TIMED_TIMEOUT.";
        self.add(NoteKind::Unfinished, format!("{what} {remedy}"));
    }

    fn causes(&mut self) {
        let mut by_cause = BTreeMap::<Cause, (u64, Vec<&str>)>::new();
        for summary in &self.rows {
            for (&cause, calls) in &summary.causes {
                let (sum, names) = by_cause.entry(cause).or_default();
                *sum += calls;
                names.push(name(&summary.row));
            }
        }
        for (cause, (calls, rows)) in by_cause {
            let ((kind, text), calls) = (explain(cause), counted(calls, "call"));
            self.add(kind, format!("{}: {calls} {text}", names(rows)));
        }
    }

    /// A call whose stream the program chose, also if that is the host's clock, gets no note.
    fn fallbacks(&mut self) {
        let mut by_type = BTreeMap::<_, Vec<&str>>::new();
        for Summary { row, step, .. } in &self.rows {
            let clock = match row.stream_source {
                StreamSource::None => "the host clock",
                StreamSource::Assumed => "a guessed stream",
                _ => continue,
            };
            if let Some(found) = step.site.foreign.found() {
                by_type.entry((found, clock)).or_default().push(name(row));
            }
        }
        for (((type_name, remedy), clock), rows) in by_type {
            let cause = format!("the argument of type `{type_name}` gives no stream");
            let text = format!("{}: on {clock}, because {cause}. {remedy}", names(rows));
            self.add(NoteKind::Fallback, text);
        }
    }

    fn rows_to_doubt(&mut self) {
        self.add_for_rows(
            NoteKind::AssumedStream,
            |Summary { row, .. }| row.stream_source.is_guess() && row.time.is_some(),
            "the stream is a guess. It held work, but work on any other is missed. Name it with `stream =` or `use_stream`.",
        );
        self.add_for_rows(
            NoteKind::HostBound,
            |Summary { row, .. }| row.host_bound.is_some_and(|share| share > HOST_BOUND_SHARE) && !row.at_floor && row.kernel_ns.is_none(),
            "the host spent over half of this time in the call, so the time may hold gaps. Either the \
             launches came more slowly than the device ran them, the function waits for the device, or its work \
             is on another stream. GPU_TIMED_KERNELS=1 shows what ran.",
        );
        self.add_for_rows(
            NoteKind::Overlap,
            |summary| summary.row.overlapped_ns > 0,
            "ran while another thread's or task's call was open on the same stream. Each holds the other's \
             work, so the rows add up to more than the stream's time. If one is part of the other, hand \
             `Parent::current()` to the thread and enter it there. Otherwise give each a stream of its own.",
        );
        self.add_for_rows(
            NoteKind::UntimedFuture,
            |summary| summary.step.site.makes_future,
            "returns a future, and only its making was timed. Make it an `async fn`, or end it in an `async` block.",
        );
        self.add_for_rows(
            NoteKind::Floor,
            |summary| summary.row.at_floor,
            "as short as an empty pair of events, so there is no rate. The work is too small to time, or on another stream.",
        );
        self.add_for_rows(
            NoteKind::FewSamples,
            |Summary { row, .. }| row.time.as_ref().is_some_and(|time| time.estimated && time.margin_ns.is_none()),
            "the total is scaled up from calls that are too few, or no random sample, to give it a margin.",
        );
    }

    fn caps(&mut self, tree: &CallTree) {
        let past_cap = (self.rows.iter()).filter(|summary| tree.is_past_cap(summary.step.label));
        let (named, labelled): (Vec<&Summary>, _) =
            past_cap.partition(|it| it.step.site.is_named_by_label());
        let functions = Vec::from_iter(labelled.iter().map(|it| it.row.function.as_str()));
        if !named.is_empty() {
            self.add(NoteKind::RowCap, format!("More than {} names were given at run time; the rest share `(other)`. Use fewer names.", cap(MAX_NAMES)));
        }
        if tree.has_met_row_cap.load(Ordering::Relaxed) {
            self.add(NoteKind::RowCap, format!("Past {} rows, a function's new labels share `(other)`, and then new rows go under `(other)`. No time is lost. Use fewer labels, or GPU_TIMED_FILTER.", cap(MAX_ROWS)));
        }
        if tree.has_met_depth_cap.load(Ordering::Relaxed) {
            self.add(NoteKind::DepthCap, format!("Calls nested deeper than {MAX_DEPTH} are listed under `(other)`. Their time is also in their callers' totals."));
        }
        if !functions.is_empty() {
            let text = format!(
                "more than {LABELS_PER_SITE} labels; the rest share `(other)`. Use a label with fewer values."
            );
            self.add(NoteKind::LabelCap, format!("{}: {text}", names(functions)));
        }
    }

    fn settings(&mut self, report: &Report, settings: &Circumstances<'_>, slices_dropped: u64) {
        let share = report.timer_cost_ns as f64 / report.wall_ns.max(1) as f64;
        // Under 10 ms it is the cost of starting up, which no budget saves.
        let is_costly = share > COSTLY_SHARE && report.timer_cost_ns > 10 * MILLISECOND;
        if is_costly && !settings.has_budget {
            let (cost, share) = (duration(report.timer_cost_ns), percent(share));
            self.add(NoteKind::TimerCost, format!("Timing took {cost} of the host and the devices together, {share} of the wall time. Set GPU_TIMED_BUDGET=1% to time a sample of the calls."));
        }
        if slices_dropped > 0 {
            let (kept, dropped) = (cap(MAX_SLICES), count(slices_dropped));
            self.add(NoteKind::TraceCap, format!("The timeline has the last {kept} calls, and as many kernels; {dropped} earlier ones are only in the rows."));
        }
        if self.rows.is_empty() && report.never_called.is_empty() && settings.filter.is_some() {
            self.add(NoteKind::Filter, "GPU_TIMED_FILTER matches no function. A prefix starts with the crate's name, as in my_crate::model.".into());
        }
    }
}

/// The kind of a cause's note, and the text that follows "3 calls".
fn explain(cause: Cause) -> (NoteKind, String) {
    match cause {
        Cause::Driver(error) => (NoteKind::DriverError, format!("in flight or begun when the driver failed: {error}.")),
        Cause::Source(failure) => (NoteKind::DriverError, format!("not timed: {failure}.")),
        Cause::Unsupported(remedy) => (NoteKind::Unsupported, format!("not timed: {remedy}.")),
        Cause::Capture => (
            NoteKind::Capture,
            "made during graph capture. The graph's replays are not in these totals; `cuda::GraphTimers` times them, and GPU_TIMED_KERNELS=1 their kernels.".into(),
        ),
        Cause::Thinned => (
            NoteKind::Backlog,
            format!("left out while over {} were in flight on the stream. The totals are scaled up from a random sample.", cap(THINNING_FROM)),
        ),
        Cause::StreamFull => (
            NoteKind::Backlog,
            "made while the stream had no room for more in flight. It has stalled, or the host runs far ahead of it.".into(),
        ),
        Cause::Overwritten => (
            NoteKind::Backlog,
            "in graph replays that were launched again before they had finished. Use `GraphTimers::launch`, which times every one.".into(),
        ),
        Cause::StreamCap => (NoteKind::StreamCap, format!("made while {} other streams had calls in flight. Reuse streams.", cap(MAX_STREAMS))),
        Cause::UnknownStream => (
            NoteKind::UnknownStream,
            "not timed on a device, because the stream that was guessed or inherited was not seen to hold the work. Pass \
             the stream, or name it with `stream =` or `use_stream`. GPU_TIMED_KERNELS=1 needs no stream."
                .into(),
        ),
        Cause::Cancelled => (NoteKind::Cancelled, "dropped unfinished, and so not in the times or rates.".into()),
        Cause::Panicked => (NoteKind::Panicked, "ended in a panic.".into()),
        Cause::NotLaunched => (NoteKind::DriverError, "in a `launch` or `replay` that did not launch the captured graph.".into()),
        Cause::OutOfOrder => (
            NoteKind::Invalid,
            "still open when the caller ended. Drop guards in reverse order, and hold none across `.await`.".into(),
        ),
        Cause::StreamChanged => (
            NoteKind::Invalid,
            "begun on a stream that was another or gone by the end: a per-thread stream on a new thread, or a \
             caller's borrowed one. Pass the function an `Arc` of a stream of its own."
                .into(),
        ),
        Cause::Unsubmitted => (NoteKind::Unsubmitted, "recorded and never submitted, so the work never ran and is not in the totals.".into()),
        Cause::Impossible | Cause::Withdrawn => (NoteKind::Invalid, "given a negative or impossible time by the driver.".into()),
    }
}

fn cap(cap: usize) -> String {
    count(cap as u64)
}

fn name(row: &Row) -> &str {
    row.path.last().map_or("", String::as_str)
}

/// The first few distinct names, and how many more there are.
fn names<'a>(all: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = rustc_hash::FxHashSet::default();
    let all: Vec<_> = all.into_iter().filter(|&name| seen.insert(name)).collect();
    match all.split_at_checked(NAMES_PER_NOTE) {
        Some((named, rest @ [_, _, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => all.join(", "),
    }
}
