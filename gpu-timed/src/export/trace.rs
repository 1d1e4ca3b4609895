//! Writes the timeline in Chrome's trace event format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::text::plain;
use super::tracks::Track;
use crate::report::file::Signature;
use crate::report::timeline::{KernelRun, Slice, TimedCall, Timeline};
use crate::report::{Report, kernel_names};

/// The file's `otherData`, which a merge needs and Perfetto ignores.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct About {
    #[serde(skip_deserializing)]
    pub format: Signature,
    /// The wall-clock time at which `ts` is zero. It is text, since many readers of JSON round a
    /// number of this size, and for the same reason it is not added to each `ts`.
    pub origin_unix_ns: String,
    pub dropped_calls: u64,
    /// The process, in a file that has only one.
    #[serde(flatten, skip_deserializing)]
    pub only: Option<Process>,
    pub processes: Vec<Process>,
}

/// In the order in which a merge lists processes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Process {
    rank: Option<u32>,
    host: String,
    pid: u32,
    instance: u64,
    program: String,
}

impl About {
    /// Writes all that comes before the first event.
    pub fn begin_file(&self, out: &mut dyn Write) -> io::Result<()> {
        let about = serde_json::to_string(self)?;
        write!(
            out,
            r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":["#
        )
    }
}

/// Where a slice was drawn, for the arrows that start or end there.
#[derive(Clone, Copy)]
struct Anchor {
    pid: u32,
    tid: usize,
    start_ns: u64,
}

pub(super) fn write(report: &Report, timeline: &Timeline, out: &mut dyn Write) -> io::Result<()> {
    let process = Process {
        rank: report.rank,
        host: plain(&report.host),
        pid: report.pid,
        instance: report.instance,
        program: plain(&report.program),
    };
    let about = About {
        origin_unix_ns: timeline.origin_unix_ns.to_string(),
        dropped_calls: timeline.dropped,
        only: Some(process.clone()),
        processes: vec![process],
        ..About::default()
    };
    about.begin_file(out)?;

    // Two "processes" group the tracks. Their numbers differ between ranks, and stay within the 31
    // bits that Perfetto has for them.
    let (word, number) = report.rank.map_or(("pid", report.pid), |it| ("rank", it));
    let host_pid = number % (1 << 29) * 2 + 1;
    let devices_pid = host_pid + 1;
    let mut trace = Trace {
        out,
        events: 0,
        next_tid: devices_pid as usize + 1,
    };
    for (pid, side) in [(host_pid, "host"), (devices_pid, "devices")] {
        let (program, machine) = (&report.program, &report.host);
        let name = format!("{program} {word} {number} on {machine}: {side}");
        trace.name("process_name", pid, 0, &name)?;
    }

    let mut threads = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for call in &timeline.calls {
        threads
            .entry(call.thread)
            .or_default()
            .insert(call.id, (call, call.host));
        if let Some((stream, slice)) = call.device {
            streams.entry(stream).or_default().push((call, slice));
        }
    }
    let mut on_host = FxHashMap::default();
    for (thread, calls) in threads {
        let name = timeline
            .threads
            .get(&thread)
            .map_or("thread", String::as_str);
        on_host.extend(trace.track(host_pid, name, calls.into_values().collect())?);
    }
    let mut on_device = FxHashMap::<_, Vec<_>>::default();
    for (stream, mut calls) in streams {
        // The two clocks are matched to some microseconds, but no work starts before its call.
        for (call, slice) in &mut calls {
            slice.start_ns = slice.start_ns.max(on_host[&call.id].start_ns + 1);
        }
        let name = timeline
            .streams
            .get(&stream)
            .map_or("stream", String::as_str);
        for (id, anchor) in trace.track(devices_pid, name, calls)? {
            trace.arrow("launch", on_host[&id], anchor)?;
            on_device.entry(id).or_default().push(anchor);
        }
    }

    trace.kernels(devices_pid, &timeline.kernels)?;

    let anchors = |id| match on_device.get(&id) {
        Some(anchors) => anchors.as_slice(),
        None => on_host
            .get(&id)
            .map(std::slice::from_ref)
            .unwrap_or_default(),
    };
    for &(input, op) in &timeline.arrows {
        for &from in anchors(input) {
            // Perfetto drops an arrow that points back in time.
            let mut later = anchors(op).iter().filter(|to| to.start_ns >= from.start_ns);
            later.try_for_each(|&to| trace.arrow("after", from, to))?;
        }
    }
    writeln!(trace.out, "\n]}}")
}

struct Trace<'a> {
    out: &'a mut dyn Write,
    events: u64,
    /// Starts above the process ids, since Perfetto takes an equal id for the main thread.
    next_tid: usize,
}

