//! What identifies a device and a stream.

use std::ffi::c_void;

use crate::report::{Backend, Clock};

/// A driver's opaque handle: a context, a stream or an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StreamKey {
    pub device: DeviceId,
    pub context: Handle,
    pub stream: Handle,
    /// The thread, for a handle that means another stream on each.
    pub thread: Option<u64>,
}

impl StreamKey {
    pub const HOST: Self = Self {
        device: DeviceId::HOST,
        context: Handle::NULL,
        stream: Handle::NULL,
        thread: None,
    };

    /// The key in one word, which is never zero. Zero stands for the host.
    #[inline]
    pub fn digest(&self) -> u64 {
        let device = u64::from(self.device.ordinal.unwrap_or(0));
        let parts = [
            self.context.0.addr() as u64,
            self.thread.unwrap_or(0),
            device,
        ];
        let mix =
            |hash: u64, part| (hash.wrapping_mul(0x9E37_79B9_7F4A_7C15)).rotate_left(32) ^ part;
        parts.into_iter().fold(self.stream.0.addr() as u64, mix) << 1 | 1
    }
}
