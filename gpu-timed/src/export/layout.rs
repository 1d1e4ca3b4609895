//! Fits the table's lines into a width.

use std::io;

use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthStr;

use super::columns::Column;
use super::sheet::{Kind, Line, Sheet};
use super::table::{DIM, GAP, Painter};
use super::text::{padding, shorten_apart};

/// Columns give way until names have this much room, or all that they need.
const ROOM_FOR_NAMES: usize = 34;
/// A name with less room than this is not worth shortening, and gets a line of its own.
const SHORTEST_NAME: usize = 8;
/// Users name their own clocks, at any length.
const LONGEST_CLOCK: usize = 16;

pub(super) struct Layout<'a> {
    sheet: &'a Sheet,
    width: usize,
    /// The width of the first column.
    names: usize,
    columns: Vec<(Column, usize)>,
    short_clocks: FxHashMap<&'a str, String>,
    /// The titles of the columns that gave way.
    pub left_out: Vec<&'static str>,
}

impl<'a> Layout<'a> {
    pub fn fit(sheet: &'a Sheet, width: usize) -> Self {
        let clocks = sheet.lines.iter().map(|line| line.cell(Column::Clock));
        let clocks = Vec::from_iter(clocks.map(|clock| (clock, LONGEST_CLOCK)));
        let short_clocks = clocks.iter().zip(shorten_apart(&clocks));
        let short_clocks = short_clocks.filter_map(|(&(clock, _), short)| Some((clock, short?)));
        let mut layout = Self {
            sheet,
            width,
            names: 0,
            columns: Vec::new(),
            short_clocks: short_clocks.collect(),
            left_out: Vec::new(),
        };
        let measured = |&column: &Column| {
            let cells = sheet.lines.iter().flat_map(|it| layout.stacked(it, column));
            let widest = cells.map(str::width).fold(column.title().len(), usize::max);
            (column, widest)
        };
        layout.columns = sheet.columns.iter().map(measured).collect();

        let named = || sheet.lines.iter().filter(|line| line.kind != Kind::Remark);
        let need = named().map(name_width).max().unwrap_or(0);
        let optional = Column::OPTIONAL.into_iter();
        for column in optional.filter(|it| sheet.columns.contains(it)) {
            if layout.room() < need.min(ROOM_FOR_NAMES).min(width / 3 + 1) {
                layout.columns.retain(|&(it, _)| it != column);
                // A `~` or a remark already says that not every call was timed.
                let title = (column != Column::Timed).then(|| column.title());
                layout.left_out.extend(title);
            }
        }
        let with_asides = named().map(width_with_aside);
        let fitting = with_asides.filter(|&width| width <= layout.room());
        layout.names = fitting.fold(need.min(layout.room()), usize::max);
        layout
    }

    /// What the columns leave for the names.
    fn room(&self) -> usize {
        let widths = self.columns.iter().map(|(_, width)| GAP.len() + width);
        self.width.saturating_sub(widths.sum())
    }

    pub fn paint(&self, painter: &mut Painter) -> io::Result<()> {
        // The first table needs no heading for its names.
        let title = Some(self.sheet.title)
            .filter(|&title| title != "function")
            .unwrap_or_default();
        let titles = format!(
            "{title}{}{}",
            padding(title, self.names),
            self.cells(Column::title)
        );
        painter.line(&[(DIM, &titles)])?;
        let room = |line: &Line| {
            let taken = line.indent.width() + line.marks.width();
            self.names.saturating_sub(taken)
        };
        let lines = &self.sheet.lines;
        let names = lines.iter().map(|line| match line.kind {
            Kind::Remark => ("", 0),
            _ => (&*line.name, room(line)),
        });
        for (line, name) in lines.iter().zip(shorten_apart(&Vec::from_iter(names))) {
            let has_room = room(line) >= line.name.width().clamp(1, SHORTEST_NAME);
            match line.kind {
                Kind::Remark => self.remark(&line.indent, &line.name, painter)?,
                _ => self.row(line, name.filter(|_| has_room), painter)?,
            }
        }
        Ok(())
    }

    /// With no short `name`, the whole name goes above the figures.
    fn row(&self, line: &Line, name: Option<String>, painter: &mut Painter) -> io::Result<()> {
        let style = match line.kind {
            Kind::Filler => DIM,
            _ => line.style,
        };
        let figures =
            |level| self.cells(|column| self.stacked(line, column).nth(level).unwrap_or(""));
        let below = match line.below.width() <= self.names {
            true => &line.below,
            false => "",
        };
        let below = format!("{below}{}", padding(below, self.names));
        let is_beside = name.is_some() && width_with_aside(line) <= self.names;
        if let Some(name) = name {
            let name = name + &line.marks;
            let aside = match is_beside && !line.aside.is_empty() {
                true => format!(" {}", line.aside),
                false => String::new(),
            };
            let gap = padding(&format!("{}{name}{aside}", line.indent), self.names);
            painter.line(&[
                (DIM, &line.indent),
                (style, &name),
                (DIM, &aside),
                (style, &(gap + &figures(0))),
            ])?;
        } else {
            let name = format!("{}{}", line.name, line.marks);
            painter.wrapped(self.width, style, [&line.indent, &line.below], &name)?;
            painter.line(&[(DIM, &below), (style, &figures(0))])?;
        }
        for more in (1..).map(figures).take_while(|it| !it.trim().is_empty()) {
            painter.line(&[(DIM, &below), (style, &more)])?;
        }
        if !is_beside && !line.aside.is_empty() {
            self.remark(&line.below, &line.aside, painter)?;
        }
        Ok(())
    }

    fn remark(&self, indent: &str, text: &str, painter: &mut Painter) -> io::Result<()> {
        painter.wrapped(self.width, DIM, [indent; 2], text)
    }

    fn cells<'b>(&self, text: impl Fn(Column) -> &'b str) -> String {
        let cell = |&(column, width): &(Column, usize)| {
            let text = text(column);
            match (column.is_left_aligned(), padding(text, width)) {
                (true, padding) => format!("{GAP}{text}{padding}"),
                (false, padding) => format!("{GAP}{padding}{text}"),
            }
        };
        self.columns.iter().map(cell).collect()
    }

    /// A row's rates go one below the other, so that one row with three does not widen the column.
    fn stacked<'b>(&'b self, line: &'b Line, column: Column) -> impl Iterator<Item = &'b str> {
        let cell = line.cell(column);
        let short = self
            .short_clocks
            .get(cell)
            .filter(|_| column == Column::Clock);
        let most = if column == Column::Rate {
            usize::MAX
        } else {
            1
        };
        short.map_or(cell, String::as_str).splitn(most, ", ")
    }
}

fn name_width(line: &Line) -> usize {
    line.indent.width() + line.name.width() + line.marks.width()
}

fn width_with_aside(line: &Line) -> usize {
    name_width(line) + usize::from(!line.aside.is_empty()) + line.aside.width()
}
