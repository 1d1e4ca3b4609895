//! A stopwatch on a stream.

use std::time::Duration;

use super::event::Event;
use crate::backend::{AsStream, Stream};
use crate::base::{Error, ErrorKind};

/// A stopwatch on any [`Stream`]. It is not part of the report, and works whether timing is on or off.
///
/// ```
/// use std::time::Duration;
/// use gpu_timed::{Timer, mock};
///
/// let stream = mock::Clock::new().stream(0);
/// let mut timer = Timer::new(&stream);
/// timer.start()?;
/// stream.launch(Duration::from_micros(40));
/// timer.stop()?;
///
/// assert_eq!(timer.try_elapsed()?, None);
/// assert_eq!(timer.elapsed()?, Duration::from_micros(40));
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug)]
pub struct Timer {
    stream: Stream,
    /// The start and the stop, kept from one run to the next.
    events: [Option<Event>; 2],
    /// How many of them belong to this run.
    recorded: usize,
}

impl Timer {
    /// A timer on `stream`, or on the host's clock if that names none.
    pub fn new(stream: impl AsStream) -> Self {
        Self {
            stream: Stream::of(&stream),
            events: [None, None],
            recorded: 0,
        }
    }

    /// Starts behind the work that is on the stream now, and forgets any earlier run.
    ///
    /// # Errors
    ///
    /// If the driver fails, or the stream cannot be timed.
    pub fn start(&mut self) -> Result<(), Error> {
        self.record(0)
    }

    /// Stops behind the work that is on the stream now. Stopping again moves the stop.
    ///
    /// # Errors
    ///
    /// Also if the timer was not started, or was started on another thread's per-thread stream.
    pub fn stop(&mut self) -> Result<(), Error> {
        if self.event(0)?.key() != self.stream.key()? {
            return Err(Error::new(
                ErrorKind::Mismatch,
                "the timer was started on another thread's or context's default stream",
            ));
        }
        self.record(1)
    }

    /// The time from start to stop. It waits for the stream to get there.
    ///
    /// # Errors
    ///
    /// If the timer was not started or not stopped, or the driver fails.
    pub fn elapsed(&self) -> Result<Duration, Error> {
        self.event(0)?.elapsed_to(self.event(1)?)
    }

    /// [`elapsed`](Self::elapsed), or `None` if that would have to wait.
    pub fn try_elapsed(&self) -> Result<Option<Duration>, Error> {
        self.event(0)
            .and(self.event(1))?
            .is_complete()?
            .then(|| self.elapsed())
            .transpose()
    }

    fn record(&mut self, which: usize) -> Result<(), Error> {
        self.recorded = which;
        match &mut self.events[which] {
            Some(event) => event
                .record_again(&self.stream)
                .and_then(|()| event.can_time())?,
            none => none.insert(Event::record(&self.stream)?).can_time()?,
        }
        self.recorded += 1;
        Ok(())
    }

    fn event(&self, which: usize) -> Result<&Event, Error> {
        let missing = ["the timer was not started", "the timer was not stopped"][which];
        let event = self.events[which]
            .as_ref()
            .filter(|_| which < self.recorded);
        event.ok_or_else(|| Error::new(ErrorKind::Usage, missing))
    }
}
