//! Tells whether other processes are using a file's name.
//!
//! The file itself cannot carry a lock, because it may not exist yet and each write replaces it. So
//! all who use the name hold a shared lock on a hidden file beside it, which the last one removes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::name;

pub(super) struct Presence {
    /// `None` once it has been closed.
    file: Option<File>,
    identity: u64,
    path: PathBuf,
}

impl Presence {
    /// Joins those who use `name`, and says whether there was no other.
    pub fn new(name: &Path) -> io::Result<(Self, bool)> {
        /// Another process has the lock to itself only for a moment.
        const TRIES: u32 = 200;
        let name = name::target(name)?;
        let hidden = format!(".{}.lock", name.file_name().unwrap_or_default().display());
        let path = name.with_file_name(hidden);
        for _ in 0..TRIES {
            fs::create_dir_all(name::folder(&path))?;
            let file = File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(&path);
            // A clone never takes the place of a standard stream that the program has closed.
            let file = file.or_else(|_| File::open(&path))?.try_clone()?;
            let is_alone = system::try_lock(&file, true)?;
            let identity = system::identity(&file)?;
            let (is_shared, path) = (share(&file, is_alone)?, path.clone());
            let file = Some(file);
            let mut presence = Self {
                file,
                identity,
                path,
            };
            if is_shared && presence.still_holds() {
                return Ok((presence, is_alone));
            }
            presence.close();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    /// Runs `work` if all the others have left, before another can come.
    pub fn if_alone<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let file = self.file.as_ref().filter(|_| self.still_holds())?;
        let _ = system::unlock(file);
        let is_alone = system::try_lock(file, true).unwrap_or(false);
        let result = (is_alone && self.still_holds()).then(work);
        let _ = share(file, is_alone);
        result
    }

    /// False if the hidden file has been removed, or the program has closed every descriptor.
    pub fn still_holds(&self) -> bool {
        let named = File::open(&self.path).and_then(|file| system::identity(&file));
        self.is_open() && named.is_ok_and(|named| named == self.identity)
    }

    fn is_open(&self) -> bool {
        let open = self.file.as_ref().map(system::identity);
        open.is_some_and(|open| open.is_ok_and(|open| open == self.identity))
    }

    /// Safe in a forked child, where it leaves the parent's lock in force.
    pub fn close(&mut self) {
        // If the program has closed the descriptor, its number may now be one of the program's.
        match self.is_open() {
            true => self.file = None,
            false => std::mem::forget(self.file.take()),
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.if_alone(|| fs::remove_file(&self.path));
        self.close();
    }
}

/// Takes a shared lock, with no moment between that and an exclusive one that `file` has.
fn share(file: &File, is_exclusive: bool) -> io::Result<bool> {
    let is_shared = system::try_lock(file, false)?;
    // Windows adds the one lock to the other, where Unix replaces it.
    if cfg!(windows) && is_exclusive {
        system::unlock(file)?;
    }
    Ok(is_shared)
}

#[cfg(not(any(miri, web)))]
pub(super) mod system {
    use std::fs::File;
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::io;

    use fs4::{FileExt, TryLockError};

    /// It keeps no descriptor, which would keep the lock too.
    pub fn identity(file: &File) -> io::Result<u64> {
        let handle = same_file::Handle::from_file(file.try_clone()?)?;
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(handle))
    }

    /// Says whether it got the lock.
    pub fn try_lock(file: &File, is_exclusive: bool) -> io::Result<bool> {
        let locked = match is_exclusive {
            true => FileExt::try_lock(file),
            false => FileExt::try_lock_shared(file),
        };
        match locked {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    pub fn unlock(file: &File) -> io::Result<()> {
        FileExt::unlock(file)
    }
}

/// These have no locks.
#[cfg(any(miri, web))]
pub(super) mod system {
    use std::fs::File;
    use std::io::{ErrorKind::Unsupported, Result};

    pub fn identity(_: &File) -> Result<u64> {
        Err(Unsupported.into())
    }

    pub fn try_lock(_: &File, _: bool) -> Result<bool> {
        Err(Unsupported.into())
    }

    pub fn unlock(_: &File) -> Result<()> {
        Err(Unsupported.into())
    }
}
