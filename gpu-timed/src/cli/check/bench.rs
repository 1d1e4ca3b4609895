//! A device's workload, timed as a program would time it, and the times that the report gives.

use std::time::{Duration, Instant};

use crate::backend::Stream;
use crate::backend::workload::Workload;
use crate::base::{Error, ErrorKind};
use crate::registry::site::Site;
use crate::report::{NoteKind, Report, Row};
use crate::runtime;
use crate::scope::Guard;

// What `scope!` would make. The macro also lists its site, and these would then be among the
// functions "never called" of every program that has the `cli` feature.
static WORK: Site = crate::__gpu_timed_site!(|| module_path!(), name = Some("work"),);
static EMPTY: Site = crate::__gpu_timed_site!(|| module_path!(), name = Some("empty"),);

/// Work of this length gives the scale, since a launch and a wait are a small part of it.
const CALIBRATION: Duration = Duration::from_millis(10);

pub(super) struct Bench {
    pub device: Box<dyn Workload>,
    stream: Stream,
    amount_per_second: f64,
    /// Whether the work gives its own account of how long it took.
    pub has_own_times: bool,
    /// The results as of the last [`Self::reported`].
    pub report: Report,
}

impl Bench {
    pub fn new(device: Box<dyn Workload>) -> Self {
        Self {
            stream: device.stream(),
            device,
            amount_per_second: 0.0,
            has_own_times: false,
            report: Report::default(),
        }
    }

    /// Finds how much work the device does in a second.
    pub fn calibrate(&mut self) -> Result<(), Error> {
        'amounts: for amount in (0..20).map(|step| 4u64.pow(step)) {
            // The fastest of several, since one may have compiled the kernel or been interrupted.
            let mut fastest = Duration::MAX;
            for _ in 0..4 {
                let elapsed;
                (elapsed, self.has_own_times) = self.run_untimed(amount)?;
                fastest = fastest.min(elapsed);
                if fastest < CALIBRATION {
                    continue 'amounts;
                }
            }
            self.amount_per_second = amount as f64 / fastest.as_secs_f64();
            return Ok(());
        }
        let text = "the device finishes any amount of work at once";
        Err(Error::new(ErrorKind::Driver, text))
    }

    /// The amount of work that takes about `length`.
    pub fn amount(&self, length: Duration) -> u64 {
        (self.amount_per_second * length.as_secs_f64()).ceil() as u64
    }

    /// The host's time for launching work and waiting for it, and whether the work gave its own.
    pub fn run_untimed(&mut self, amount: u64) -> Result<(Duration, bool), Error> {
        let started = Instant::now();
        self.device.launch(amount)?;
        let own_times = self.device.wait()?;
        let elapsed = started.elapsed();
        // Some runtimes fill in times that are only placeholders.
        let is_plausible = |&ns: &u64| Duration::from_nanos(ns) > elapsed / 1000;
        Ok((elapsed, own_times.last().is_some_and(is_plausible)))
    }

    /// A timed call with nothing in it and no options.
    pub fn empty_call(&self) {
        let stream = &self.stream;
        drop(runtime::enter(&EMPTY, |call| {
            call.option(Some(stream.clone()))
        }));
    }

    /// Begins a timed call in the row `label`.
    pub fn begin(&self, label: usize) -> Guard {
        runtime::enter(&WORK, |call| {
            call.option(Some(self.stream.clone()));
            call.label(&label);
        })
    }

    /// A timed call in the row `label` that launches `amount` of work.
    pub fn call(&mut self, label: usize, amount: u64) -> Result<(), Error> {
        let _call = self.begin(label);
        self.device.launch(amount)
    }

    /// Leaves the stream idle and ready. A flush lets go of it, so the next call would set it up.
    pub fn warm_up(&mut self) -> Result<(), Error> {
        self.empty_call();
        self.device.wait().map(drop)
    }

    /// Reads the results, and gives the ones from before.
    pub fn update(&mut self) -> Report {
        runtime::flush();
        std::mem::replace(&mut self.report, runtime::snapshot())
    }

    /// The time of the one new call in each of the first `rows` rows.
    pub fn reported(&mut self, rows: usize) -> Result<Vec<u64>, Error> {
        let before = self.update();
        let totals = |report, label| {
            row(report, label).map_or((0, 0), |row| (row.timed, row.total_ns().unwrap_or(0)))
        };
        let new_time = |label| {
            let (old, new) = (totals(&before, label), totals(&self.report, label));
            match new.0 == old.0 + 1 {
                true => Ok(new.1.saturating_sub(old.1)),
                false => Err(self.why_untimed(label)),
            }
        };
        (0..rows).map(new_time).collect()
    }

    fn why_untimed(&self, label: usize) -> Error {
        const CAUSES: [NoteKind; 4] = [
            NoteKind::Unsupported,
            NoteKind::DriverError,
            NoteKind::Invalid,
            NoteKind::Unfinished,
        ];
        let Some(row) = row(&self.report, label) else {
            let text = "the call left no row; was this built with --cfg gpu_timed_off?";
            return Error::new(ErrorKind::Unsupported, text);
        };
        let reasons: Vec<_> = row.untimed.keys().map(|reason| reason.as_str()).collect();
        let mut text = format!("the call has no time ({}).", reasons.join(", "));
        for note in &self.report.notes {
            if CAUSES.iter().any(|&kind| note.is(kind)) {
                text = format!("{text} {}", note.text);
            }
        }
        Error::new(ErrorKind::Unsupported, text)
    }
}

pub(super) fn row(report: &Report, label: usize) -> Option<&Row> {
    let label = Some(label.to_string());
    report.rows.iter().find(|row| row.label == label)
}
