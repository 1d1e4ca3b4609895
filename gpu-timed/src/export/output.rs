//! Turns an output setting into a file on disk.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::{Format, trace};
use crate::base::{Error, ErrorKind};
use crate::report::Report;
use crate::report::timeline::Timeline;

const TRACE_ENDING: &str = ".trace.json";

/// Whether the ending of `path` names a format that this build can write.
pub(crate) fn check_output(path: &Path) -> Result<(), Error> {
    format_of(path).map(drop)
}

pub(crate) fn is_trace(path: &Path) -> bool {
    has_ending(path, TRACE_ENDING)
}

/// Writes one output of this process.
pub(crate) fn save(pattern: &Path, report: &Report, timeline: &Timeline) -> Result<(), Error> {
    let format = format_of(pattern)?;
    replace_file(&fill(pattern, report), |out| match is_trace(pattern) {
        true => trace::write(report, timeline, out),
        false => super::write(report, format, Default::default(), out),
    })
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

/// The file that this process writes for `pattern`.
fn fill(pattern: &Path, report: &Report) -> PathBuf {
    let rank = report.rank.unwrap_or(report.pid).to_string();
    let host = report.host.replace(std::path::is_separator, "_");
    let mut path = PathBuf::new();
    for part in pattern {
        match part.to_str() {
            Some(text) => path.push(
                text.replace("{rank}", &rank)
                    .replace("{pid}", &report.pid.to_string())
                    .replace("{host}", &host),
            ),
            None => path.push(part),
        }
    }
    // Only the rank is sure to differ: ranks share hosts, and containers share process ids.
    let has_rank = pattern
        .iter()
        .any(|part| part.to_str().is_some_and(|it| it.contains("{rank}")));
    if report.rank.is_some() && !has_rank {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let ending = match is_trace(&path) {
            true => name.len() - TRACE_ENDING.len(),
            false => name.rfind('.').unwrap_or(name.len()),
        };
        path.set_file_name(format!("{}.rank{rank}{}", &name[..ending], &name[ending..]));
    }
    path
}

/// Replaces the file at `path` in one step, so that a reader, a kill or a full disk never leaves
/// half of one. Missing folders are made.
pub(crate) fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let replace = || {
        // A symbolic link stays, and its target is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)
            .map_err(|cause| io::Error::other(format!("cannot make its folder: {cause}")))?;
        // Not tempfile's own mode: a metrics collector that runs as another user must read this.
        let mut builder = tempfile::Builder::new();
        let draft = builder.prefix(".gpu-timed-").suffix(".tmp");
        let draft = draft.make_in(folder, |path| fs::File::create_new(path))?;
        if let Some(old) = old {
            // Some file systems have no modes, which is no reason to lose the report.
            let _ = draft.as_file().set_permissions(old.permissions());
        }
        let mut out = BufWriter::with_capacity(1 << 16, draft.as_file());
        write(&mut out)?;
        out.into_inner()?.sync_data()?;
        draft.persist(&path)?;
        Ok(())
    };
    replace().map_err(|cause| {
        Error::new(
            ErrorKind::Io,
            format!("cannot write {}: {cause}", path.display()),
        )
    })
}
