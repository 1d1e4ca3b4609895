//! Replaces a file in one step, so that a reader, a kill or a full disk never leaves half of one.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use super::lock::system::try_lock;
use super::name::{self, folder};
use crate::base::{Error, ErrorKind, file_size, fnv1a};

const DRAFT_START: &str = ".gpu-timed-";
const DRAFT_END: &str = ".tmp";

/// No writer that is still alive leaves its draft untouched for this long.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Replaces the file at `path`, for a command that writes it once.
#[cfg(feature = "cli")]
pub(crate) fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    remove_dead_drafts(path);
    write_through_draft(path, write)
}

/// A symbolic link stays, and its target is replaced. Missing folders are made.
pub(super) fn write_through_draft(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let replace = || {
        let path = name::target(path)?;
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        fs::create_dir_all(folder(&path))
            .map_err(|cause| io::Error::other(format!("cannot make its folder: {cause}")))?;
        // Not tempfile's own mode: a metrics collector that runs as another user must read this.
        let (mut builder, start) = (tempfile::Builder::new(), start_on_this_host());
        let draft = builder.prefix(&start).suffix(DRAFT_END);
        let draft = draft.make_in(folder(&path), |path| File::create_new(path))?;
        let file = draft.as_file();
        // The lock goes however the process ends. Without one, a draft is judged by its age.
        let _ = cfg!(unix).then(|| try_lock(file, true));
        if let Some(old) = old {
            inherit(file, &old);
        }
        let room = file_size::limit().unwrap_or(u64::MAX);
        let mut out = BufWriter::with_capacity(1 << 16, Limited { file, room });
        write(&mut out)?;
        out.into_inner()?.file.sync_data()?;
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

/// Gives `new` the owner, group and mode of `old`. What is not allowed, or what the file system
/// does not have, is no reason to lose the report.
fn inherit(new: &File, old: &Metadata) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Any member may set the group, but only root the owner.
        let _ = fchown(new, None, Some(old.gid()));
        let _ = fchown(new, Some(old.uid()), None);
    }
    let _ = new.set_permissions(old.permissions());
}

/// A new file that fails at the size limit, where a plain one would raise a signal.
struct Limited<'a> {
    file: &'a File,
    room: u64,
}

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.room {
            let cause = "it would pass the limit on a file's size (ulimit -f)";
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let written = self.file.write(bytes)?;
        self.room -= written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A draft's name tells its host, because a shared file system may not show other hosts' locks.
fn start_on_this_host() -> String {
    let host = fnv1a(&crate::base::process::host());
    format!("{DRAFT_START}{host:08x}-")
}

/// Removes the drafts that killed processes have left in the folder that `path` is written to.
pub(super) fn remove_dead_drafts(path: &Path) {
    let Ok(entries) = name::target(path).and_then(|path| fs::read_dir(folder(&path))) else {
        return;
    };
    let on_this_host = start_on_this_host();
    for entry in entries.flatten() {
        let name = entry.file_name();
        let name = name.to_str().unwrap_or_default();
        if !(name.starts_with(DRAFT_START) && name.ends_with(DRAFT_END)) {
            continue;
        }
        let Some(draft) = entry.metadata().ok().filter(Metadata::is_file) else {
            continue;
        };
        let age = draft.modified().ok().and_then(|time| time.elapsed().ok());
        // A writer marks its draft before the first byte, so an empty one may be about to be marked.
        let tells = name.starts_with(&on_this_host) && draft.len() > 0;
        let is_free = || File::open(entry.path()).and_then(|file| try_lock(&file, false));
        let in_use = (tells && cfg!(unix))
            .then(|| is_free().ok().map(|it| !it))
            .flatten();
        if !in_use.unwrap_or(age.is_none_or(|age| age < ABANDONED)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
