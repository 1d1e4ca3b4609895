//! The notes of a report: each gives the calls concerned, the cause and the remedy.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Cause, Circumstances, MAX_ROWS, Registry, Remark};
use crate::clock::MILLISECOND;
use crate::collect::{MAX_IN_FLIGHT, MAX_SLICES, MAX_STREAMS};
use crate::path::MAX_DEPTH;
use crate::report::units::{count, counted, duration, percent};
use crate::report::{Note, Report, Row};
use crate::site::{self, LABELS_PER_SITE, NAMED_SITES};

const NAMES_PER_NOTE: usize = 4;
const HOST_BOUND_SHARE: f64 = 0.5;
const COSTLY_SHARE: f64 = 0.05;
/// An estimate from fewer timed calls than this is rough.
const FEW_SAMPLES: u64 = 10;

struct Notes<'a> {
    written: Vec<Note>,
    /// Longest first, so that the rows a note names are those that matter.
    rows: Vec<&'a Row>,
}

/// `rows` has an entry for each of the registry's. `report` lacks only them and the notes.
pub(super) fn write(
    registry: &Registry,
    rows: &[Option<Row>],
    report: &Report,
    circumstances: &Circumstances<'_>,
) -> Vec<Note> {
    let mut notes = Notes {
        written: Vec::new(),
        rows: rows.iter().flatten().collect(),
    };
    notes.rows.sort_by_key(|row| Reverse(row.total_ns()));
    notes.unfinished(rows, circumstances);
    notes.causes(registry, rows);
    notes.remarks(registry, circumstances);
    notes.rows_to_doubt();
    notes.settings(report, circumstances);
    notes.written
}

impl Notes<'_> {
    fn add(&mut self, kind: &str, text: String) {
        self.written.push(Note {
            kind: kind.into(),
            text,
        });
    }

    fn add_for_rows(&mut self, kind: &str, concerns: impl Fn(&Row) -> bool, text: &str) {
        let rows: Vec<_> = self
            .rows
            .iter()
            .copied()
            .filter(|row| concerns(row))
            .collect();
        if !rows.is_empty() {
            self.add(
                kind,
                format!("{}: {text}", names(rows.into_iter().map(name))),
            );
        }
    }

    fn unfinished(&mut self, rows: &[Option<Row>], circumstances: &Circumstances<'_>) {
        let timeout = humantime::format_duration(circumstances.settings.timeout);
        let stuck = circumstances
            .unfinished
            .iter()
            .map(|row| rows[(*row)?.index()].as_ref());
        let stuck: Vec<_> = stuck.flatten().map(|row| row.path.join(" > ")).collect();
        let remedy = "A kernel may hang; if it is only slow, raise GPU_TIMED_TIMEOUT.";
        if !stuck.is_empty() {
            let stuck = names(stuck.iter().map(String::as_str));
            self.add(
                "unfinished",
                format!(
                    "{stuck}: began on the device and had not finished after {timeout}. {remedy}"
                ),
            );
        } else if !circumstances.unfinished.is_empty() {
            let text = format!(
                "After {timeout} the device had not reached the pending calls: work before them is unfinished. {remedy}"
            );
            self.add("unfinished", text);
        }
    }

    fn causes(&mut self, registry: &Registry, rows: &[Option<Row>]) {
        let mut by_cause = BTreeMap::<Cause, (u64, Vec<&str>)>::new();
        for (entry, row) in registry.rows.iter().zip(rows) {
            for (&cause, calls) in &entry.stats.causes {
                let (sum, names) = by_cause.entry(cause).or_default();
                *sum += calls;
                names.extend(row.as_ref().map(name));
            }
        }
        for (cause, (calls, rows)) in by_cause {
            let (kind, text) = explain(cause);
            self.add(
                kind,
                format!("{}: {} {text}", names(rows), counted(calls, "call")),
            );
        }
    }

    fn remarks(&mut self, registry: &Registry, circumstances: &Circumstances<'_>) {
        for remark in &registry.remarks {
            match remark {
                Remark::OptionPanicked(name) => self.add(
                    "option_panicked",
                    format!("{name}: an option's expression panicked. The call went on without it and the options after it."),
                ),
                Remark::AssumptionEnded => self.add(
                    "assumed_stream",
                    "A second thread made a timed call without a stream. Events on the default stream would \
                     serialise the threads, so such calls are now on the host clock. Name the stream with \
                     `stream =` or `use_stream`."
                        .into(),
                ),
                Remark::NotReplayed => self.add(
                    "capture",
                    "Calls were captured with `GraphTimers`, and count only when the graph is launched through its `replay`. That has not happened yet.".into(),
                ),
                Remark::OverBudget => self.add(
                    "budget",
                    format!(
                        "The budget of {} cannot be met: counting the calls alone takes more. Leave the most \
                         frequent functions out with GPU_TIMED_FILTER.",
                        percent(circumstances.settings.budget.unwrap_or(0.0))
                    ),
                ),
            }
        }
    }

    fn rows_to_doubt(&mut self) {
        self.add_for_rows(
            "assumed_stream",
            |row| row.stream_source.is_guess(),
            "the stream is a guess, and work on any other is missed. Name it with `stream =` or `use_stream`.",
        );
        self.add_for_rows(
            "host_bound",
            |row| row.host_bound.is_some_and(|share| share > HOST_BOUND_SHARE) && !row.at_floor,
            "the device had run dry at the end of most calls, so this is launch time or a wait in the body, \
             not device work. Batch the launches, use a graph, or move the wait out.",
        );
        self.add_for_rows(
            "floor",
            |row| row.at_floor,
            "as short as an empty pair of events, so there is no rate. The work is too small to time, or on another stream.",
        );
        self.add_for_rows(
            "few_samples",
            |row| row.time.as_ref().is_some_and(|time| time.estimated) && row.timed < FEW_SAMPLES,
            &format!("fewer than {FEW_SAMPLES} calls were timed, so the total is rough. The first call is never scaled up."),
        );
        let overflowed = self
            .rows
            .iter()
            .filter(|row| row.label.as_deref() == Some(site::OTHER_NAME));
        let functions: Vec<_> = overflowed.map(|row| row.function.as_str()).collect();
        if !functions.is_empty() {
            let text = format!(
                "more than {LABELS_PER_SITE} labels; the rest share `(other)`. Use a label with fewer values."
            );
            self.add("label_cap", format!("{}: {text}", names(functions)));
        }
    }

    fn settings(
        &mut self,
        report: &Report,
        Circumstances {
            settings,
            slices_dropped,
            ..
        }: &Circumstances<'_>,
    ) {
        let share = report.timer_cost_ns as f64 / report.wall_ns.max(1) as f64;
        // Below that it is the cost of starting up, which no budget saves.
        if share > COSTLY_SHARE
            && report.timer_cost_ns > 10 * MILLISECOND
            && settings.budget.is_none()
        {
            let (cost, share) = (duration(report.timer_cost_ns), percent(share));
            self.add("timer_cost", format!("Timing took {cost}, {share} of the wall time. Set GPU_TIMED_BUDGET=1% to time a sample of the calls."));
        }
        if *slices_dropped > 0 {
            let (kept, dropped) = (count(MAX_SLICES as u64), count(*slices_dropped));
            self.add("trace_cap", format!("The timeline has the last {kept} calls; {dropped} earlier ones are only in the rows."));
        }
        if self.rows.is_empty() && report.never_called.is_empty() && !settings.filter.is_empty() {
            self.add("filter", "GPU_TIMED_FILTER matches no function. A prefix starts with the crate's name, as in my_crate::model.".into());
        }
    }
}

