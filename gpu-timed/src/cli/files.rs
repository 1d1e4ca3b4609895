//! The files that the commands read and write.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use crate::base::{Error, ErrorKind};
use crate::export::{self, output};
use crate::report::{Format, Report};

#[derive(Args)]
pub(super) struct Output {
    /// Write this file; its ending picks the format (.json, .csv, .md, .txt, .html, .prom)
    #[arg(short, long, value_name = "OUT")]
    pub out: Option<PathBuf>,
    /// The format, for standard output or for a file with another ending
    #[arg(long, ignore_case = true)]
    pub format: Option<FormatName>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum FormatName {
    #[value(alias = "txt")]
    Text,
    Json,
    Csv,
    #[value(alias = "md")]
    Markdown,
    Html,
    #[value(alias = "prom")]
    Prometheus,
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Text => Self::Text,
            FormatName::Json => Self::Json,
            FormatName::Csv => Self::Csv,
            FormatName::Markdown => Self::Markdown,
            FormatName::Html => Self::Html,
            FormatName::Prometheus => Self::Prometheus,
        }
    }
}

pub(super) fn load(path: &Path) -> Result<Report, Error> {
    read_with(path, |input| Report::read(input))
}

/// Gives `read` the file at `path`, or standard input for `-`, and names the path in any error.
pub(super) fn read_with<T>(
    path: &Path,
    read: impl FnOnce(&mut dyn Read) -> Result<T, Error>,
) -> Result<T, Error> {
    let result = match path == Path::new("-") {
        true => read(&mut io::stdin()),
        false => File::open(path)
            .map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))
            .and_then(|mut file| read(&mut file)),
    };
    result.map_err(|cause| {
        Error::new(
            cause.kind(),
            format!("cannot read {}: {cause}", path.display()),
        )
    })
}

/// Whether `file` is one of `inputs`, under any name.
pub(super) fn is_among(file: &Path, inputs: impl IntoIterator<Item: AsRef<Path>>) -> bool {
    let mut inputs = inputs.into_iter().map(|it| it.as_ref().canonicalize());
    (file.canonicalize()).is_ok_and(|file| inputs.any(|input| input.is_ok_and(|it| it == file)))
}

/// Where a result goes: a file, or standard output.
pub(super) struct Target<'a> {
    pub file: Option<&'a Path>,
    pub format: Format,
}

pub(super) const TERMINAL: Target = Target {
    file: None,
    format: Format::Text,
};

impl<'a> Target<'a> {
    /// Refuses a bad output before any input is read.
    pub fn new(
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
        if is_among(file, inputs) {
            return Err(refusal("it is also an input"));
        }
        Ok(Self {
            file: Some(file),
            format: named.map_or_else(|| output::format_of(file), Ok)?,
        })
    }

    pub fn takes_color(&self) -> bool {
        self.file.is_none() && export::takes_color(&io::stdout())
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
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
