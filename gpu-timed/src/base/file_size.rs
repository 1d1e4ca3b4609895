//! The limit on a file's size. A write past it raises `SIGXFSZ`, which ends the program.

/// The most bytes that a file may have, if that is limited.
#[cfg(all(unix, not(miri)))]
pub(crate) fn limit() -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: the pointer is to one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    #[allow(clippy::unnecessary_cast, reason = "its type differs between systems")]
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as u64)
}

#[cfg(any(not(unix), miri))]
pub(crate) fn limit() -> Option<u64> {
    None
}
