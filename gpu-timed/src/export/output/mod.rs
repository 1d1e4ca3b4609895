//! Turns an output setting into a file on disk.

mod claim;
mod lock;
mod name;
mod replace;

use std::path::{Path, PathBuf};

use super::{Format, trace};
use crate::base::{Error, ErrorKind};
use crate::report::Report;
use crate::report::timeline::Timeline;
pub(crate) use claim::take_back_names;
use name::Process;
#[cfg(feature = "cli")]
pub(crate) use replace::replace_file;

const TRACE_ENDING: &str = ".trace.json";

/// Whether the ending of `path` names a format that this build can write.
pub(crate) fn check_output(path: &Path) -> Result<(), Error> {
    format_of(path).map(drop)
}

pub(crate) fn is_trace(path: &Path) -> bool {
    has_ending(path, TRACE_ENDING)
}

/// Keeps the names of this process's outputs from other processes, and lets go of any others.
pub(crate) fn claim_names(patterns: &[PathBuf], rank: Option<u32>) {
    let process = Process::new(rank);
    let names: Vec<_> = patterns.iter().map(|it| process.name(it)).collect();
    claim::keep_only(&names);
}

/// Writes one output of this process.
pub(crate) fn save(pattern: &Path, report: &Report, timeline: &Timeline) -> Result<(), Error> {
    let format = format_of(pattern)?;
    let name = Process::new(report.rank).name(pattern);
    let (path, is_first) = claim::destination(&name);
    if is_first {
        replace::remove_dead_drafts(&path);
    }
    replace::write_through_draft(&path, |out| match is_trace(pattern) {
        true => trace::write(report, timeline, out),
        false => super::write(report, format, Default::default(), out),
    })?;
    claim::written(&name);
    Ok(())
}

pub(crate) fn format_of(path: &Path) -> Result<Format, Error> {
    let known = Format::ENDINGS
        .iter()
        .find(|(ending, _)| has_ending(path, ending));
    let &(_, format) = known.ok_or_else(|| {
        let endings = Format::ENDINGS.map(|(ending, _)| ending).join(", ");
        let cause = format!("the name must end in {endings} or {TRACE_ENDING}");
        Error::new(
            ErrorKind::Usage,
            format!("cannot write {}: {cause}", path.display()),
        )
    })?;
    format.check_built_in().map_err(|error| {
        Error::new(
            error.kind(),
            format!("cannot write {}: {error}", path.display()),
        )
    })?;
    Ok(format)
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.to_string_lossy()
        .to_ascii_lowercase()
        .ends_with(ending)
}
