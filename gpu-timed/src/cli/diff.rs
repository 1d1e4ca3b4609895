//! `gpu-timed diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::files::{Output, TERMINAL, Target, load};
use crate::base::Error;
use crate::export;

const SLOWER: u8 = 1;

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

pub(super) fn run(arguments: &Diff) -> Result<ExitCode, Error> {
    let Diff {
        old,
        new,
        fail_above,
        output,
    } = arguments;
    let target = Target::new(output, [old, new])?;
    export::diff::check_format(target.format)?;
    let diff = load(old)?.diff(&load(new)?, *fail_above).map_err(|cause| {
        let (old, new) = (old.display(), new.display());
        Error::new(
            cause.kind(),
            format!("cannot compare {old} with {new}: {cause}"),
        )
    })?;
    for target in std::iter::once(&target).chain(target.file.map(|_| &TERMINAL)) {
        target.write(|out| export::diff::write(&diff, target.format, target.takes_color(), out))?;
    }
    Ok(if diff.is_slower() {
        SLOWER.into()
    } else {
        ExitCode::SUCCESS
    })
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
