//! The kinds of event.

/// How an [`Event`](crate::Event) behaves.
///
/// ```
/// use gpu_timed::{Event, EventFlags, Stream};
///
/// let flags = EventFlags::new().blocking_wait().no_timing();
/// Event::record_with(&Stream::host(), flags)?.wait()?;
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EventFlags {
    pub(crate) blocking_wait: bool,
    pub(crate) no_timing: bool,
}

impl EventFlags {
    /// An event that has a time, and whose `wait` is as the driver likes.
    pub const fn new() -> Self {
        Self {
            blocking_wait: false,
            no_timing: false,
        }
    }

    /// On CUDA and HIP, `wait` sleeps instead of spinning.
    #[must_use]
    pub const fn blocking_wait(mut self) -> Self {
        self.blocking_wait = true;
        self
    }

    /// The event only orders work, which is cheaper on CUDA and HIP.
    #[must_use]
    pub const fn no_timing(mut self) -> Self {
        self.no_timing = true;
        self
    }
}
