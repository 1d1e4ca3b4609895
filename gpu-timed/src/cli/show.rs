//! `gpu-timed show`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::files::{Output, Target, load};
use crate::base::{Error, ErrorKind};
use crate::export::{self, KernelView, View};
use crate::report::regroup::Merge;
use crate::report::{Format, NoteKind, Report, Row, Time};

#[derive(Args)]
pub(super) struct Show {
    /// The report; - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub output: Output,
}

// Which rows are shown, and in what order. `watch` has the same options.
#[derive(Args)]
pub(super) struct Selection {
    /// Only this function or label and its callees, with shares of its time; "a > b" is b below a
    #[arg(long, value_name = "NAME")]
    pub under: Option<String>,
    /// Only this many levels of calls
    #[arg(long, value_name = "LEVELS", value_parser = clap::value_parser!(u32).range(1..))]
    pub depth: Option<u32>,
    /// One row per function, summed over its callers
    #[arg(long)]
    pub flat: bool,
    /// One row for all the labels of a function, however few they are
    #[arg(long)]
    pub merge_labels: bool,
    /// The kernels under each function; with --flat, one list. Needs a run with GPU_TIMED_KERNELS=1
    #[arg(long)]
    pub kernels: bool,
    /// The order of siblings, largest first
    #[arg(long, value_name = "COLUMN", ignore_case = true)]
    pub sort: Option<Sort>,
    /// Only rows whose call path or function contains this, in any letter case; may be repeated
    #[arg(long, value_name = "TEXT")]
    pub filter: Vec<String>,
    /// Show every row: small ones, and those of each label and each device
    #[arg(long)]
    pub all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Sort {
    Total,
    #[value(name = "self")]
    SelfTime,
    Kernels,
    Calls,
    P50,
    P99,
    First,
}

impl Sort {
    pub fn key(self) -> fn(&Row) -> u64 {
        fn time(row: &Row, field: fn(&Time) -> u64) -> u64 {
            row.time.as_ref().map_or(0, field)
        }
        match self {
            Self::Total => |row| time(row, |time| time.total_ns),
            Self::SelfTime => |row| time(row, |time| time.self_ns),
            Self::Kernels => |row| row.kernel_ns.unwrap_or(0),
            Self::Calls => |row| row.calls,
            Self::P50 => |row| time(row, |time| time.p50_ns),
            Self::P99 => |row| time(row, |time| time.p99_ns),
            Self::First => |row| time(row, |time| time.first_ns),
        }
    }
}

pub(super) fn run(arguments: &Show) -> Result<ExitCode, Error> {
    let target = Target::new(&arguments.output, [&arguments.file])?;
    let mut report = load(&arguments.file)?;
    if arguments.selection.kernels && report.rows.iter().all(|row| row.kernels.is_empty()) {
        let notes = report
            .notes
            .iter()
            .filter(|note| note.is(NoteKind::Kernels));
        let remedy = notes
            .map(|note| &*note.text)
            .next()
            .unwrap_or("Run the program with GPU_TIMED_KERNELS=1.");
        let text = format!("{} has no kernels. {remedy}", arguments.file.display());
        return Err(Error::new(ErrorKind::Usage, text));
    }
    arguments.selection.apply(&mut report, target.format);
    let view = arguments.selection.view(match target.file {
        Some(_) => View::default(),
        None => View::for_stream(&io::stdout()),
    });
    target.write(|out| export::write(&report, target.format, view, out))?;
    Ok(ExitCode::SUCCESS)
}

impl Selection {
    pub fn apply(&self, report: &mut Report, format: Format) {
        if let Some(path) = &self.under {
            report.keep_subtree(path);
        }
        if !self.filter.is_empty() {
            let wanted: Vec<_> = self
                .filter
                .iter()
                .map(|text| text.trim().to_lowercase())
                .collect();
            let description = format!("`{}`", self.filter.join("` or `"));
            let matches = |row: &Row| {
                let names =
                    [row.path.join(" > "), row.function.clone()].map(|it| it.to_lowercase());
                names
                    .iter()
                    .any(|name| wanted.iter().any(|text| name.contains(text)))
            };
            // The graph has a bar for each caller, which must have its true time.
            report.filter(&description, format == Format::Html && !self.flat, matches);
        }
        if let Some(depth) = self.depth {
            report.limit_depth(depth as usize);
        }
        match (self.flat, self.merge_labels) {
            (true, true) => report.flatten(Merge::All),
            (true, false) => report.flatten(Merge::Nothing),
            (false, true) => report.merge_labels(),
            (false, false) => {}
        }
    }

    pub fn view(&self, view: View) -> View {
        View {
            unfolded: self.all,
            sort: self.sort.map(Sort::key),
            kernels: match (self.kernels, self.flat) {
                (false, _) => KernelView::Top,
                (true, false) => KernelView::ByFunction,
                (true, true) => KernelView::List,
            },
            ..view
        }
    }
}
