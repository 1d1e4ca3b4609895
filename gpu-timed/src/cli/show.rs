//! `gpu-timed show`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::files::{Output, Target, load};
use crate::base::Error;
use crate::export::{self, View};
use crate::report::{Row, Time};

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

pub(super) fn run(arguments: &Show) -> Result<ExitCode, Error> {
    let target = Target::new(&arguments.output, [&arguments.file])?;
    let mut report = load(&arguments.file)?;
    if !arguments.filter.is_empty() {
        let wanted: Vec<_> = arguments
            .filter
            .iter()
            .map(|text| text.to_lowercase())
            .collect();
        let description = format!("`{}`", arguments.filter.join("` or `"));
        let matches = |row: &Row| {
            let names = [row.path.join(" > "), row.function.clone()].map(|it| it.to_lowercase());
            names
                .iter()
                .any(|name| wanted.iter().any(|text| name.contains(text)))
        };
        report.filter(&description, matches);
    }
    if arguments.flat {
        report.flatten();
    }
    let sort = arguments.sort.map(|column| column.key());
    let view = View {
        color: target.takes_color(),
        unfolded: arguments.all,
        sort,
    };
    target.write(|out| export::write(&report, target.format, view, out))?;
    Ok(ExitCode::SUCCESS)
}