/// The kind of a cause's note, and the text that follows "3 calls".
fn explain(cause: Cause) -> (&'static str, String) {
    let cap = |cap: usize| count(cap as u64);
    match cause {
        Cause::Driver(error) => ("driver_error", format!("in flight or begun when the driver failed: {error}.")),
        Cause::Unsupported(remedy) => ("unsupported", format!("not timed: {remedy}.")),
        Cause::Capture => (
            "capture",
            "made during graph capture. The graph's replays are not in the report; `cuda::GraphTimers` times them.".into(),
        ),
        Cause::StreamFull => (
            "backlog",
            format!("made while {} were in flight on the stream. It has stalled, or the host runs far ahead of it.", cap(MAX_IN_FLIGHT)),
        ),
        Cause::Overwritten => (
            "backlog",
            "in graph replays that were launched again before they had finished. The totals are scaled up from the others.".into(),
        ),
        Cause::StreamCap => ("stream_cap", format!("made while {} other streams had calls in flight. Reuse streams.", cap(MAX_STREAMS))),
        Cause::RowCap => (
            "row_cap",
            format!("past the limit of {} rows or {} run-time names. Use fewer labels or names, or GPU_TIMED_FILTER.", cap(MAX_ROWS), cap(NAMED_SITES)),
        ),
        Cause::DepthCap => ("depth_cap", format!("nested deeper than {MAX_DEPTH}. The time is in the callers' rows.")),
        Cause::Panicked => ("panicked", "ended in a panic.".into()),
        Cause::NotLaunched => ("driver_error", "in a `replay` that did not launch the captured graph.".into()),
        Cause::OutOfOrder => (
            "invalid",
            "still open when the caller ended. Drop guards in reverse order, and hold none across `.await`.".into(),
        ),
        Cause::StreamChanged => (
            "invalid",
            "begun on a stream that was another or gone by the end: a per-thread stream on a new thread, or a \
             caller's borrowed one. Pass the function an `Arc` of a stream of its own."
                .into(),
        ),
        Cause::Impossible => ("invalid", "given a negative or impossible time by the driver.".into()),
    }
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
