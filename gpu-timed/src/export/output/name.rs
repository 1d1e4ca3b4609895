//! The names of output files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{TRACE_ENDING, is_trace};

/// What the placeholders stand for.
pub(super) struct Process {
    rank: Option<u32>,
    pid: u32,
}

/// An output setting with its placeholders filled in.
#[derive(Clone, PartialEq)]
pub(super) struct Name {
    pub path: PathBuf,
    pub has_pid: bool,
}

impl Process {
    pub fn new(rank: Option<u32>) -> Self {
        let pid = std::process::id();
        Self { rank, pid }
    }

    pub fn name(&self, pattern: &Path) -> Name {
        let has = |placeholder| {
            let mut parts = pattern.iter().filter_map(OsStr::to_str);
            parts.any(|part| part.contains(placeholder))
        };
        let rank = self.rank.unwrap_or(self.pid).to_string();
        let host = crate::base::process::host().replace(std::path::is_separator, "_");
        let mut path = PathBuf::new();
        for part in pattern {
            match part.to_str() {
                Some(text) => path.push(
                    text.replace("{rank}", &rank)
                        .replace("{pid}", &self.pid.to_string())
                        .replace("{host}", &host),
                ),
                None => path.push(part),
            }
        }
        // Only the rank is sure to differ: ranks share hosts, and containers share process ids.
        if self.rank.is_some() && !has("{rank}") {
            path = tagged(&path, &format!("rank{rank}"));
        }
        let has_pid = has("{pid}") || has("{rank}") && self.rank.is_none();
        Name { path, has_pid }
    }
}

/// `run.json` becomes `run.TAG.json`, which has the same format.
pub(super) fn tagged(path: &Path, tag: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = match is_trace(path) {
        true => name.len() - TRACE_ENDING.len(),
        false => name.rfind('.').unwrap_or(name.len()),
    };
    path.with_file_name(format!("{}.{tag}{}", &name[..ending], &name[ending..]))
}

/// The file that a write to `path` reaches, at the end of any symbolic links. It need not exist.
pub(super) fn target(path: &Path) -> io::Result<PathBuf> {
    /// As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MOST_LINKS {
        match fs::read_link(&path) {
            Ok(next) => path = folder(&path).join(next),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

pub(super) fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
