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
    pub(crate) only_measures: bool,
}

impl EventFlags {
    /// For the events of timed calls. Nothing waits for one, so it need not make memory visible.
    pub(crate) const MEASURING: Self = Self {
        only_measures: true,
        ..Self::new()
    };

    /// An event that has a time, and whose `wait` is as the driver likes.
    pub const fn new() -> Self {
        Self {
            blocking_wait: false,
            no_timing: false,
            only_measures: false,
        }
    }

    /// On CUDA, `wait` sleeps instead of spinning. On HIP a long wait always does.
    #[must_use]
    pub const fn blocking_wait(mut self) -> Self {
        self.blocking_wait = true;
        self
    }

    /// The event only orders work, which is cheaper on CUDA.
    #[must_use]
    pub const fn no_timing(mut self) -> Self {
        self.no_timing = true;
        self
    }
}
