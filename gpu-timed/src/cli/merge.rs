//! `gpu-timed merge`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};

use super::files::{Output, TERMINAL, Target, load};
use crate::base::Error;
use crate::export::{self, View};
use crate::report::merge::Merger;
use crate::report::{Format, Report};

/// As many as the one thread that adds the reports up can keep busy.
const READERS: usize = 4;

#[derive(Args)]
pub(super) struct Merge {
    /// One report for each rank
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

pub(super) fn run(arguments: &Merge) -> Result<ExitCode, Error> {
    let target = Target::new(&arguments.output, &arguments.files)?;
    let report = merged(&arguments.files)?;
    let view = View {
        color: target.takes_color(),
        ..View::default()
    };
    target.write(|out| export::write(&report, target.format, view, out))?;
    if target.file.is_some() {
        let view = View {
            color: TERMINAL.takes_color(),
            ..view
        };
        TERMINAL.write(|out| export::write(&report, Format::Text, view, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Parsing is most of the work, so threads take turns to read ahead by one file each.
fn merged(files: &[PathBuf]) -> Result<Report, Error> {
    // Drawn only on a terminal, and gone before an error is printed.
    let progress = ProgressBar::new(files.len() as u64).with_finish(ProgressFinish::AndClear);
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
