//! Writes the table as GitHub-flavoured Markdown.

use std::io::{self, Write};

use super::columns::Column;
use super::sheet::{Kind, Sheet};
use super::{View, caption};
use crate::report::Report;
use crate::report::tree::Tree;

pub(super) fn write(
    report: &Report,
    tree: &Tree,
    view: View,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(
        out,
        "**gpu-timed** · {}\n",
        escape(&caption::heading(report).join(" · "))
    )?;
    let sheets = Sheet::all(report, tree, view);
    if sheets.is_empty() {
        writeln!(out, "{}", caption::no_rows(report))?;
    }
    for (position, sheet) in sheets.iter().enumerate() {
        write!(out, "{}", if position > 0 { "\n" } else { "" })?;
        table(sheet, out)?;
    }
    let legend = caption::legend(report).into_iter().map(String::from);
    for text in caption::totals(report, tree).into_iter().chain(legend) {
        writeln!(out, "\n{}", paragraph(&text))?;
    }
    let notes = caption::notes(report);
    notes
        .iter()
        .try_for_each(|note| writeln!(out, "\n> **Note:** {}", escape(note)))
}

pub(super) fn table(sheet: &Sheet, out: &mut dyn Write) -> io::Result<()> {
    let cells = |cell: &dyn Fn(Column) -> String| {
        sheet
            .columns
            .iter()
            .map(|&column| format!(" {} |", cell(column)))
            .collect::<String>()
    };
    writeln!(
        out,
        "| {} |{}",
        sheet.title,
        cells(&|column| column.title().into())
    )?;
    let rule = |column: Column| {
        if column.is_left_aligned() {
            ":--"
        } else {
            "--:"
        }
        .into()
    };
    writeln!(out, "| :-- |{}", cells(&rule))?;
    for line in &sheet.lines {
        // A browser collapses ordinary spaces, and the tree with them.
        let indent = line.indent.replace(' ', "\u{a0}");
        let name = match line.kind {
            Kind::Remark => format!("{} *{}*", code(&indent), escape(&line.name)),
            _ => code(&format!("{indent}{}", line.name)) + &escape(&line.marks),
        };
        let aside = match &*line.aside {
            "" => String::new(),
            aside => format!(" {}", code(aside)),
        };
        writeln!(
            out,
            "| {name}{aside} |{}",
            // GitHub notifies an `@name` even if it is escaped.
            cells(&|column| match line.cell(column) {
                clock if column == Column::Clock && clock.contains('@') => code(clock),
                cell => escape(cell),
            })
        )?;
    }
    Ok(())
}

/// A code span for a table's cell. In one, GitHub links no address and notifies no `@name`.
pub(super) fn code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    format!("{fence} {} {fence}", text.replace('|', "\\|"))
}

/// For text that starts a line, where a clock named `1.` or `-` would begin a list.
fn paragraph(text: &str) -> String {
    let mut chars = text.chars();
    match chars.next() {
        Some(c @ ('0'..='9' | '-' | '+' | ' ')) => {
            format!("&#{};{}", u32::from(c), escape(chars.as_str()))
        }
        _ => escape(text),
    }
}

/// For text that does not start a line.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if r"\`*_[]<>&|~$#@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
