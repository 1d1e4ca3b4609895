//! Writes a comparison of two programs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::columns::ABSENT;
use super::table::{GAP, Painter, Style, WIDTH};
use super::text::{padding, plain, shorten_apart};
use super::{Format, buffered, json, markdown};
use crate::base::{Error, ErrorKind};
use crate::report::{Change, Diff, Verdict, units};

const TITLES: [&str; 5] = ["verdict", "on", "old", "new", "change"];
/// A comment on GitHub holds 65,536 characters.
const MARKDOWN_ROWS: usize = 100;
/// The table has the rest.
const CAUSES: usize = 5;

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
    if format == Format::Json {
        return json::write(diff, out);
    }
    let named = diff.changes.iter().zip(names(diff));
    let named = Vec::from_iter(named.map(|(change, name)| Named { change, name }));
    let is_listed = |it: &&Named| it.change.verdict != Verdict::Unchanged;
    let listed = Vec::from_iter(named.iter().filter(is_listed));
    let mut causes = Vec::from_iter(named.iter().filter(|it| it.change.is_cause));
    causes.sort_by(|a, b| b.change.share.total_cmp(&a.change.share));
    causes.truncate(CAUSES);
    match format {
        Format::Markdown => as_markdown(diff, &causes, &listed, out),
        _ => as_text(diff, &causes, &listed, Painter { out, color }),
    }
}

struct Named<'a> {
    change: &'a Change,
    name: String,
}

