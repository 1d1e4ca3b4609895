//! Lays the table out for a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::View;
use super::caption;
use super::columns::Column;
use super::sheet::{Kind, Line, Sheet};
use super::text::{padding, shorten};
use crate::report::Report;
use crate::report::tree::Tree;

pub(super) const WIDTH: usize = 110;
pub(super) const GAP: &str = "  ";
/// Columns give way until names have this much room, or all that they need.
const ROOM_FOR_NAMES: usize = 34;
/// In the order in which they give way.
const OPTIONAL: [Column; 8] = [
    Column::Timed,
    Column::First,
    Column::HostP50,
    Column::P99,
    Column::Idle,
    Column::SelfTime,
    Column::Rate,
    Column::P50,
];

/// The parameter of an ANSI colour code.
#[derive(Clone, Copy)]
pub(super) enum Style {
    Normal = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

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
            match style as u8 {
                code @ 1.. if self.color && !text.is_empty() => {
                    write!(self.out, "\x1b[{code}m{text}\x1b[0m")?;
                }
                _ => self.out.write_all(text.as_bytes())?,
            }
        }
        writeln!(self.out)
    }

    /// Wraps `text`, with `first` before its first line and `rest` before the others.
    pub fn paragraph(
        &mut self,
        style: Style,
        [first, rest]: [&str; 2],
        text: &str,
    ) -> io::Result<()> {
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(first)
            .subsequent_indent(rest)
            .word_separator(textwrap::WordSeparator::AsciiSpace)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let lines = textwrap::wrap(text, options);
        lines
            .iter()
            .try_for_each(|line| self.line(&[(style, &shorten(line, WIDTH))]))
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
    let heading = format!("gpu-timed{GAP}{}", caption::heading(report).join(GAP));
    painter.paragraph(Style::Bold, ["", "           "], &heading)?;
    painter.line(&[])?;

    let sheet = Sheet::new(report, tree, !view.unfolded);
    let layout = Layout::fit(&sheet);
    if sheet.lines.is_empty() {
        painter.line(&[(Style::Normal, caption::no_rows(report))])?;
    } else {
        let titles = padding("", layout.names) + &layout.cells(Column::title);
        painter.line(&[(Style::Dim, &titles)])?;
    }
    for line in &sheet.lines {
        layout.paint(line, &mut painter)?;
    }

    let (totals, notes) = (caption::totals(report, tree), caption::notes(report));
    let mut legend: Vec<_> = caption::legend(report)
        .into_iter()
        .map(String::from)
        .collect();
    if !layout.left_out.is_empty() {
        legend.push(format!(
            "No room for: {}. The other formats have them.",
            layout.left_out.join(", ")
        ));
    }
    let foot = [
        (Style::Normal, "", totals),
        (Style::Dim, "", legend),
        (Style::Yellow, "! ", notes),
    ];
    if foot.iter().any(|(_, _, texts)| !texts.is_empty()) {
        painter.line(&[])?;
    }
    for (style, mark, texts) in foot {
        texts
            .iter()
            .try_for_each(|text| painter.paragraph(style, [mark, "  "], text))?;
    }
    Ok(())
}

struct Layout {
    /// The width of the first column.
    names: usize,
    columns: Vec<(Column, usize)>,
    left_out: Vec<&'static str>,
}

impl Layout {
    fn fit(sheet: &Sheet) -> Self {
        let width = |&column: &Column| {
            let cells = sheet.lines.iter().flat_map(|line| stacked(line, column));
            (
                column,
                cells.map(str::width).fold(column.title().len(), usize::max),
            )
        };
        let mut columns: Vec<_> = sheet.columns.iter().map(width).collect();
        let named = sheet.lines.iter().filter(|line| line.kind != Kind::Remark);
        let need = named.map(|it| it.indent.width() + it.name.width() + it.marks.width());
        let need = need.max().unwrap_or(0);
        let room = |columns: &[(Column, usize)]| {
            WIDTH.saturating_sub(columns.iter().map(|(_, width)| GAP.len() + width).sum())
        };
        let mut left_out = Vec::new();
        for optional in OPTIONAL.into_iter().filter(|it| sheet.columns.contains(it)) {
            if room(&columns) < need.min(ROOM_FOR_NAMES) {
                columns.retain(|&(column, _)| column != optional);
                // A `~` or a remark already says that not every call was timed.
                left_out.extend((optional != Column::Timed).then(|| optional.title()));
            }
        }
        Self {
            names: need.min(room(&columns)),
            columns,
            left_out,
        }
    }

    fn cells<'a>(&self, text: impl Fn(Column) -> &'a str) -> String {
        let cell = |&(column, width): &(Column, usize)| match column.is_left_aligned() {
            true => format!("{GAP}{:<width$}", text(column)),
            false => format!("{GAP}{:>width$}", text(column)),
        };
        self.columns.iter().map(cell).collect()
    }

    fn paint(&self, line: &Line, painter: &mut Painter) -> io::Result<()> {
        let style = match line.kind {
            Kind::Row => Style::Normal,
            Kind::Filler => Style::Dim,
            Kind::Remark => {
                return painter.paragraph(
                    Style::Dim,
                    [&line.indent; 2].map(|it| &**it),
                    &line.name,
                );
            }
        };
        let room = self.names.saturating_sub(line.indent.width());
        let name = shorten(&line.name, room.saturating_sub(line.marks.width())) + &line.marks;
        let cells = self.cells(|column| stacked(line, column).next().unwrap_or(""));
        let text = format!("{name}{}{cells}", padding(&name, room));
        painter.line(&[(Style::Dim, &line.indent), (style, &text)])?;

        let shows_rates = self
            .columns
            .iter()
            .any(|&(column, _)| column == Column::Rate);
        for rate in stacked(line, Column::Rate).skip(1).filter(|_| shows_rates) {
            let below = &line.below;
            let cells = self.cells(|column| if column == Column::Rate { rate } else { "" });
            painter.line(&[
                (Style::Dim, below),
                (style, &(padding(below, self.names) + &cells)),
            ])?;
        }
        Ok(())
    }
}

/// A row's rates go one below the other, so that one row with three does not widen the column.
fn stacked(line: &Line, column: Column) -> impl Iterator<Item = &str> {
    line.cell(column).split(", ")
}
