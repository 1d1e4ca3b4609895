//! An operation over several streams, ordered after others on the device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::event::Event;
use crate::backend::events::EventFlags;
use crate::backend::{self, AsStream, Stream, StreamKey};
use crate::base::state::State;
use crate::base::{Error, ErrorKind};
use crate::registry;
use crate::{runtime, scope};

/// A named operation over one or more streams, which waits on the device for the ops that it comes
/// after. The host never waits. Each run is a timed call; the ordering holds with timing off too.
///
/// Clones share their runs: waiting for one is waiting for the latest run of any. The wait for an
/// input is no part of a run's time. A run has a row for each device, and on a device with several of
/// its streams it counts once, with the longest time.
///
/// ```
/// use std::time::Duration;
/// use gpu_timed::{Op, mock};
///
/// let clock = mock::Clock::new();
/// let (near, far) = (clock.stream(0), clock.stream(1));
/// let produce = Op::new("produce", [&near]);
/// let copy = Op::new("copy", [&far]).after(&produce).transfer();
/// assert_eq!(copy.to_string(), "copy(produce)");
/// assert!(copy.name() == "copy" && copy.streams().len() == 1 && copy.inputs().eq(["produce"]));
///
/// produce.run(|| near.launch(Duration::from_millis(5)))?;
/// copy.run_on(0, || far.launch(Duration::from_millis(1)))?;
/// copy.make_wait(&near)?;
///
/// gpu_timed::flush();
/// assert_eq!(clock.now(), Duration::from_millis(6));
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Clone)]
pub struct Op {
    shared: Arc<Shared>,
    inputs: Vec<Arc<Shared>>,
    transfer: bool,
}

struct Shared {
    name: String,
    streams: Vec<Stream>,
    latest: Mutex<Run>,
}

#[derive(Default)]
struct Run {
    /// The streams that it was on. None before the first run.
    streams: Range<usize>,
    /// For each of the op's streams, an event that is kept from run to run.
    events: Vec<Option<Event>>,
    /// If the events are not this run's, the streams that they have yet to be recorded on.
    unrecorded: Vec<StreamKey>,
    trace_id: Option<u64>,
}

impl Op {
    /// An op on `streams`, or on the host if there are none.
    pub fn new(name: impl Into<String>, streams: impl IntoIterator<Item = impl AsStream>) -> Self {
        let mut streams: Vec<_> = streams
            .into_iter()
            .map(|stream| Stream::of(&stream))
            .collect();
        if streams.is_empty() {
            streams.push(Stream::host());
        }
        let shared = Arc::new(Shared {
            name: name.into(),
            streams,
            latest: Mutex::default(),
        });
        Self {
            shared,
            inputs: Vec::new(),
            transfer: false,
        }
    }

    /// Makes each run wait for the latest run of `input`.
    #[must_use]
    pub fn after(mut self, input: &Self) -> Self {
        self.inputs.push(input.shared.clone());
        self
    }

    /// Marks the op as moving data between devices, which the report totals apart from compute.
    #[must_use]
    pub fn transfer(mut self) -> Self {
        self.transfer = true;
        self
    }