fn as_text(
    diff: &Diff,
    causes: &[&Named],
    changes: &[&Named],
    mut painter: Painter,
) -> io::Result<()> {
    painter.paragraph(Style::Bold, ["", ""], &summary(diff))?;
    for Named { change, name } in causes {
        let text = format!("Cause: {name}{}", explanation(change, str::to_owned));
        painter.paragraph(Style::Normal, ["", "  "], &text)?;
    }
    painter.paragraph(Style::Dim, ["", ""], &basis(diff))?;
    if changes.is_empty() {
        return Ok(());
    }
    let mut lines = vec![(Style::Dim, "function".to_owned(), TITLES.map(String::from))];
    lines.extend(changes.iter().map(|Named { change, name }| {
        let style = match change.verdict {
            Verdict::Slower => Style::Red,
            Verdict::Faster => Style::Green,
            _ => Style::Normal,
        };
        (style, name.clone(), cells(change))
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
    let names = shorten_apart(&Vec::from_iter(lines.iter().map(|line| (&*line.1, room))));
    lines
        .iter()
        .zip(names)
        .try_for_each(|((style, name, cells), short)| {
            let pad =
                |(column, cell): (usize, &String)| match (column, padding(cell, widths[column])) {
                    (0 | 1, padding) => format!("{cell}{padding}{GAP}"),
                    (_, padding) => format!("{padding}{cell}{GAP}"),
                };
            let cells: String = cells.iter().enumerate().map(pad).collect();
            painter.line(&[(*style, &(cells + short.as_ref().unwrap_or(name)))])
        })
}

fn as_markdown(
    diff: &Diff,
    causes: &[&Named],
    changes: &[&Named],
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "**{}**\n", summary(diff))?;
    for Named { change, name } in causes {
        // A bar is escaped only for the sake of a table, and elsewhere the backslash would show.
        let name = markdown::code(name).replace("\\|", "|");
        writeln!(
            out,
            "Cause: {name}{}\n",
            explanation(change, markdown::code)
        )?;
    }
    writeln!(out, "{}", basis(diff))?;
    if !changes.is_empty() {
        let titles = TITLES.join(" | ");
        writeln!(out, "\n| {titles} | function |\n|:--|:--|--:|--:|--:|:--|")?;
    }
    for Named { change, name } in changes.iter().take(MARKDOWN_ROWS) {
        let cells = cells(change).join(" | ");
        writeln!(out, "| {cells} | {} |", markdown::code(name))?;
    }
    match changes.len().saturating_sub(MARKDOWN_ROWS) {
        0 => Ok(()),
        rest => {
            let rest = units::counted(rest as u64, "more row");
            writeln!(out, "\nText and JSON list {rest}.")
        }
    }
}

fn summary(diff: &Diff) -> String {
    let counts = diff.changes.chunk_by(|a, b| a.verdict == b.verdict);
    let counts: Vec<_> = counts
        .map(|same| format!("{} {}", same.len(), word(same[0].verdict)))
        .collect();
    let has = |verdict| diff.changes.iter().any(|it| it.verdict == verdict);
    let judged = [Verdict::Faster, Verdict::Unchanged, Verdict::SlowerButSmall];
    let threshold = (diff.threshold * 1e6).round() / 1e4;
    let outcome = if diff.is_slower() {
        format!("Slower by more than {threshold}%")
    } else if has(Verdict::Unclear) {
        format!("No clear regression above {threshold}%")
    } else if judged.into_iter().any(has) {
        format!("No regression above {threshold}%")
    } else {
        "No row has enough calls to judge".into()
    };
    format!("{outcome}: {}", counts.join(", "))
}

/// What the times are, and how far the verdicts can be trusted.
fn basis(diff: &Diff) -> String {
    let times = match diff.medians_only {
        true => "Times are medians.",
        false => "Times are for each call of the row's caller.",
    };
    let spreads = diff
        .changes
        .iter()
        .filter_map(|it| Some((it.share, it.spread?)));
    let (weight, sum) = spreads.fold((0.0, 0.0), |(weight, sum), (share, spread)| {
        (weight + share, sum + share * spread)
    });
    let runs = match (diff.old_runs, diff.new_runs) {
        (1, 1) => "With one run on each side, the spread between runs is unknown.".into(),
        (old, new) => format!(
            "Judged on {old} old and {new} new runs, which vary by about {}.",
            units::percent(sum / f64::max(weight, f64::MIN_POSITIVE))
        ),
    };
    let advice = match diff.changes.iter().any(|it| it.verdict == Verdict::Unclear) {
        true => " More runs, or a quieter machine, would settle the unclear rows.",
        false => "",
    };
    format!("{times} {runs}{advice}")
}

/// The rest of a sentence that begins with the name of a regression's cause.
/// The program may have named the clock, so `quote` keeps that name text.
fn explanation(change: &Change, quote: fn(&str) -> String) -> String {
    let clock = quote(&plain(&change.clock().to_string()));
    if change.verdict == Verdict::New {
        return format!(" on {clock}, which is new.");
    }
    let times = |what, old: Option<u64>, new: Option<u64>| {
        let [old, new] = [old?, new?].map(units::duration);
        Some(format!("{what} {old} → {new}"))
    };
    let count = |calls: f64| format!("{}", (calls * 1000.0).round() / 1000.0);
    let calls = change.old_calls_per_caller.zip(change.new_calls_per_caller);
    let calls = calls.map(|(old, new)| [old, new].map(count));
    let facts = [
        (calls.filter(|[old, new]| old != new))
            .map(|[old, new]| format!("{old} → {new} calls for each call of its caller")),
        times("mean", change.old_mean_ns, change.new_mean_ns),
        times("median", change.old_p50_ns, change.new_p50_ns),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten());
    format!(" on {clock} ({}).", facts.join(", "))
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "slower",
        Verdict::Unclear => "unclear",
        Verdict::SlowerButSmall => "slower but small",
        Verdict::Faster => "faster",
        Verdict::New => "new",
        Verdict::Vanished => "vanished",
        Verdict::TooFewCalls => "with too few calls",
        Verdict::Unchanged => "unchanged",
    }
}

/// The name of each change. Rows that would read the same are told apart by their place in the source.
fn names(diff: &Diff) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for change in &diff.changes {
        *counts.entry((&change.path, change.clock())).or_default() += 1;
    }
    let name = |change: &Change| {
        let path = change.path.join(" > ");
        plain(&match counts[&(&change.path, change.clock())] {
            1 => path,
            _ => format!("{path} ({}:{})", change.file, change.line),
        })
    };
    diff.changes.iter().map(name).collect()
}

fn cells(change: &Change) -> [String; 5] {
    let time = |ns: Option<u64>| ns.map_or(ABSENT.into(), units::duration);
    let costs = change.costs().filter(|&(old, _)| old > 0);
    let percent =
        costs.map(|(old, new)| format!("{:+.1}%", (new as f64 / old as f64 - 1.0) * 100.0));
    [
        word(change.verdict).trim_start_matches("with ").into(),
        plain(&change.clock().to_string()),
        time(change.old_cost_ns),
        time(change.new_cost_ns),
        percent.unwrap_or_default(),
    ]
}
