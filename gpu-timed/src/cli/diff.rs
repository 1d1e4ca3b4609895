//! `gpu-timed diff`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::files::{Output, TERMINAL, Target, load};
use crate::base::{Error, ErrorKind};
use crate::export;
use crate::report::{Gate, Report, Verdict};

const SLOWER: u8 = 1;

#[derive(Args)]
pub(super) struct Diff {
    /// One report of the old program, then one of the new
    #[arg(value_name = "OLD NEW", conflicts_with_all = ["old", "new"])]
    pair: Vec<PathBuf>,
    /// Several runs of the old program; five are a good number
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "new")]
    old: Vec<PathBuf>,
    /// Several runs of the new program
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "old")]
    new: Vec<PathBuf>,
    /// How much more time a row may take for each call of its caller
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = share)]
    fail_above: f64,
    /// Rows with less of the total time do not fail by themselves [default: 1%]
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    min_share: Option<f64>,
    /// Judge each row by its median alone, whatever its number of calls or its tail
    #[arg(long)]
    medians: bool,
    /// Also fail if a row is unclear
    #[arg(long)]
    strict: bool,
    /// Judge only rows whose call path or function contains this text; may be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Do not judge rows whose call path or function contains this text; may be repeated
    #[arg(long, value_name = "TEXT")]
    exclude: Vec<String>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(arguments: &Diff) -> Result<ExitCode, Error> {
    let (old, new) = match &arguments.pair[..] {
        [] if !arguments.old.is_empty() => (&arguments.old[..], &arguments.new[..]),
        pair @ [_, _] => pair.split_at(1),
        _ => {
            let usage = "give two reports, as in `diff old.json new.json`, or several runs of each \
                         program, as in `diff --old old/*.json --new new/*.json`";
            return Err(Error::new(ErrorKind::Usage, usage));
        }
    };
    let target = Target::new(&arguments.output, old.iter().chain(new))?;
    export::diff::check_format(target.format)?;
    let usual = Gate::new(arguments.fail_above);
    let gate = Gate {
        min_share: arguments.min_share.unwrap_or(usual.min_share),
        medians_only: arguments.medians,
        filters: arguments.filter.clone(),
        exclusions: arguments.exclude.clone(),
        ..usual
    };
    let diff = (gate.compare(&load_runs(old)?, &load_runs(new)?)).map_err(|cause| {
        let (old, new) = (describe(old), describe(new));
        Error::new(
            cause.kind(),
            format!("cannot compare {old} with {new}: {cause}"),
        )
    })?;
    for target in std::iter::once(&target).chain(target.file.map(|_| &TERMINAL)) {
        target.write(|out| export::diff::write(&diff, target.format, target.takes_color(), out))?;
    }
    if !diff.has_judged() {
        let cause = "no row has enough calls to judge; call each six times, or give several runs";
        return Err(Error::new(ErrorKind::Mismatch, cause));
    }
    Ok(
        if diff.is_slower() || arguments.strict && diff.has(&[Verdict::Unclear]) {
            SLOWER.into()
        } else {
            ExitCode::SUCCESS
        },
    )
}

/// Refuses files that are not separate runs, since their spread would be mistaken for that of runs.
fn load_runs(paths: &[PathBuf]) -> Result<Vec<Report>, Error> {
    let refusal = |cause: String| Err(Error::new(ErrorKind::Usage, cause));
    let mut seen = BTreeSet::new();
    let is_repeated = |path: &&PathBuf| path.canonicalize().is_ok_and(|file| !seen.insert(file));
    if let Some(path) = paths.iter().find(is_repeated) {
        return refusal(format!("{} is given twice as a run", path.display()));
    }
    let runs: Vec<_> = paths
        .iter()
        .map(|path| load(path))
        .collect::<Result<_, _>>()?;
    if BTreeSet::from_iter(runs.iter().filter_map(|run| run.rank)).len() > 1 {
        return refusal(format!(
            "{} are different ranks; join the ranks of each run with `gpu-timed merge` first",
            describe(paths)
        ));
    }
    Ok(runs)
}

fn describe(paths: &[PathBuf]) -> String {
    match paths.len() - 1 {
        0 => paths[0].display().to_string(),
        others => format!("{} and {others} more", paths[0].display()),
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
