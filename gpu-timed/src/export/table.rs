//! Lays the table out for a terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::View;
use super::caption;
use super::layout::Layout;
use super::sheet::Sheet;
use super::text::shorten;
use crate::report::Report;
use crate::report::tree::Tree;

/// The width of a table that does not go to a terminal.
pub(super) const WIDTH: usize = 110;
/// A narrower terminal has to wrap the lines itself.
const LEAST_WIDTH: usize = 60;
pub(super) const GAP: &str = "  ";

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = PLAIN.bold();
pub(super) const DIM: Style = PLAIN.dimmed();

/// Writes whole lines, in colour or not.
pub(super) struct Painter<'a> {
    pub out: &'a mut dyn Write,
    pub color: bool,
}

impl Painter<'_> {
    pub fn line(&mut self, parts: &[(Style, &str)]) -> io::Result<()> {
        for (position, &(style, text)) in parts.iter().enumerate() {
            let text = if position + 1 == parts.len() {
                text.trim_end()
            } else {
                text
            };
            let style = if self.color && !text.is_empty() {
                style
            } else {
                PLAIN
            };
            write!(self.out, "{style}{text}{style:#}")?;
        }
        writeln!(self.out)
    }

    /// Wraps `text`, with `first` before its first line and `rest` before the others.
    pub fn paragraph(&mut self, style: Style, indents: [&str; 2], text: &str) -> io::Result<()> {
        self.wrapped(WIDTH, style, indents, text)
    }

    /// [`Painter::paragraph`] at another width.
    pub fn wrapped(
        &mut self,
        width: usize,
        style: Style,
        [first, rest]: [&str; 2],
        text: &str,
    ) -> io::Result<()> {
        let options = textwrap::Options::new(width)
            .initial_indent(first)
            .subsequent_indent(rest)
            .word_separator(textwrap::WordSeparator::AsciiSpace)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let lines = textwrap::wrap(text, options);
        lines
            .iter()
            .try_for_each(|line| self.line(&[(style, &shorten(line, width))]))
    }
}

pub(super) fn write(
    report: &Report,
    tree: &Tree,
    view: View,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut painter = Painter {
        out,
        color: view.color,
    };
    let width = view.width.unwrap_or(WIDTH).max(LEAST_WIDTH);
    let heading = format!("gpu-timed{GAP}{}", caption::heading(report).join(GAP));
    painter.wrapped(width, BOLD, ["", "           "], &heading)?;
    painter.line(&[])?;

    let (sheets, mut left_out) = (Sheet::all(report, tree, view), Vec::new());
    if sheets.is_empty() {
        painter.line(&[(PLAIN, caption::no_rows(report))])?;
    }
    for (position, sheet) in sheets.iter().enumerate() {
        if position > 0 {
            painter.line(&[])?;
        }
        let layout = Layout::fit(sheet, width);
        layout.paint(&mut painter)?;
        left_out.extend(layout.left_out);
    }

    let (totals, notes) = (caption::totals(report, tree), caption::notes(report));
    let mut legend: Vec<_> = caption::legend(report)
        .into_iter()
        .map(String::from)
        .collect();
    if !left_out.is_empty() {
        legend.push(format!(
            "No room for: {}. The other formats have them.",
            left_out.join(", ")
        ));
    }
    let foot = [
        (PLAIN, "", totals),
        (DIM, "", legend),
        (AnsiColor::Yellow.on_default(), "! ", notes),
    ];
    if foot.iter().any(|(_, _, texts)| !texts.is_empty()) {
        painter.line(&[])?;
    }
    for (style, mark, texts) in foot {
        texts
            .iter()
            .try_for_each(|text| painter.wrapped(width, style, [mark, "  "], text))?;
    }
    Ok(())
}
