//! Streams on a clock that a test moves, for exact figures without a GPU.
//!
//! Work runs in order on its stream and takes exactly as long as it is said to. Whatever would
//! wait for a device ([`report`](crate::report()), [`flush`](crate::flush), [`Event::wait`](crate::Event::wait))
//! runs the clock forward instead. Host times are still real.
//!
//! A process has one set of results, so tests that read it must take turns and call
//! [`reset`](crate::reset).
//!
//! ```
//! use std::time::Duration;
//! use gpu_timed::{gpu_timed, mock};
//!
//! #[gpu_timed]
//! fn step(stream: &mock::Stream) {
//!     stream.launch(Duration::from_micros(250));
//! }
//!
//! let stream = mock::Clock::new().stream(0);
//! (0..4).for_each(|_| step(&stream));
//! let report = gpu_timed::report();
//! assert_eq!(report.rows[0].time.as_ref().unwrap().total_ns, 1_000_000);
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::mock::{Queue, World};
use crate::backend::{self, AsStream};

/// A clock that starts at zero. Clones are the same clock.
///
/// ```
/// # use std::time::Duration;
/// let clock = gpu_timed::mock::Clock::new();
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(clock.now(), Duration::from_secs(1));
/// ```
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<World>>);

/// A stream of a [`Clock`]. Clones are the same stream.
///
/// ```
/// # use std::time::Duration;
/// let stream = gpu_timed::mock::Clock::new().stream(0);
/// stream.launch(Duration::from_millis(1));
/// stream.fail();
/// assert!(gpu_timed::Event::record(&stream).is_err());
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Queue>);

impl Clock {
    /// A new clock, with no stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// A new stream on the device with this ordinal.
    pub fn stream(&self, device: u32) -> Stream {
        Stream(Arc::new(Queue::new(self.0.clone(), device)))
    }

    /// Lets time pass, in which the streams get on with their work.
    pub fn advance(&self, time: Duration) {
        self.0.lock().advance(nanoseconds(time));
    }

    /// The time that has passed.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.lock().now)
    }
}

impl Stream {
    /// Queues work of this length. [`Duration::MAX`] never ends.
    pub fn launch(&self, length: Duration) {
        self.0.launch(nanoseconds(length));
    }

    /// Makes the stream fail from now on, as a device does after a kernel has faulted.
    pub fn fail(&self) {
        self.0.fail();
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl AsStream for Stream {
    fn as_stream(&self) -> Option<backend::Stream> {
        Some(backend::Stream::new(self.0.clone()))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.now()).finish()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

// No lock here is held while the program's code runs, so its panic leaves nothing half changed.
impl std::panic::UnwindSafe for Clock {}
impl std::panic::RefUnwindSafe for Clock {}
impl std::panic::UnwindSafe for Stream {}
impl std::panic::RefUnwindSafe for Stream {}
