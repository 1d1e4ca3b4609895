//! The `gpu-timed` command. It lives in the library so that what it needs can stay private.

mod arguments;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use clap::Parser;
use indicatif::{ProgressBar, ProgressFinish};

use crate::export::{self, View, output};
use crate::report::merge::Merger;
use crate::report::{Format, Report, Row};
use crate::{Error, ErrorKind};
use arguments::{Command, Diff, Merge, Output, Show};

const SLOWER: u8 = 1;
const REFUSED: u8 = 2;
/// As many as the one thread that adds the reports up can keep busy.
const READERS: usize = 4;

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Show(arguments) => show(&arguments),
        Command::Merge(arguments) => merge(&arguments),
        Command::Diff(arguments) => diff(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        export::warn(&error.to_string());
        ExitCode::from(REFUSED)
    })
}

fn show(arguments: &Show) -> Result<ExitCode, Error> {
    let target = Target::new(&arguments.output, [&arguments.file])?;
    let mut report = load(&arguments.file)?;
    if !arguments.filter.is_empty() {
        let wanted: Vec<_> = arguments
            .filter
            .iter()
            .map(|text| text.to_lowercase())
            .collect();
        let description = format!("`{}`", arguments.filter.join("` or `"));
        let matches = |row: &Row| {
            let names = [row.path.join(" > "), row.function.clone()].map(|it| it.to_lowercase());
            names
                .iter()
                .any(|name| wanted.iter().any(|text| name.contains(text)))
        };
        report.filter(&description, matches);
    }
    if arguments.flat {
        report.flatten();
    }
    let sort = arguments.sort.map(|column| column.key());
    let view = View {
        color: target.takes_color(),
        unfolded: arguments.all,
        sort,
    };
    target.write(|out| export::write(&report, target.format, view, out))?;
    Ok(ExitCode::SUCCESS)
}

fn merge(arguments: &Merge) -> Result<ExitCode, Error> {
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

fn diff(arguments: &Diff) -> Result<ExitCode, Error> {
    let Diff {
        old,
        new,
        fail_above,
        output,
    } = arguments;
    let target = Target::new(output, [old, new])?;
    export::diff::check_format(target.format)?;
    let diff = load(old)?.diff(&load(new)?, *fail_above).map_err(|cause| {
        let (old, new) = (old.display(), new.display());
        Error::new(
            cause.kind(),
            format!("cannot compare {old} with {new}: {cause}"),
        )
    })?;
    for target in std::iter::once(&target).chain(target.file.map(|_| &TERMINAL)) {
        target.write(|out| export::diff::write(&diff, target.format, target.takes_color(), out))?;
    }
    Ok(if diff.is_slower() {
        SLOWER.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn load(path: &Path) -> Result<Report, Error> {
    let read = || {
        if path == Path::new("-") {
            return Report::read(io::stdin());
        }
        let io_error = |cause: io::Error| Error::new(ErrorKind::Io, cause.to_string());
        let file = File::open(path).map_err(io_error)?;
        Report::check_size(file.metadata().map_err(io_error)?.len())?;
        Report::read(file)
    };
    read().map_err(|cause| {
        Error::new(
            cause.kind(),
            format!("cannot read {}: {cause}", path.display()),
        )
    })
}

/// Where a result goes: a file, or standard output.
struct Target<'a> {
    file: Option<&'a Path>,
    format: Format,
}

const TERMINAL: Target = Target {
    file: None,
    format: Format::Text,
};

impl<'a> Target<'a> {
    /// Refuses a bad output before any input is read.
    fn new(
        output: &'a Output,
        inputs: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Self, Error> {
        let named = output.format.map(Format::from);
        let Some(file) = output.out.as_deref().filter(|&file| file != Path::new("-")) else {
            return Ok(Self {
                file: None,
                format: named.unwrap_or(Format::Text),
            });
        };
        let refusal = |cause| {
            Error::new(
                ErrorKind::Usage,
                format!("cannot write {}: {cause}", file.display()),
            )
        };
        if output::is_trace(file) {
            return Err(refusal(
                "a report has no timeline; run the program with this name in GPU_TIMED_OUT",
            ));
        }
        if let Ok(file) = file.canonicalize()
            && inputs.into_iter().any(|input| {
                input
                    .as_ref()
                    .canonicalize()
                    .is_ok_and(|input| input == file)
            })
        {
            return Err(refusal("it is also an input"));
        }
        Ok(Self {
            file: Some(file),
            format: named.map_or_else(|| output::format_of(file), Ok)?,
        })
    }

    fn takes_color(&self) -> bool {
        self.file.is_none() && export::takes_color(&io::stdout())
    }

    fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
        if let Some(file) = self.file {
            return output::replace_file(file, write);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        match write(&mut out).and_then(|()| out.flush()) {
            // A reader such as `head` has seen enough.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::new(
                ErrorKind::Io,
                format!("cannot write to standard output: {cause}"),
            )),
            _ => Ok(()),
        }
    }
}
