//! `gpu-timed merge`.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};

use super::files::{Output, TERMINAL, Target, is_among, load, read_with};
use crate::base::{Error, ErrorKind};
use crate::export::trace_merge::{Joiner, Outline};
use crate::export::{self, View};
use crate::report::Report;
use crate::report::file::read_text;
use crate::report::merge::Merger;

/// As many as the one thread that adds the reports up can keep busy.
const READERS: usize = 4;

#[derive(Args)]
pub(super) struct Merge {
    /// The report of each process, or the timeline (.trace.json) of each
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

pub(super) fn run(arguments: &Merge) -> Result<ExitCode, Error> {
    let (timelines, reports): (Vec<_>, Vec<_>) = arguments
        .files
        .iter()
        .partition(|file| export::is_trace(file));
    let wants_timeline = arguments
        .output
        .out
        .as_deref()
        .is_some_and(export::is_trace);
    match (timelines.first(), reports.first()) {
        (Some(_), None) => return join_timelines(arguments).map(|()| ExitCode::SUCCESS),
        // For any other output, reading the timeline as a report says what is wrong.
        (Some(timeline), Some(report)) if wants_timeline => {
            let (timeline, report) = (timeline.display(), report.display());
            let text = format!("cannot merge the timeline {timeline} with the report {report}");
            return Err(Error::new(ErrorKind::Usage, text));
        }
        _ => {}
    }
    let target = Target::new(&arguments.output, &arguments.files)?;
    let report = merged(&arguments.files)?;
    if target.file.is_some() {
        target.write(|out| export::write(&report, target.format, View::default(), out))?;
    }
    let printed = if target.file.is_some() {
        &TERMINAL
    } else {
        &target
    };
    let view = View::for_stream(&io::stdout());
    printed.write(|out| export::write(&report, printed.format, view, out))?;
    Ok(ExitCode::SUCCESS)
}

/// Parsing is most of the work, so threads take turns to read ahead by one file each.
fn merged(files: &[PathBuf]) -> Result<Report, Error> {
    let progress = progress(files.len());
    thread::scope(|scope| {
        let readers: [_; READERS] = std::array::from_fn(|first| {
            let (sender, reports) = mpsc::sync_channel(0);
            let mut share = files.iter().skip(first).step_by(READERS);
            scope.spawn(move || share.try_for_each(|file| sender.send(load(file)).ok()));
            reports
        });
        let mut merger = Merger::default();
        for (file, reader) in files.iter().zip(readers.iter().cycle()) {
            let report = reader.recv().expect("a reader sends each of its files")?;
            merger.add(report, &file.display().to_string())?;
            progress.inc(1);
        }
        merger.finish()
    })
}

fn join_timelines(Merge { files, output }: &Merge) -> Result<(), Error> {
    let usage = |text| Error::new(ErrorKind::Usage, text);
    let out = output.out.as_deref();
    let out = out.filter(|out| export::is_trace(out) && output.format.is_none());
    let out = out.ok_or_else(|| {
        usage("timelines merge only into a timeline, as with `-o job.trace.json`".into())
    })?;
    if is_among(out, files) {
        return Err(usage(format!(
            "cannot write {}: it is also an input",
            out.display()
        )));
    }

    let progress = progress(2 * files.len());
    let mut inputs = Vec::new();
    let mut sources = BTreeMap::new();
    for file in files {
        let outline = read_with(file, |input| Outline::read(&read_text(input)?))?;
        for process in outline.processes() {
            if let Some(earlier) = sources.insert(process.clone(), file) {
                let (file, earlier) = (file.display(), earlier.display());
                let text = format!("cannot merge {file}: it holds the same process as {earlier}");
                return Err(Error::new(ErrorKind::Mismatch, text));
            }
        }
        inputs.push((outline, file));
        progress.inc(1);
    }
    inputs.sort_by(|(a, _), (b, _)| a.processes().cmp(b.processes()));

    export::output::replace_file(out, |out| {
        let outlines = Vec::from_iter(inputs.iter().map(|(outline, _)| outline));
        let mut joiner = Joiner::begin(&outlines, out)?;
        for (_, file) in &inputs {
            let text = read_with(file, |input| read_text(input)).map_err(io::Error::other)?;
            let named = |cause| io::Error::other(format!("at {}: {cause}", file.display()));
            joiner.add(&text).map_err(named)?;
            progress.inc(1);
        }
        joiner.finish()
    })
}

/// Drawn only on a terminal, and gone before an error is printed.
fn progress(steps: usize) -> ProgressBar {
    ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear)
}
