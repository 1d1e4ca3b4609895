//! The result as Markdown, laid out so that it also reads well in a terminal.

use std::env::consts::{ARCH, OS};

use super::Line;
use crate::export::{markdown, text};
use crate::report::units::counted;

/// How much of a failed child's standard error is shown.
const ERROR_LINES: usize = 20;

/// Names and messages come from drivers.
fn escape(words: &str) -> String {
    markdown::escape(&text::plain(words.trim()))
}

pub(super) fn heading() -> String {
    let version = env!("CARGO_PKG_VERSION");
    let build = match cfg!(debug_assertions) {
        true => ", a debug build, whose calls cost more",
        false => "",
    };
    format!("# gpu-timed check\n\nVersion {version} on {OS} {ARCH}{build}.\n")
}

pub(super) fn title(device: &str, name: &str) -> String {
    let title = format!("{device} {}", escape(name));
    format!("\n## {}\n\n", title.trim_end())
}

/// `names` is what the backend's listing gave.
pub(super) fn absent(selection: &str, names: &Result<Vec<String>, String>) -> String {
    let cause = match names {
        Ok(names) => format!("the driver lists {}", counted(names.len() as u64, "device")),
        Err(cause) => escape(cause),
    };
    format!("{}Not found: {cause}.\n", title(selection, ""))
}

pub(super) fn table(lines: &[Line]) -> String {
    let row =
        |test: &str, result: &str, text: &str| format!("| {test:<13} | {result:<6} | {text} |\n");
    let mut table = row("Test", "Result", "Measured") + &row(":--", ":--", ":--");
    for line in lines {
        let result = match line.passed {
            Some(true) => "ok",
            Some(false) => "FAILED",
            None => "",
        };
        table += &row(&line.test, result, &escape(&line.text));
    }
    table
}

pub(super) fn standard_error(stderr: &str) -> String {
    let lines: Vec<_> = stderr.trim().lines().collect();
    if lines.is_empty() {
        return String::new();
    }
    // An indented block, unlike a fenced one, cannot be ended by what it holds.
    let last = &lines[lines.len().saturating_sub(ERROR_LINES)..];
    let block: String = last
        .iter()
        .map(|line| format!("    {}\n", text::plain(line)))
        .collect();
    format!("\nIts standard error ended with:\n\n{block}")
}

pub(super) fn conclusion(right: &[String], wrong: &[String]) -> String {
    let mut sentences = Vec::new();
    if !right.is_empty() {
        sentences.push(format!("Times are right on {}.", right.join(", ")));
    }
    if !wrong.is_empty() {
        sentences.push(format!("**Do not trust times on {}.**", wrong.join(", ")));
    }
    if sentences.is_empty() {
        sentences.push("There is no device to check.".into());
    }
    format!("\n## Result\n\n{}\n", sentences.join(" "))
}
