//! Writes a line for each row, for spreadsheets and data frames.

use std::io::{self, Write};

use super::KernelView;
use super::text::plain;
use crate::report::tree::{ROOT, Tree};
use crate::report::{Kernel, Reason, Report, Row, Time};

/// An absent figure is an empty cell.
type Cell = Option<String>;

pub(super) fn write(report: &Report, tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let mut csv = writer(out);
    csv.write_record(
        cells(report, &Row::default(), false)
            .into_iter()
            .map(|(title, _)| title),
    )
    .map_err(cause)?;
    let rows = tree
        .walk(ROOT)
        .flat_map(|node| node.rows.iter().map(move |row| (node, row)));
    for (node, row) in rows {
        csv.write_record(
            cells(report, row, tree.self_is_estimate(node, row))
                .into_iter()
                .map(|(_, cell)| cell.unwrap_or_default()),
        )
        .map_err(cause)?;
    }
    csv.flush()
}

/// A line for each kernel of each row, or of the whole report.
pub(super) fn write_kernels(
    report: &Report,
    view: KernelView,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut csv = writer(out);
    let titles = [
        "path", "kernel", "kind", "backend", "device", "calls", "total_ns",
    ];
    csv.write_record(titles).map_err(cause)?;
    let all = Kernel::sum(report.rows.iter().flat_map(|row| &row.kernels));
    let lists = match view {
        KernelView::List => vec![(String::new(), &all)],
        _ => Vec::from_iter(
            report
                .rows
                .iter()
                .map(|row| (row.path.join(" > "), &row.kernels)),
        ),
    };
    for (path, kernels) in lists {
        for kernel in kernels {
            let texts = [
                &path,
                &kernel.name,
                kernel.kind.as_str(),
                kernel.backend.as_str(),
            ]
            .map(text);
            let numbers = [
                kernel.device.map(u64::from),
                Some(kernel.calls),
                Some(kernel.total_ns),
            ]
            .map(number);
            let cells = texts.into_iter().chain(numbers);
            csv.write_record(cells.map(Option::unwrap_or_default))
                .map_err(cause)?;
        }
    }
    csv.flush()
}

/// With all text quoted, a spreadsheet that splits at semicolons finds no formula inside a name.
fn writer(out: &mut dyn Write) -> csv::Writer<&mut dyn Write> {
    csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(out)
}

/// Scripts pick columns by position, so a new one goes at the end.
fn cells(report: &Report, row: &Row, self_estimated: bool) -> [(&'static str, Cell); 48] {
    let time = |field: fn(&Time) -> u64| number(row.time.as_ref().map(field));
    let untimed = |reason| number(Some(row.untimed.get(&reason).unwrap_or(&0)));
    let finite = |amount: Option<f64>| number(amount.filter(|amount| amount.is_finite()));
    let host = row.host.as_ref();
    let other = row
        .untimed
        .iter()
        .filter(|(reason, _)| matches!(reason, Reason::Other(_)));
    let other = other.fold(0, |sum: u64, (_, &count)| sum.saturating_add(count));
    [
        ("path", text(&row.path.join(" > "))),
        ("name", row.path.last().and_then(|name| text(name))),
        ("depth", number(Some(row.path.len()))),
        ("function", text(&row.function)),
        ("file", text(&row.file)),
        ("line", number(Some(row.line))),
        ("label", row.label.as_deref().and_then(text)),
        ("rank", number(report.rank)),
        ("backend", text(row.backend.as_str())),
        ("device", number(row.device)),
        ("stream_source", text(row.stream_source.as_str())),
        ("async", number(Some(row.is_async))),
        ("transfer", number(Some(row.transfer))),
        ("calls", number(Some(row.calls))),
        ("timed", number(Some(row.timed))),
        ("total_ns", time(|time| time.total_ns)),
        ("self_ns", time(|time| time.self_ns)),
        ("first_ns", number(row.time.as_ref().and_then(Time::first))),
        ("mean_ns", time(|time| time.mean_ns)),
        ("stddev_ns", time(|time| time.stddev_ns)),
        ("min_ns", time(|time| time.min_ns)),
        ("p50_ns", time(|time| time.p50_ns)),
        ("p90_ns", time(|time| time.p90_ns)),
        ("p99_ns", time(|time| time.p99_ns)),
        ("max_ns", time(|time| time.max_ns)),
        (
            "estimated",
            number(row.time.as_ref().map(|time| time.estimated)),
        ),
        ("host_total_ns", number(host.map(|host| host.total_ns))),
        (
            "host_p50_ns",
            number(
                host.filter(|host| host.has_statistics())
                    .map(|host| host.p50_ns),
            ),
        ),
        ("host_bound", finite(row.host_bound)),
        ("bytes", finite(row.bytes)),
        ("flops", finite(row.flops)),
        ("items", finite(row.items)),
        ("recursive_calls", number(Some(row.recursive_calls))),
        ("untimed_sampling", untimed(Reason::Sampling)),
        ("untimed_capture", untimed(Reason::Capture)),
        ("untimed_backlog", untimed(Reason::Backlog)),
        ("untimed_pending", untimed(Reason::Pending)),
        ("untimed_error", untimed(Reason::Error)),
        ("untimed_invalid", untimed(Reason::Invalid)),
        ("untimed_unsupported", untimed(Reason::Unsupported)),
        ("untimed_unsubmitted", untimed(Reason::Unsubmitted)),
        ("untimed_other", number(Some(other))),
        (
            "margin_ns",
            number(row.time.as_ref().and_then(|time| time.margin_ns)),
        ),
        (
            "self_estimated",
            number(row.time.as_ref().map(|_| self_estimated)),
        ),
        ("untimed_cancelled", untimed(Reason::Cancelled)),
        (
            "overlapped_ns",
            number(row.time.as_ref().map(|_| row.overlapped_ns)),
        ),
        ("untimed_unknown_stream", untimed(Reason::UnknownStream)),
        ("kernel_ns", number(row.kernel_ns)),
    ]
}

fn number(value: Option<impl ToString>) -> Cell {
    value.map(|value| value.to_string())
}

/// An apostrophe keeps a spreadsheet from running the text as a formula.
fn text(text: &str) -> Cell {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    Some(format!("{guard}{}", plain(text)))
}

/// The library's own conversion hides the kind, and a closed pipe must stay recognisable.
fn cause(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
