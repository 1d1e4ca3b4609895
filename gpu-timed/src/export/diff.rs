//! Writes a comparison of two programs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anstyle::AnsiColor;

use super::columns::{ABSENT, Column};
use super::layout::Layout;
use super::sheet::{Kind, Line, Sheet};
use super::table::{BOLD, DIM, PLAIN, Painter, WIDTH};
use super::text::plain;
use super::{Format, buffered, json, markdown};
use crate::base::{Error, ErrorKind};
use crate::report::{Change, Diff, Verdict, units};

const COLUMNS: [Column; 5] = [
    Column::Verdict,
    Column::Clock,
    Column::Old,
    Column::New,
    Column::Change,
];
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
    painter.paragraph(BOLD, ["", ""], &summary(diff))?;
    for Named { change, name } in causes {
        let text = format!("Cause: {name}{}", explanation(change, str::to_owned));
        painter.paragraph(PLAIN, ["", "  "], &text)?;
    }
    painter.paragraph(DIM, ["", ""], &basis(diff))?;
    if changes.is_empty() {
        return Ok(());
    }
    painter.line(&[])?;
    Layout::fit(&sheet(changes), WIDTH).paint(&mut painter)
}

fn sheet(changes: &[&Named]) -> Sheet {
    let line = |Named { change, name }: &&Named| {
        let mut line = Line::named(Kind::Row, name.clone());
        line.style = match change.verdict {
            Verdict::Slower => AnsiColor::Red.on_default(),
            Verdict::Faster => AnsiColor::Green.on_default(),
            _ => PLAIN,
        };
        let asides = [replacement(change), per_unit(change)];
        line.aside = Vec::from_iter(asides.into_iter().flatten()).join(", ");
        (COLUMNS.into_iter().zip(cells(change))).for_each(|(column, text)| line.set(column, text));
        line
    };
    Sheet {
        title: "function",
        columns: COLUMNS.into(),
        lines: changes.iter().map(line).collect(),
    }
}

fn replacement(change: &Change) -> Option<String> {
    let more = |count: usize| match count {
        ..2 => String::new(),
        _ => format!("and {} more ", count - 1),
    };
    let old = plain(change.replaces.first()?.last()?);
    let text = format!(
        "{}in place of {old} {}",
        more(change.new_rows),
        more(change.replaces.len())
    );
    Some(text.trim_end().into())
}

fn per_unit(change: &Change) -> Option<String> {
    Some(match change.per_unit_of.as_deref()? {
        "items" => "per item".into(),
        "B" => "per byte".into(),
        unit => format!("per {unit}"),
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
        writeln!(out)?;
        markdown::table(&sheet(&changes[..changes.len().min(MARKDOWN_ROWS)]), out)?;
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
    let threshold = (diff.threshold * 1e6).round() / 1e4;
    let outcome = if diff.is_slower() {
        format!("Slower by more than {threshold}%")
    } else if diff.has(&[Verdict::Unclear]) {
        format!("Unclear whether slower by more than {threshold}%")
    } else if diff.has_judged() {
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
            "Judged on {old} old and {new} new runs, which vary by {}.",
            units::percent(sum / f64::max(weight, f64::MIN_POSITIVE))
        ),
    };
    let advice = match diff.has(&[Verdict::Unclear]) {
        true => " More runs, or a quieter machine, would settle the unclear rows.",
        false => "",
    };
    let work = match diff.changes.iter().any(|it| it.per_unit_of.is_some()) {
        true => {
            " Rows that give their work are judged per unit of it, and both times are for the old amount."
        }
        false => "",
    };
    format!("{times}{work} {runs}{advice}")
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
        replacement(change).map(|text| quote(&text)),
        per_unit(change).and_then(|unit| Some(format!("{} {unit}", growth(change)?))),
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
    for change in diff.changes.iter().filter(|it| it.replaces.is_empty()) {
        *counts.entry((&change.path, change.clock())).or_default() += 1;
    }
    let name = |change: &Change| {
        let path = change.path.join(" > ");
        plain(&match counts.get(&(&change.path, change.clock())) {
            Some(2..) => format!("{path} ({}:{})", change.file, change.line),
            _ => path,
        })
    };
    diff.changes.iter().map(name).collect()
}

fn growth(change: &Change) -> Option<String> {
    let (old, new) = change.costs().filter(|&(old, _)| old > 0)?;
    Some(format!("{:+.1}%", (new as f64 / old as f64 - 1.0) * 100.0))
}

fn cells(change: &Change) -> [String; 5] {
    let time = |ns: Option<u64>| ns.map_or(ABSENT.into(), units::duration);
    [
        word(change.verdict).trim_start_matches("with ").into(),
        plain(&change.clock().to_string()),
        time(change.old_cost_ns),
        time(change.new_cost_ns),
        growth(change).unwrap_or_default(),
    ]
}
