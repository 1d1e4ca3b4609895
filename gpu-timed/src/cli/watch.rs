//! `gpu-timed watch`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use clap::Args;

use super::files::load;
use super::show::Selection;
use crate::base::{Error, ErrorKind};
use crate::export::{self, View, text::plain};
use crate::report::{Format, Report, units};

const POLL: Duration = Duration::from_millis(100);
/// A file is stale once it has missed this many writes, and a second more.
const MISSED_WRITES: u32 = 3;
/// When it is stale if the time between its writes is not yet known.
const STALE_AT_FIRST: Duration = Duration::from_secs(60);
const STALE: u8 = 1;

#[derive(Args)]
pub(super) struct Watch {
    /// The .json file that the program rewrites, given GPU_TIMED_OUT and GPU_TIMED_INTERVAL
    pub file: PathBuf,
    /// Stop after this many tables, or with exit status 1 once the file is stale
    #[arg(short = 'n', long, value_name = "TABLES", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    #[command(flatten)]
    pub selection: Selection,
}

pub(super) fn run(arguments: &Watch) -> Result<ExitCode, Error> {
    if arguments.file == Path::new("-") {
        let cause = "cannot watch standard input; give the file that the program rewrites";
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    let mut file = Followed::new(&arguments.file);
    let is_terminal = io::stdout().is_terminal();
    let (mut shown, mut tables, mut last_state) = (None, 0, None);
    loop {
        let mut news = file.poll()?;
        let is_new = news.is_some();
        if let Some(report) = &mut news {
            // The heading says that.
            report
                .notes
                .retain(|note| !note.is(crate::report::NoteKind::InProgress));
            arguments.selection.apply(report, Format::Text);
            tables += 1;
        }
        shown = news.or(shown);

        // A terminal is redrawn each second, for the age and for a new size. A pipe gets only news.
        let seconds = is_terminal.then(|| file.age().as_secs());
        let is_stale = file.is_stale();
        let state = Some((is_stale, file.fault.clone(), seconds));
        if is_new || state != last_state {
            let report = shown.as_ref().filter(|_| is_new || is_terminal);
            let view = arguments.selection.view(View::for_stream(&io::stdout()));
            match draw(&file.status(), report, view) {
                // A reader such as `head` has seen enough.
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
                result => result.map_err(|cause| {
                    let text = format!("cannot write to standard output: {cause}");
                    Error::new(ErrorKind::Io, text)
                })?,
            }
            last_state = state;
        }
        match arguments.count {
            Some(_) if is_stale => return Ok(STALE.into()),
            Some(count) if tables == count => break,
            _ => thread::sleep(POLL),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A report file, and what is known of its writes.
struct Followed<'a> {
    path: &'a Path,
    /// The time and size of the file when it was last looked at.
    stamp: Option<(SystemTime, u64)>,
    latest: Option<Report>,
    /// What the last table covers, in words.
    covers: &'static str,
    /// On this machine's clock where possible, since a file server's may differ.
    written: SystemTime,
    /// The last few times between writes. One alone may be short, as before a call of `report()`.
    gaps: [Option<Duration>; 3],
    fault: Option<String>,
}

impl<'a> Followed<'a> {
    fn new(path: &'a Path) -> Self {
        Self {
            path,
            stamp: None,
            latest: None,
            covers: "",
            written: SystemTime::now(),
            gaps: [None; 3],
            fault: None,
        }
    }

    /// The calls to show, if the file has changed. Only a file that has never been a report is an
    /// error: one that is missing or damaged later may come back.
    fn poll(&mut self) -> Result<Option<Report>, Error> {
        let stamp = match fs::metadata(self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.fault = Some("it does not exist, so waiting for it".into());
                self.stamp = None;
                return Ok(None);
            }
            found => found.and_then(|it| Ok((it.modified()?, it.len()))).ok(),
        };
        if stamp.is_some() && stamp == self.stamp {
            return Ok(None);
        }
        self.stamp = stamp;
        let report = match load(self.path) {
            Err(error) if self.latest.is_none() => return Err(error),
            report => report.inspect_err(|error| self.fault = Some(error.to_string())),
        };
        let Ok(report) = report else { return Ok(None) };
        self.fault = None;
        if self.latest.as_ref() == Some(&report) {
            return Ok(None);
        }

        let earlier = self.latest.replace(report.clone());
        self.written = match (&earlier, stamp) {
            (None, Some((modified, _))) => modified,
            _ => SystemTime::now(),
        };
        let interval = earlier.as_ref().map(|earlier| report.since(earlier));
        Ok(Some(match interval {
            Some(Ok(interval)) => {
                let gap_ms = earlier.map_or(0, |it| report.unix_ms.saturating_sub(it.unix_ms));
                let gap = Duration::from_millis(gap_ms).max(Duration::from_nanos(interval.wall_ns));
                self.gaps.rotate_right(1);
                self.gaps[0] = Some(gap);
                self.covers = "the latest interval";
                interval
            }
            Some(Err(error)) if error.kind() == ErrorKind::Mismatch => {
                self.gaps = [None; 3];
                self.covers = "the whole run of a new process";
                report
            }
            _ => {
                self.covers = "the whole run so far";
                report
            }
        }))
    }

    fn age(&self) -> Duration {
        self.written.elapsed().unwrap_or_default()
    }

    fn is_stale(&self) -> bool {
        let gap = self.gaps.iter().flatten().max();
        let allowed = gap.map(|gap| gap.saturating_mul(MISSED_WRITES));
        self.age()
            > allowed.map_or(STALE_AT_FIRST, |it| {
                it.saturating_add(Duration::from_secs(1))
            })
    }

    fn status(&self) -> String {
        let age = match self.age().as_secs() {
            seconds @ ..100 => format!("{seconds} s"),
            seconds => units::duration(seconds.saturating_mul(1_000_000_000)),
        };
        let state = match &self.fault {
            Some(fault) => fault.clone(),
            None => format!("{}, written {age} ago", self.covers),
        };
        let status = plain(&format!("{}: {state}", self.path.display()));
        match self.is_stale() {
            true => format!(
                "{status}\nSTALE: the program has ended or hangs, or GPU_TIMED_INTERVAL is not set."
            ),
            false => status,
        }
    }
}

/// Replaces what a terminal shows, and appends to anything else.
fn draw(status: &str, report: Option<&Report>, view: View) -> io::Result<()> {
    let mut page = format!("{status}\n\n").into_bytes();
    if let Some(report) = report {
        export::write(report, Format::Text, view, &mut page)?;
        page.push(b'\n');
    }
    let mut out = io::stdout().lock();
    if out.is_terminal() && anstyle_query::term_supports_ansi_color() {
        let size = terminal_size::terminal_size_of(&out);
        let height = size.map_or(usize::MAX, |(_, height)| height.0.into());
        page = screen(&String::from_utf8_lossy(&page), height).into_bytes();
    }
    out.write_all(&page)?;
    out.flush()
}

/// `page` with the codes that draw it over the last one without flicker. No mode of the terminal
/// outlasts the text, so Ctrl-C needs no handler and leaves the last table in view.
fn screen(page: &str, height: usize) -> String {
    const HOME_AND_NO_WRAP: &str = "\x1b[H\x1b[?7l";
    const ERASE_LINE: &str = "\x1b[2K";
    const ERASE_BELOW_AND_WRAP: &str = "\x1b[J\x1b[?7h";
    let mut lines = Vec::from_iter(page.trim_end().lines().map(String::from));
    // The last line is the cursor's.
    let room = height.saturating_sub(1).max(2);
    if lines.len() > room {
        let hidden = lines.drain(room - 1..).count();
        lines.push(format!(
            "… {hidden} more lines; try --depth, --under or --filter"
        ));
    }
    let lines = lines.iter().map(|line| format!("{ERASE_LINE}{line}\n"));
    format!(
        "{HOME_AND_NO_WRAP}{}{ERASE_BELOW_AND_WRAP}",
        String::from_iter(lines)
    )
}
