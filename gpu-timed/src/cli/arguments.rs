//! What the command line accepts.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};

use crate::report::{Format, Row, Time};

/// Shows, merges and compares the reports that a program saves with GPU_TIMED_OUT=report.json.
#[derive(Parser)]
#[command(name = "gpu-timed", version)]
pub(super) enum Command {
    /// Print a saved report, or convert it
    Show(Show),
    /// Join the reports of a job's ranks and name the slowest
    Merge(Merge),
    /// Compare two reports' medians
    ///
    /// Exits with 0 for no regression, 1 for slower, and 2 if the reports are not comparable.
    Diff(Diff),
}

#[derive(Args)]
pub(super) struct Show {
    /// The report; - for standard input
    pub file: PathBuf,
    /// One row per function, summed over its callers
    #[arg(long)]
    pub flat: bool,
    /// The order of siblings, largest first
    #[arg(long, value_name = "COLUMN", ignore_case = true)]
    pub sort: Option<Sort>,
    /// Only rows whose call path or function contains this, in any letter case; may be repeated
    #[arg(long, value_name = "TEXT")]
    pub filter: Vec<String>,
    /// Show every row: small ones, and those of each device
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(super) struct Merge {
    /// One report for each rank
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(super) struct Diff {
    /// The baseline
    pub old: PathBuf,
    /// The report to judge
    pub new: PathBuf,
    /// How much slower a row's median may be
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = share)]
    pub fail_above: f64,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub(super) struct Output {
    /// Write this file; its ending picks the format (.json, .csv, .md, .txt, .html, .prom)
    #[arg(short, long, value_name = "OUT")]
    pub out: Option<PathBuf>,
    /// The format, for standard output or for a file with another ending
    #[arg(long, ignore_case = true)]
    pub format: Option<FormatName>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum FormatName {
    #[value(alias = "txt")]
    Text,
    Json,
    Csv,
    #[value(alias = "md")]
    Markdown,
    Html,
    #[value(alias = "prom")]
    Prometheus,
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Text => Self::Text,
            FormatName::Json => Self::Json,
            FormatName::Csv => Self::Csv,
            FormatName::Markdown => Self::Markdown,
            FormatName::Html => Self::Html,
            FormatName::Prometheus => Self::Prometheus,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Sort {
    Total,
    #[value(name = "self")]
    SelfTime,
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
            Self::Calls => |row| row.calls,
            Self::P50 => |row| time(row, |time| time.p50_ns),
            Self::P99 => |row| time(row, |time| time.p99_ns),
            Self::First => |row| time(row, |time| time.first_ns),
        }
    }
}

/// The sign is required, since a bare `0.5` could mean a half or half a percent.
fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text
        .trim()
        .strip_suffix('%')
        .and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    percent
        .map(|percent| percent / 100.0)
        .ok_or("give a percentage with its sign, such as 5% or 2.5%")
}
