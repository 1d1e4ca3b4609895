//! What identifies a device and a stream.

use std::ffi::c_void;
use std::num::NonZeroU64;

use crate::report::{Backend, ClockId};

/// A driver's opaque handle: a context, a stream or an event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: a handle is never dereferenced here, and each driver takes its handles on any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self::number(0);

    pub const fn number(number: usize) -> Self {
        Self(std::ptr::without_provenance_mut(number))
    }
}

/// A clock that rows are timed on. There is no ordinal for the host, or if the driver failed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct DeviceId(
    /// One word, since every call compares it: the backend's number, and below it the ordinal plus one.
    u64,
);

impl DeviceId {
    pub const HOST: Self = Self::new(Backend::Host, None);
    const ORDINAL_BITS: u32 = 33;

    #[inline]
    pub const fn new(backend: Backend, ordinal: Option<u32>) -> Self {
        let ordinal = match ordinal {
            Some(ordinal) => ordinal as u64 + 1,
            None => 0,
        };
        Self((backend.number() as u64) << Self::ORDINAL_BITS | ordinal)
    }

    pub fn backend(self) -> Backend {
        Backend::from_number((self.0 >> Self::ORDINAL_BITS) as u16)
    }

    pub fn ordinal(self) -> Option<u32> {
        (self.0 % (1 << Self::ORDINAL_BITS))
            .checked_sub(1)
            .map(|ordinal| ordinal as u32)
    }

    /// The top byte is zero.
    #[inline]
    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn clock(self) -> ClockId {
        ClockId {
            backend: self.backend(),
            device: self.ordinal(),
        }
    }
}

impl Ord for DeviceId {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        match self.0 >> Self::ORDINAL_BITS == other.0 >> Self::ORDINAL_BITS {
            true => self.0.cmp(&other.0),
            false => self.backend().cmp(&other.backend()),
        }
    }
}

impl PartialOrd for DeviceId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// Tells one stream from every other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamKey {
    pub device: DeviceId,
    pub context: Handle,
    pub stream: Handle,
    /// The thread, for a handle that means another stream on each.
    pub thread: Option<NonZeroU64>,
}

impl Default for StreamKey {
    fn default() -> Self {
        Self::HOST
    }
}

impl StreamKey {
    pub const HOST: Self = Self {
        device: DeviceId::HOST,
        context: Handle::NULL,
        stream: Handle::NULL,
        thread: None,
    };

    #[inline]
    pub fn is_host(&self) -> bool {
        self.device == DeviceId::HOST && !self.is_unknown()
    }

    /// Stands in for the key of a stream that cannot be used.
    pub fn unknown(backend: Backend) -> Self {
        Self {
            device: DeviceId::new(backend, None),
            stream: Handle::number(usize::MAX),
            ..Self::HOST
        }
    }

    #[inline]
    pub fn is_unknown(&self) -> bool {
        self.stream == Handle::number(usize::MAX)
    }
}
