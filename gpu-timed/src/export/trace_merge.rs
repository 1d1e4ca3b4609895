//! Joins the timelines of several processes into one.
//!
//! Each file is read twice: for its [`Outline`], and then for its events. So only one is in memory
//! at a time, and the earliest zero is known before any event is written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::trace::{About, Micros, Process};
use crate::base::{Error, ErrorKind};

#[derive(Deserialize)]
struct File<Events> {
    #[serde(rename = "otherData")]
    about: About,
    #[serde(rename = "traceEvents")]
    events: Events,
}

/// The fields that a merge changes, and the others as they are.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    ph: Cow<'a, str>,
    pid: u64,
    tid: u64,
    ts: f64,
    /// Pairs the two ends of an arrow.
    id: Option<u64>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// What must be known of every timeline before any is written.
pub(crate) struct Outline {
    about: About,
    origin_unix_ns: u64,
}

impl Outline {
    pub fn read(text: &str) -> Result<Self, Error> {
        let about = parse::<IgnoredAny>(text)?.about;
        let origin = about.origin_unix_ns.parse().ok();
        let origin_unix_ns = origin.filter(|&ns| ns > 0).ok_or(Error::new(
            ErrorKind::Format,
            "it does not say when it began; record it again with this release",
        ))?;
        Ok(Self {
            about,
            origin_unix_ns,
        })
    }

    pub fn processes(&self) -> &[Process] {
        &self.about.processes
    }
}

fn parse<'a, Events: Deserialize<'a>>(text: &'a str) -> Result<File<Events>, Error> {
    serde_json::from_str(text).map_err(|cause| {
        let cause = match cause.is_eof() {
            true => format!("it is cut off at line {}", cause.line()),
            false => format!("it is not a gpu-timed timeline: {:.300}", cause.to_string()),
        };
        Error::new(ErrorKind::Format, cause)
    })
}

/// Writes the joined timeline, one input at a time.
pub(crate) struct Joiner<'a> {
    out: &'a mut dyn Write,
    origin_unix_ns: u64,
    events: u64,
    /// The last number given to a process, a track or an arrow. They share one sequence, since
    /// Perfetto takes a track with a process's number for its main thread.
    last_number: u64,
}

impl<'a> Joiner<'a> {
    pub fn begin(outlines: &[&Outline], out: &'a mut dyn Write) -> io::Result<Self> {
        let origins = outlines.iter().map(|outline| outline.origin_unix_ns);
        let origin_unix_ns = origins.min().unwrap_or(0);
        let mut about = About {
            origin_unix_ns: origin_unix_ns.to_string(),
            ..About::default()
        };
        for Outline { about: part, .. } in outlines {
            about.dropped_calls = about.dropped_calls.saturating_add(part.dropped_calls);
            about.processes.extend_from_slice(&part.processes);
        }
        about.begin_file(out)?;
        Ok(Self {
            out,
            origin_unix_ns,
            events: 0,
            last_number: 0,
        })
    }

    /// Appends the events of the timeline in `text`.
    pub fn add(&mut self, text: &str) -> io::Result<()> {
        // A running program may have replaced its file, so the zero is taken from this reading.
        let File { about, events } = parse::<Vec<Event>>(text).map_err(io::Error::other)?;
        let origin_unix_ns: u64 = about.origin_unix_ns.parse().map_err(io::Error::other)?;
        let shift_ns = origin_unix_ns.saturating_sub(self.origin_unix_ns);

        let mut next_number = || {
            self.last_number += 1;
            self.last_number
        };
        // Processes are numbered first, so that they keep their order.
        let mut processes = BTreeMap::from_iter(events.iter().map(|event| (event.pid, 0)));
        processes.values_mut().for_each(|pid| *pid = next_number());
        // Track 0 stands for the process itself.
        let mut tracks = BTreeMap::from_iter(events.iter().map(|it| ((it.pid, it.tid), 0)));
        let numbered = tracks.iter_mut().filter(|((_, tid), _)| *tid != 0);
        numbered.for_each(|(_, tid)| *tid = next_number());
        let mut arrows = FxHashMap::default();

        for mut event in events {
            if let Some(id) = event.id {
                let id = *arrows.entry(id).or_insert_with(&mut next_number);
                event.rest.insert("id".into(), id.into());
            }
            let (pid, tid) = (processes[&event.pid], tracks[&(event.pid, event.tid)]);
            let ts = Micros(nanos(event.ts).saturating_add(shift_ns));
            event.rest.insert("ph".into(), event.ph.into());
            let comma = if self.events > 0 { "," } else { "" };
            self.events += 1;
            let rest = serde_json::to_string(&event.rest)?;
            let rest = &rest[1..];
            write!(
                self.out,
                "{comma}\n{{\"pid\":{pid},\"tid\":{tid},\"ts\":{ts},{rest}"
            )?;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        writeln!(self.out, "\n]}}")
    }
}

/// Exact for the first hundred days, which a multiplication of the whole number would not be.
fn nanos(micros: f64) -> u64 {
    let fraction = (micros.fract() * 1e3).round() as u64;
    (micros as u64)
        .saturating_mul(1000)
        .saturating_add(fraction)
}
