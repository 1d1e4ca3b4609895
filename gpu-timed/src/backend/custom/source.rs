//! The trait by which a program brings a clock of its own.

use std::time::Duration;

/// Why a [`Source`] has no time for a call. `?` makes one of any error, and `.into()` of a text.
///
/// ```
/// let error: gpu_timed::SourceError = "the device has no timestamps".into();
/// ```
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// A clock of your own, for a device that gpu-timed has no backend for.
/// [`Stream::custom`](crate::Stream::custom) makes a stream of it.
///
/// The methods run inside timed calls and reports, on any thread and on several at once. They must
/// not wait for the device, and must not ask for a report. Timed calls made inside them are ignored.
///
/// A timed call runs only the source of its own stream. A source whose calls are sampled is also
/// asked for five empty spans, so that an estimate can leave out what the marks themselves take.
/// With more than 1,024 sources alive, a background thread reads those that are out of use.
///
/// Nesting, async functions, labels, rates, sampling and the reports work as on any stream. The timeline
/// shows only the host's side of these calls, and `Event`, `Timer` and `Op` cannot use the stream.
///
/// | If the source | Then |
/// |---|---|
/// | Returns an error | That call counts as `error`, and a note has the text |
/// | Panics | The panic is caught, unless the program is built with `panic = "abort"`. The source is not called again, and its calls count as `error` |
/// | Never gives a time | Its calls are `pending`, and more and more are `backlog` past the cap. The report comes at the timeout and names the first |
/// | Hangs | The exit report leaves it behind after half a second, and reads the other streams |
/// | Gives more time than has passed | The call counts as `invalid` |
///
/// ```
/// use std::sync::{Arc, OnceLock, mpsc};
/// use std::time::{Duration, Instant};
/// use gpu_timed::{Source, SourceError, Stream, scope};
///
/// /// A thread that runs jobs in order, as a device runs a queue.
/// struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);
///
/// /// The moment at which the worker got to a place in its queue.
/// type Mark = Arc<OnceLock<Instant>>;
///
/// impl Source for Worker {
///     type Start = Mark;
///     type Span = (Mark, Mark);
///
///     fn name(&self) -> &str {
///         "worker"
///     }
///
///     fn begin(&self) -> Result<Mark, SourceError> {
///         let mark = Mark::default();
///         let reached = mark.clone();
///         let job = Box::new(move || _ = reached.set(Instant::now()));
///         self.0.send(job).map_err(|_| "the worker has ended")?;
///         Ok(mark)
///     }
///
///     fn end(&self, start: Mark) -> Result<Self::Span, SourceError> {
///         Ok((start, self.begin()?))
///     }
///
///     fn elapsed(&self, (start, end): &mut Self::Span) -> Result<Option<Duration>, SourceError> {
///         Ok(start.get().zip(end.get()).map(|(start, end)| *end - *start))
///     }
/// }
///
/// let (jobs, queue) = mpsc::channel();
/// let stream = Stream::custom(Worker(jobs.clone()));
/// std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
/// {
///     let _call = scope!("nap", stream = &stream);
///     jobs.send(Box::new(|| std::thread::sleep(Duration::from_millis(5)))).unwrap();
/// }
/// assert!(gpu_timed::report().rows[0].time.as_ref().unwrap().total_ns >= 5_000_000);
/// ```
pub trait Source: Send + Sync + 'static {
    /// A call that has begun. It is dropped without [`end`](Self::end) if the call panics or is
    /// given up.
    type Start: Send + 'static;

    /// A call that has ended, and whose time may not be known yet.
    type Span: Send + 'static;

    /// What reports call this clock. Sources of one name are streams of one device. The name of a
    /// built-in backend, such as `cuda`, becomes `cuda (custom)`.
    fn name(&self) -> &str;

    /// Marks the present place in the device's queue. Calls nest, and those of several threads or
    /// tasks overlap.
    fn begin(&self) -> Result<Self::Start, SourceError>;

    /// Marks the end of the call that `start` began, perhaps on another thread.
    fn end(&self, start: Self::Start) -> Result<Self::Span, SourceError>;

    /// The device's time between the two marks, or `None` if it is not known yet. Spans are asked
    /// in any order, each until it gives a time or an error.
    fn elapsed(&self, span: &mut Self::Span) -> Result<Option<Duration>, SourceError>;
}