impl Trace<'_> {
    /// Draws the slices of one thread or stream, and says where each call went.
    fn track(
        &mut self,
        pid: u32,
        name: &str,
        mut calls: Vec<(&TimedCall, Slice)>,
    ) -> io::Result<Vec<(u64, Anchor)>> {
        // The calls of one graph replay share their moment on the host.
        calls.sort_by_key(|(call, slice)| {
            let replayed =
                (call.host.length_ns == 0).then_some((slice.start_ns, Reverse(slice.length_ns)));
            (call.host.start_ns, replayed, call.id)
        });
        let mut track = Track::default();
        let mut anchors = Vec::with_capacity(calls.len());
        for (call, measured) in calls {
            let (tier, slice) = track.place(measured, call.host);
            let anchor = Anchor {
                pid,
                tid: self.next_tid + tier,
                start_ns: slice.start_ns,
            };
            let fields = format!(
                r#""dur":{},"name":{},"args":{{"call":{},"measured_ns":{}}}"#,
                Micros(slice.length_ns),
                quoted(&call.name),
                call.id,
                measured.length_ns,
            );
            self.event("X", anchor, &fields)?;
            anchors.push((call.id, anchor));
        }
        self.name_tiers(pid, &track, name)?;
        Ok(anchors)
    }

    /// Ends a track.
    fn name_tiers(&mut self, pid: u32, track: &Track, name: &str) -> io::Result<()> {
        for tier in 0..track.tiers() {
            let suffix = if tier > 0 {
                format!(" (overlapping {tier})")
            } else {
                String::new()
            };
            let tid = self.next_tid + tier;
            self.name("thread_name", pid, tid, &format!("{name}{suffix}"))?;
        }
        self.next_tid += track.tiers();
        Ok(())
    }

    /// Draws a track for each stream that ran kernels.
    fn kernels(&mut self, pid: u32, runs: &[KernelRun]) -> io::Result<()> {
        let names = kernel_names::shorten(runs.iter().map(|run| &*run.name));
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_key(|run| (run.device, run.stream, run.slice.start_ns));
        for runs in runs.chunk_by(|a, b| (a.device, a.stream) == (b.device, b.stream)) {
            let mut track = Track::default();
            for run in runs {
                let (tier, slice) = track.place(
                    run.slice,
                    Slice {
                        length_ns: 0,
                        ..run.slice
                    },
                );
                let fields = format!(
                    r#""dur":{},"name":{},"cat":"kernel","args":{{"launched_by":{},"measured_ns":{}}}"#,
                    Micros(slice.length_ns),
                    quoted(&names[&*run.name]),
                    quoted(&run.caller),
                    run.slice.length_ns,
                );
                let anchor = Anchor {
                    pid,
                    tid: self.next_tid + tier,
                    start_ns: slice.start_ns,
                };
                self.event("X", anchor, &fields)?;
            }
            self.name_tiers(
                pid,
                &track,
                &format!("{} kernels, stream {}", runs[0].device, runs[0].stream),
            )?;
        }
        Ok(())
    }

    fn arrow(&mut self, kind: &str, from: Anchor, to: Anchor) -> io::Result<()> {
        let fields = format!(
            r#""name":"{kind}","cat":"{kind}","id":{},"bp":"e""#,
            self.events
        );
        self.event("s", from, &fields)?;
        self.event("f", to, &fields)
    }

    fn name(&mut self, kind: &str, pid: u32, tid: usize, name: &str) -> io::Result<()> {
        let fields = format!(r#""name":"{kind}","args":{{"name":{}}}"#, quoted(name));
        self.event(
            "M",
            Anchor {
                pid,
                tid,
                start_ns: 0,
            },
            &fields,
        )
    }

    fn event(&mut self, phase: &str, at: Anchor, fields: &str) -> io::Result<()> {
        let comma = if self.events > 0 { "," } else { "" };
        self.events += 1;
        let (pid, tid, ts) = (at.pid, at.tid, Micros(at.start_ns));
        write!(
            self.out,
            "{comma}\n{{\"ph\":\"{phase}\",\"pid\":{pid},\"tid\":{tid},\"ts\":{ts},{fields}}}"
        )
    }
}

/// Perfetto 52 cannot load a file in which a name ends with a backslash, so a space follows it.
fn quoted(name: &str) -> Value {
    let space = if name.ends_with('\\') { " " } else { "" };
    json!(plain(name) + space)
}

/// Nanoseconds, written as the format's microseconds with no rounding.
pub(super) struct Micros(pub u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
