//! The names of the output formats.

/// A form in which [`Report::write`](super::Report::write) can write a report.
///
/// ```
/// use gpu_timed::report::Format;
///
/// let mut metrics = Vec::new();
/// gpu_timed::snapshot().write(Format::Prometheus, &mut metrics)?;
/// assert!(metrics.starts_with(b"# HELP gpu_timed_"));
/// # Ok::<(), gpu_timed::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// The table, without colour.
    Text,
    /// The report file, which [`Report::read`](super::Report::read) reads.
    Json,
    /// A line for each row, in nanoseconds.
    Csv,
    /// The table, for a pull request.
    Markdown,
    /// Prometheus's text format.
    Prometheus,
    /// One self-contained page. Needs the `html` feature.
    Html,
}
