//! Reads the report file.

use std::io::Read;

use encoding_rs::UTF_8;
use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Report, Row};
use crate::base::{Error, ErrorKind};

/// The limit on an input that does not name the format in its first `HEAD_BYTES`, so that the wrong
/// file or an endless pipe cannot use up the memory. A report that this crate wrote has no limit.
const MAX_MIB: u64 = 256;
const HEAD_BYTES: usize = 4096;
const MAX_PATH_DEPTH: usize = 128;
/// A view takes memory for each caller that has no row, and a file can name one in three bytes.
const MAX_CALLERS_WITHOUT_ROWS: usize = 65_536;

/// The value of the file's `format` field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Signature {
    #[default]
    #[serde(rename = "gpu-timed")]
    GpuTimed,
}

/// The value of the file's `version` field.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version(u64);

impl Default for Version {
    fn default() -> Self {
        Self(1)
    }
}

impl Report {
    /// Reads a report that was written as [`Format::Json`](super::Format::Json), in UTF-8 or in
    /// UTF-16 with a byte order mark. Fields that this version does not know are ignored.
    ///
    /// ```
    /// use gpu_timed::report::{Format, Report};
    ///
    /// let report = gpu_timed::snapshot();
    /// let mut file = Vec::new();
    /// report.write(Format::Json, &mut file)?;
    /// assert_eq!(Report::read(file.as_slice())?, report);
    /// # Ok::<(), gpu_timed::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `input` fails, is not a whole and consistent version 1 report, has a call path of more
    /// than 128 names or over 65,536 callers without a row, or is over 256 MiB and does not begin
    /// with its `format` field.
    pub fn read(input: impl Read) -> Result<Self, Error> {
        let text = &read_text(input)?;
        let mut report: Self = serde_json::from_str(text)
            .map_err(|cause| refusal(diagnose(text, &cause)).caused_by(cause))?;
        if report.version != Version::default() {
            return Err(refusal(other_version(report.version)));
        }
        for (index, row) in report.rows.iter().enumerate() {
            check(row).map_err(|cause| refusal(format!("row {} {cause}", index + 1)))?;
        }
        if !report.ranks.is_sorted_by(|a, b| a.rank < b.rank) {
            return Err(refusal("its ranks are repeated or out of order".into()));
        }
        derive_sites(&mut report.rows);
        check_callers(&report.rows)?;
        Ok(report)
    }
}

/// The text of a report or a timeline, without any byte order mark.
pub(crate) fn read_text(mut input: impl Read) -> Result<String, Error> {
    let io_error =
        |cause: std::io::Error| Error::new(ErrorKind::Io, cause.to_string()).caused_by(cause);
    let mut bytes = Vec::new();
    let mut limited = input.by_ref().take((MAX_MIB << 20) + 1);
    limited.read_to_end(&mut bytes).map_err(io_error)?;
    if limited.limit() == 0 {
        if !UTF_8
            .decode(&bytes[..HEAD_BYTES])
            .0
            .contains(r#""gpu-timed""#)
        {
            return Err(refusal(format!(
                "it does not begin as gpu-timed's files do, and is larger than the limit of \
                 {MAX_MIB} MiB for any other"
            )));
        }
        input.read_to_end(&mut bytes).map_err(io_error)?;
    }
    // It goes by a byte order mark, which Windows PowerShell's `>` writes with its UTF-16.
    let (text, _, has_errors) = UTF_8.decode(&bytes);
    // One that is cut off inside a character fails to parse, and gets that message.
    match has_errors && text.trim_end_matches('\u{fffd}').contains('\u{fffd}') {
        true => Err(refusal("it is not UTF-8 text; save it as UTF-8".into())),
        false => Ok(text.into_owned()),
    }
}

fn refusal(cause: String) -> Error {
    Error::new(ErrorKind::Format, cause)
}

fn other_version(Version(version): Version) -> String {
    let remedy = if version > 1 {
        "; upgrade gpu-timed"
    } else {
        ""
    };
    format!("it is a version {version} report, and this gpu-timed reads version 1{remedy}")
}

/// Says what a file that did not parse is, which helps more than where parsing stopped.
fn diagnose(text: &str, cause: &serde_json::Error) -> String {
    #[derive(Deserialize)]
    struct Outline {
        format: Option<Signature>,
        version: Option<Version>,
        #[serde(rename = "traceEvents")]
        trace: Option<IgnoredAny>,
    }
    let text = text.trim_start();
    match serde_json::from_str(text) {
        _ if text.is_empty() => "it is empty".into(),
        _ if !text.starts_with('{') => {
            "it is not a gpu-timed report, which is the `.json` output".into()
        }
        _ if cause.is_eof() => format!("it is cut off at line {}", cause.line()),
        Err(outline) if !outline.is_data() => format!("it is not valid JSON: {outline}"),
        Ok(Outline { trace: Some(_), .. }) => {
            "it is a timeline for Perfetto, not a report; use the `.json` output".into()
        }
        Ok(Outline {
            format: Some(_),
            version: Some(version),
            ..
        }) if version != Version::default() => other_version(version),
        Ok(Outline { format: None, .. }) => {
            r#"it is not a gpu-timed report: it has no "format""#.into()
        }
        _ => {
            // The parser quotes the offending value, however long.
            let cause = cause.to_string();
            format!("it is not a valid gpu-timed report: {cause:.300}")
        }
    }
}

fn check(row: &Row) -> Result<(), String> {
    let mut times = row.time.iter().chain(&row.host);
    let fault = if row.path.is_empty() {
        "has an empty path"
    } else if row.path.len() > MAX_PATH_DEPTH {
        return Err(format!(
            "is deeper than the limit of {MAX_PATH_DEPTH} names"
        ));
    } else if row.counted_calls() != row.calls {
        "has `calls` that are not `timed` plus `untimed`"
    } else if row.time.as_ref().is_some_and(|time| !time.has_statistics()) {
        "has a `time` with a total but no statistics"
    } else if times.any(|time| !time.histogram.is_sorted_by(|a, b| a.0 < b.0)) {
        "has a histogram that is not in ascending order"
    } else {
        return Ok(());
    };
    Err(fault.into())
}

fn check_callers(rows: &[Row]) -> Result<(), Error> {
    let mut paths = FxHashMap::default();
    for row in rows {
        row.path.iter().zip(&row.sites).fold(0, |caller, step| {
            let next = paths.len() + 1;
            *paths.entry((caller, step)).or_insert(next)
        });
        if paths.len() > rows.len() + MAX_CALLERS_WITHOUT_ROWS {
            let limit = super::units::count(MAX_CALLERS_WITHOUT_ROWS as u64);
            return Err(refusal(format!(
                "it names more callers without a row than the limit of {limit}"
            )));
        }
    }
    Ok(())
}

/// Numbers the functions of each call path in a file without `sites`. A row's caller is the
/// nearest row above it with the caller's path.
fn derive_sites(rows: &mut [Row]) {
    let mut numbers = FxHashMap::<_, FxHashMap<_, u32>>::default();
    let mut latest = FxHashMap::<&[String], &[u32]>::default();
    for Row {
        path,
        sites,
        function,
        line,
        ..
    } in rows
    {
        if sites.len() == path.len() {
            continue;
        }
        let (path, caller) = (&path[..], &path[..path.len() - 1]);
        let functions = numbers.entry(path).or_default();
        let next = functions.len() as u32;
        *sites = latest
            .get(caller)
            .map_or(vec![0; caller.len()], |sites| sites.to_vec());
        sites.push(*functions.entry((&*function, *line)).or_insert(next));
        latest.insert(path, sites);
    }
}