    /// Makes all the op's streams wait for its inputs, calls `work`, and records an event on each.
    /// The first stream is current in `work`.
    ///
    /// # Errors
    ///
    /// If an input has not run or is of another backend, or the driver fails. After an error in
    /// the waits, `work` is not called.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> Result<R, Error> {
        self.run_over(0..self.shared.streams.len(), true, work)
    }

    /// [`run`](Self::run) on the stream at `index` alone.
    pub fn run_on<R>(&self, index: usize, work: impl FnOnce() -> R) -> Result<R, Error> {
        let count = self.shared.streams.len();
        if index >= count {
            return Err(self.shared.error(
                ErrorKind::Usage,
                format!("there is no stream {index} among its {count}"),
            ));
        }
        self.run_over(index..index + 1, true, work)
    }

    /// [`run`](Self::run) with no event at all, so it is timed on the host's clock. If something
    /// waits for this run after all, it waits for all that is on the op's streams by then.
    pub fn run_without_events<R>(&self, work: impl FnOnce() -> R) -> Result<R, Error> {
        self.run_over(0..self.shared.streams.len(), false, work)
    }

    /// Makes work that is put on `stream` from now on wait for the op's latest run.
    ///
    /// # Errors
    ///
    /// If the op has not run or is of another backend, or the driver fails.
    pub fn make_wait(&self, stream: &(impl AsStream + ?Sized)) -> Result<(), Error> {
        self.shared.hold_up(&[Stream::of(stream)]).map(drop)
    }

    /// The op's name.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The op's streams.
    pub fn streams(&self) -> &[Stream] {
        &self.shared.streams
    }

    /// The names of the ops that it comes after.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &str> {
        self.inputs.iter().map(|input| input.name.as_str())
    }

    fn run_over<R>(
        &self,
        range: Range<usize>,
        with_events: bool,
        work: impl FnOnce() -> R,
    ) -> Result<R, Error> {
        backend::usable()?;
        let (streams, mut awaited) = (&self.shared.streams[range.clone()], Vec::new());
        for input in &self.inputs {
            awaited.extend(
                input
                    .hold_up(streams)?
                    .filter(|_| State::load().has(State::TRACE)),
            );
        }
        let call =
            runtime::enter_named(&self.shared.name, self.transfer, |call| match with_events {
                true => streams
                    .iter()
                    .for_each(|stream| call.option(Some(stream.clone()))),
                false => call.no_streams(),
            });
        let trace_id = call.trace_id();
        let current = (!with_events).then(|| scope::use_stream(&streams[0]));
        let result = work();
        drop((current, call));
        backend::usable()?;
        awaited
            .into_iter()
            .zip(trace_id.into_iter().cycle())
            .for_each(|(from, to)| registry::current().timeline.add_arrow(from, to));

        let mut run = self.shared.latest.lock();
        run.unrecorded.clear();
        for stream in streams {
            run.unrecorded.push(stream.key()?);
        }
        (run.streams, run.trace_id) = (range, trace_id);
        if with_events {
            self.shared.record(&mut run)?;
        }
        Ok(result)
    }
}

impl Shared {
    /// Makes `streams` wait for the latest run, and gives that run's number in the timeline.
    fn hold_up(&self, streams: &[Stream]) -> Result<Option<u64>, Error> {
        backend::usable()?;
        let mut run = self.latest.lock();
        if run.streams.is_empty() {
            return Err(self.error(
                ErrorKind::Usage,
                "it has not run, so there is nothing to wait for",
            ));
        }
        self.record(&mut run)?;
        for event in run.events[run.streams.clone()].iter().flatten() {
            for stream in streams {
                if !event.precedes(stream)? {
                    event
                        .make_wait(stream)
                        .map_err(|error| self.error(error.kind(), error))?;
                }
            }
        }
        Ok(run.trace_id)
    }

    /// Records the run's events, unless that has been done.
    fn record(&self, run: &mut Run) -> Result<(), Error> {
        run.events.resize_with(self.streams.len(), || None);
        for (index, &key) in run.streams.clone().zip(&run.unrecorded) {
            let stream = &self.streams[index];
            if stream.key()? != key {
                return Err(self.error(
                    ErrorKind::Mismatch,
                    "it ran without events on another thread's or context's default stream",
                ));
            }
            match &mut run.events[index] {
                Some(event) => event.record_again(stream)?,
                none => *none = Some(Event::record_with(stream, EventFlags::new().no_timing())?),
            }
        }
        run.unrecorded.clear();
        Ok(())
    }

    fn error(&self, kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error::new(kind, format!("op {:?}: {cause}", self.name))
    }
}

/// The name, and the inputs in brackets: `add(left, right)`.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}({})",
            self.name(),
            self.inputs().collect::<Vec<_>>().join(", ")
        )
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Op({self} on {:?})", self.streams())
    }
}
