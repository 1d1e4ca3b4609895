//! Writes a [`Report`] in each format.

mod caption;
mod columns;
mod csv;
pub(crate) mod diff;
#[cfg(feature = "html")]
mod html;
mod json;
mod kernels;
mod layout;
pub(crate) mod markdown;
pub(crate) mod output;
mod prometheus;
mod sheet;
mod table;
pub(crate) mod text;
mod trace;
#[cfg(feature = "cli")]
pub(crate) mod trace_merge;
mod tracks;

use std::cmp::Reverse;
use std::io::{self, BufWriter, IsTerminal, Write};
#[cfg(unix)]
use std::os::fd::AsFd as Handle;
#[cfg(windows)]
use std::os::windows::io::AsHandle as Handle;

use crate::base::{Error, ErrorKind, stderr};
use crate::report::tree::Tree;
use crate::report::{Format, Report, Row};
pub(crate) use output::{check_output, is_trace, save};

impl Format {
    const ENDINGS: [(&str, Self); 6] = [
        (".json", Self::Json),
        (".csv", Self::Csv),
        (".md", Self::Markdown),
        (".txt", Self::Text),
        (".html", Self::Html),
        (".prom", Self::Prometheus),
    ];

    fn check_built_in(self) -> Result<(), Error> {
        if self == Self::Html && !cfg!(feature = "html") {
            let cause =
                "HTML needs gpu-timed's `html` feature, or `gpu-timed show FILE.json -o FILE.html`";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(())
    }
}

/// How the rows are presented.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct View {
    pub color: bool,
    /// The columns that the table may take, if not its usual number.
    pub width: Option<usize>,
    /// Small rows, each device and each label are shown too.
    pub unfolded: bool,
    /// The order of siblings, if not by total.
    pub sort: Option<fn(&Row) -> u64>,
    pub kernels: KernelView,
}

/// Where the kernels are shown.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[cfg_attr(
    not(feature = "cli"),
    expect(dead_code, reason = "only the command line chooses")
)]
pub(crate) enum KernelView {
    /// The longest are listed below the table.
    #[default]
    Top,
    /// Each is below the function that launched it.
    ByFunction,
    /// All are in one list, with no functions.
    List,
}

impl View {
    /// The colour and width for a table that goes to `stream`.
    #[cfg(not(web))]
    pub fn for_stream(stream: &(impl IsTerminal + Handle)) -> Self {
        let asked = std::env::var("COLUMNS").ok();
        let asked = asked.and_then(|text| text.trim().parse().ok());
        let measured = || {
            let size = stream
                .is_terminal()
                .then(|| terminal_size::terminal_size_of(stream));
            size.flatten().map(|(width, _)| usize::from(width.0))
        };
        Self {
            color: takes_color(stream),
            width: asked.filter(|&width| width > 0).or_else(measured),
            ..Self::default()
        }
    }

    fn arrange<'a>(self, mut tree: Tree<'a>) -> Tree<'a> {
        match self.sort {
            Some(key) => tree.sort_by_key(|node| Reverse(node.rows.first().map(|row| key(row)))),
            None if self.unfolded => tree.sort_by_label(),
            None => {}
        }
        tree
    }
}

impl Report {
    /// Writes the report in `format`. `out` needs no buffer of its own.
    ///
    /// ```
    /// use gpu_timed::report::Format;
    ///
    /// gpu_timed::snapshot().write(Format::Text, std::io::stdout())?;
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `out` fails, or `format` needs a feature that is not enabled.
    pub fn write(&self, format: Format, out: impl Write) -> Result<(), Error> {
        format.check_built_in()?;
        buffered(out, |out| write(self, format, View::default(), out))
    }
}

fn buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let mut out = BufWriter::new(out);
    let written = write(&mut out).and_then(|()| out.flush());
    written.map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot write the report: {cause}")).caused_by(cause)
    })
}

pub(crate) fn write(
    report: &Report,
    format: Format,
    view: View,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Text | Format::Markdown => {
            let tree = Tree::new(report);
            let folded = (!view.unfolded)
                .then(|| tree.with_labels_folded())
                .flatten();
            let tree = view.arrange(match &folded {
                Some(rows) => tree.view(rows),
                None => tree,
            });
            match format {
                Format::Text => table::write(report, &tree, view, out),
                _ => markdown::write(report, &tree, view, out),
            }
        }
        Format::Csv if view.kernels != KernelView::Top => {
            csv::write_kernels(report, view.kernels, out)
        }
        Format::Csv => csv::write(report, &view.arrange(Tree::new(report)), out),
        Format::Prometheus => prometheus::write(report, out),
        #[cfg(feature = "html")]
        Format::Html => html::write(report, view, out),
        #[cfg(not(feature = "html"))]
        Format::Html => Err(io::ErrorKind::Unsupported.into()),
        Format::Json => json::write(report, out),
    }
}

/// Prints the table to standard error.
pub(crate) fn print_table(report: &Report) {
    #[cfg(web)]
    let view = View::default();
    #[cfg(not(web))]
    let view = View::for_stream(&io::stderr());
    let mut table = b"\n".to_vec();
    if write(report, Format::Text, view, &mut table).is_ok() {
        // One write, so that ranks which share a terminal do not mix their lines.
        stderr::write(&table);
    }
}

/// Prints one line to standard error.
pub(crate) fn warn(text: &str) {
    stderr::write(format!("gpu-timed: {}\n", text::plain(text)).as_bytes());
}

pub(crate) fn takes_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && anstyle_query::term_supports_ansi_color() && !anstyle_query::no_color()
}
