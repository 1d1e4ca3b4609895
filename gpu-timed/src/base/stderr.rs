//! Writes to standard error without harming the program.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::state::State;
use super::{process, thread};

/// At exit, a pipe that is full holds the process up for this long, once.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) fn write(bytes: &[u8]) {
    static IS_FULL: AtomicBool = AtomicBool::new(false);
    if State::load().only(State::FINAL) == State::EXITING && !process::has_lost_its_threads() {
        let copy = bytes.to_vec();
        if IS_FULL.load(Relaxed) {
            return;
        }
        if let Ok(written) = thread::run_for(PATIENCE, move || write_now(&copy)) {
            return IS_FULL.store(written.is_none(), Relaxed);
        }
    }
    // With standard error closed there is nobody to tell.
    let _ = write_now(bytes);
}

/// Does not take standard error's lock, which a logging thread may hold for good.
#[cfg(unix)]
fn write_now(bytes: &[u8]) -> io::Result<()> {
    use std::os::fd::FromRawFd;

    let mut stderr = libc::pollfd {
        fd: libc::STDERR_FILENO,
        events: libc::POLLOUT,
        revents: 0,
    };
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::poll(&raw mut stderr, 1, 0) };
    // Writing to a pipe that nobody reads would kill a program that does not ignore `SIGPIPE`.
    if stderr.revents & (libc::POLLERR | libc::POLLHUP) != 0 {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    // SAFETY: the descriptor is only borrowed, as `io::stderr` borrows it, and never closed.
    let file = unsafe { std::fs::File::from_raw_fd(stderr.fd) };
    let mut file = std::mem::ManuallyDrop::new(file);
    // So would writing to a log file past the limit on its size.
    if let Some(limit) = super::file_size::limit()
        && let Ok(log) = file.metadata()
        && log.is_file()
        && log.len().max(io::Seek::stream_position(&mut *file)?) + bytes.len() as u64 > limit
    {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    file.write_all(bytes)
}

#[cfg(not(unix))]
fn write_now(bytes: &[u8]) -> io::Result<()> {
    io::stderr().write_all(bytes)
}
