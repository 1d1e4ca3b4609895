//! What identifies a device and a stream.

use std::ffi::c_void;
use std::num::NonZeroU64;

use crate::report::{Backend, Clock};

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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DeviceId {
    pub backend: Backend,
    pub ordinal: Option<u32>,
}

impl DeviceId {
    pub const HOST: Self = Self {
        backend: Backend::Host,
        ordinal: None,
    };

    pub fn clock(self) -> Clock {
        Clock {
            backend: self.backend,
            device: self.ordinal,
        }
    }
}

/// Tells one stream from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamKey {
    pub device: DeviceId,
    pub context: Handle,
    pub stream: Handle,
    /// The thread, for a handle that means another stream on each.
    pub thread: Option<NonZeroU64>,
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
        *self == Self::HOST
    }

    /// Stands in for the key of a stream that cannot be used.
    pub fn unknown(backend: Backend) -> Self {
        Self {
            device: DeviceId {
                backend,
                ordinal: None,
            },
            stream: Handle::number(usize::MAX),
            ..Self::HOST
        }
    }
}
