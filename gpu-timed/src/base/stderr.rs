//! Writes to standard error without harming the program.

use std::io::{self, Write};

/// Does not take standard error's lock, which a logging thread may hold for good.
#[cfg(unix)]
pub(crate) fn write(bytes: &[u8]) -> io::Result<()> {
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
pub(crate) fn write(bytes: &[u8]) -> io::Result<()> {
    io::stderr().write_all(bytes)
}
