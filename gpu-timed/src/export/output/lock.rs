//! A lock on a file's name, which ends with its process and leaves nothing behind.
//!
//! The file itself cannot carry it, because it may not exist yet and each write replaces it.

use std::path::Path;
use std::{fs, io};

use super::name;
use crate::base::fnv1a;
pub(super) use system::Lock;

pub(super) enum Attempt {
    Won(Lock),
    /// Another process has the name, or another copy of this crate in this one.
    Taken,
    /// There is no folder to be had, or it cannot be locked.
    Unknown,
}

pub(super) fn try_name(path: &Path) -> Attempt {
    let attempt = || -> io::Result<Option<Lock>> {
        let path = name::target(path)?;
        let folder = name::folder(&path);
        fs::create_dir_all(folder)?;
        Lock::try_new(
            folder,
            fnv1a(&path.file_name().unwrap_or_default().to_string_lossy()),
        )
    };
    match attempt() {
        Ok(Some(lock)) => Attempt::Won(lock),
        Ok(None) => Attempt::Taken,
        Err(_) => Attempt::Unknown,
    }
}

/// Each name has two bytes of its folder. The locks on them belong to an open file and not to a
/// process, so that copies of this crate in one process exclude each other.
///
/// A folder cannot be opened for writing, and so takes only shared locks. To have a name, a process
/// therefore shows that it wants it, sees that no other wants or has it, and shows that it has it.
#[cfg(all(
    any(target_os = "linux", target_os = "android", target_os = "macos"),
    not(miri)
))]
mod system {
    use std::fs::{self, File, Metadata};
    use std::io;
    use std::os::fd::{AsRawFd, IntoRawFd};
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    /// How often to step back for another process that wants the name at the same moment.
    const TRIES: u32 = 10;
    const LONGEST_PAUSE_MICROS: u64 = 100;

    pub struct Lock {
        /// `None` once it has been closed.
        open: Option<File>,
        folder: PathBuf,
        identity: (u64, u64),
    }

    fn identity(folder: io::Result<Metadata>) -> io::Result<(u64, u64)> {
        folder.map(|folder| (folder.dev(), folder.ino()))
    }

    impl Lock {
        pub fn try_new(folder: &Path, name: u32) -> io::Result<Option<Self>> {
            // A clone never takes the place of a standard stream that the program has closed.
            let open = File::open(folder)?.try_clone()?;
            let wanted = (u64::from(name) % (libc::off_t::MAX as u64 / 2)) as libc::off_t * 2;
            let held = wanted + 1;
            let set = |byte, kind| control(&open, libc::F_OFD_SETLK, byte, kind);
            let others_have = |byte| {
                let found = control(&open, libc::F_OFD_GETLK, byte, libc::F_WRLCK as _);
                found.map(|kind| i64::from(kind) != i64::from(libc::F_UNLCK))
            };
            let mut random = fastrand::Rng::with_seed(seed());
            for _ in 0..TRIES {
                set(wanted, libc::F_RDLCK as _)?;
                // In this order, so that a process that goes from one byte to the other is seen.
                let (is_wanted, is_held) = (others_have(wanted)?, others_have(held)?);
                if !is_wanted && !is_held {
                    set(held, libc::F_RDLCK as _)?;
                }
                set(wanted, libc::F_UNLCK as _)?;
                if is_held {
                    break;
                }
                if !is_wanted {
                    return Ok(Some(Self {
                        identity: identity(open.metadata())?,
                        open: Some(open),
                        folder: folder.into(),
                    }));
                }
                std::thread::sleep(Duration::from_micros(random.u64(..LONGEST_PAUSE_MICROS)));
            }
            Ok(None)
        }

        /// False if the folder has been made anew, or the program has closed every descriptor.
        pub fn still_holds(&self) -> bool {
            let is_ours = |found| identity(found).is_ok_and(|found| found == self.identity);
            let is_open = |open: &File| is_ours(open.metadata());
            self.open.as_ref().is_some_and(is_open) && is_ours(fs::metadata(&self.folder))
        }

        /// Safe in a forked child, where it leaves the parent's lock in force.
        pub fn close(&mut self) {
            let Some(open) = self.open.take() else { return };
            // If the program has closed the descriptor, its number may now be one of the program's.
            if !identity(open.metadata()).is_ok_and(|found| found == self.identity) {
                let _ = open.into_raw_fd();
            }
        }
    }

    impl Drop for Lock {
        fn drop(&mut self) {
            self.close();
        }
    }

    fn seed() -> u64 {
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
    }

    /// Sets or tests the lock on one byte, without waiting. A test gives the kind that is in the way.
    fn control(
        folder: &File,
        command: libc::c_int,
        byte: libc::off_t,
        kind: libc::c_short,
    ) -> io::Result<libc::c_short> {
        // SAFETY: it is plain data, and a lock of an open file needs its other fields to be zero.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_whence) = (kind, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (byte, 1);
        // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(folder.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type),
        }
    }
}

/// A file that nobody else may open, and that Windows deletes when it is closed.
#[cfg(all(windows, not(miri)))]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::OpenOptionsExt;
    use std::path::Path;

    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    const ERROR_SHARING_VIOLATION: i32 = 32;

    pub struct Lock {
        _open: File,
    }

    impl Lock {
        pub fn try_new(folder: &Path, name: u32) -> io::Result<Option<Self>> {
            let mut options = File::options();
            options.write(true).create(true).truncate(false);
            options
                .share_mode(0)
                .custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
            match options.open(folder.join(format!(".gpu-timed-{name:08x}.lock"))) {
                Err(cause) if cause.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Ok(None),
                opened => Ok(Some(Self { _open: opened? })),
            }
        }

        pub fn still_holds(&self) -> bool {
            true
        }
    }
}

/// This system has no lock that would do.
#[cfg(any(
    miri,
    not(any(
        target_os = "linux",
        target_os = "android",
        target_os = "macos",
        windows
    ))
))]
mod system {
    use std::io;
    use std::path::Path;

    pub enum Lock {}

    impl Lock {
        pub fn try_new(_folder: &Path, _name: u32) -> io::Result<Option<Self>> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn still_holds(&self) -> bool {
            match *self {}
        }

        #[cfg(unix)]
        pub fn close(&mut self) {
            match *self {}
        }
    }
}
