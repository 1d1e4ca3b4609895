//! Writes a comparison of two reports.

use std::io::{self, Write};

use super::columns::ABSENT;
use super::table::{GAP, Painter, Style, WIDTH};
use super::text::{padding, plain, shorten};
use super::{Format, buffered, json, markdown};
use crate::base::{Error, ErrorKind};
use crate::report::{Change, Diff, Verdict, units};

const TITLES: [&str; 5] = ["verdict", "on", "old p50", "new p50", "change"];

impl Diff {
    /// Writes the comparison as text, Markdown or JSON. The first two leave out unchanged rows.
    ///
    /// ```
    /// use gpu_timed::report::Format;
    ///
    /// drop(gpu_timed::scope!("step"));
    /// let report = gpu_timed::snapshot();
    /// report.diff(&report, 0.05)?.write(Format::Markdown, std::io::stdout())?;
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `out` fails, or for any other format.
    pub fn write(&self, format: Format, out: impl Write) -> Result<(), Error> {
        check_format(format)?;
        buffered(out, |out| write(self, format, false, out))
    }
}

pub(crate) fn check_format(format: Format) -> Result<(), Error> {
    match format {
        Format::Text | Format::Markdown | Format::Json => Ok(()),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            "a comparison is written as text, Markdown or JSON",
        )),
    }
}

pub(crate) fn write(
    diff: &Diff,
    format: Format,
    color: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let listed: Vec<_> = diff
        .changes
        .iter()
        .filter(|it| it.verdict != Verdict::Unchanged)
        .collect();
    match format {
        Format::Json => json::write(diff, out),
        Format::Markdown => as_markdown(&summary(diff), &listed, out),
        _ => as_text(&summary(diff), &listed, Painter { out, color }),
    }
}

fn as_text(summary: &str, changes: &[&Change], mut painter: Painter) -> io::Result<()> {
    painter.paragraph(Style::Bold, ["", ""], summary)?;
    if changes.is_empty() {
        return Ok(());
    }
    let mut lines = vec![(Style::Dim, "function".to_owned(), TITLES.map(String::from))];
    lines.extend(changes.iter().map(|change| {
        let style = match change.verdict {
            Verdict::Slower => Style::Red,
            Verdict::Faster => Style::Green,
            _ => Style::Normal,
        };
        (style, name(change), cells(change))
    }));
    let widths: [usize; 5] = std::array::from_fn(|column| {
        lines
            .iter()
            .map(|(_, _, cells)| cells[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let room = WIDTH.saturating_sub(widths.iter().map(|width| width + GAP.len()).sum());
    painter.line(&[])?;
    lines.iter().try_for_each(|(style, name, cells)| {
        let pad = |(column, cell): (usize, &String)| match (column, padding(cell, widths[column])) {
            (0 | 1, padding) => format!("{cell}{padding}{GAP}"),
            (_, padding) => format!("{padding}{cell}{GAP}"),
        };
        let cells: String = cells.iter().enumerate().map(pad).collect();
        painter.line(&[(*style, &(cells + &shorten(name, room)))])
    })
}

fn as_markdown(summary: &str, changes: &[&Change], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "**{summary}**")?;
    if !changes.is_empty() {
        writeln!(
            out,
            "\n| {} | function |\n|:--|:--|--:|--:|--:|:--|",
            TITLES.join(" | ")
        )?;
    }
    changes.iter().try_for_each(|change| {
        writeln!(
            out,
            "| {} | {} |",
            cells(change).join(" | "),
            markdown::code(&name(change))
        )
    })
}

fn summary(diff: &Diff) -> String {
    let counts = diff.changes.chunk_by(|a, b| a.verdict == b.verdict);
    let counts: Vec<_> = counts
        .map(|same| format!("{} {}", same.len(), word(same[0].verdict)))
        .collect();
    let judged = |it: &Change| matches!(it.verdict, Verdict::Faster | Verdict::Unchanged);
    let threshold = (diff.threshold * 1e6).round() / 1e4;
    let outcome = match diff.is_slower() {
        true => format!("Slower by more than {threshold}%"),
        false if diff.changes.iter().any(judged) => format!("No regression above {threshold}%"),
        false => "No row has enough calls to judge".into(),
    };
    format!("{outcome}: {}", counts.join(", "))
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::New => "new",
        Verdict::Vanished => "vanished",
        Verdict::TooFewCalls => "with too few calls",
        Verdict::Unchanged => "unchanged",
    }
}

fn name(change: &Change) -> String {
    plain(&change.path.join(" > "))
}

fn cells(change: &Change) -> [String; 5] {
    let median = |ns: Option<u64>| ns.map_or(ABSENT.into(), units::duration);
    let medians = change.medians().filter(|&(old, _)| old > 0);
    let percent =
        medians.map(|(old, new)| format!("{:+.1}%", (new as f64 / old as f64 - 1.0) * 100.0));
    [
        word(change.verdict).trim_start_matches("with ").into(),
        change.clock().to_string(),
        median(change.old_p50_ns),
        median(change.new_p50_ns),
        percent.unwrap_or_default(),
    ]
}
