//! When results are read, shown and forgotten.

pub(crate) mod config;
mod interval;
mod process;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::UNIX_EPOCH;

use crate::registry::{self, Circumstances, RowId};
use crate::report::timeline::Timeline;
use crate::report::{Note, NoteKind};
use crate::scope::muted;
use crate::state::{self, State, lock};
use crate::{Error, Report, collect, export};
use config::{Mode, Settings};
pub(crate) use interval::set_interval;
pub(crate) use process::{install_hooks, report_before_driver_exits};

/// What the last report had, and the right to write the outputs.
static PUBLISHED: Mutex<Option<Progress>> = Mutex::new(None);

/// The resets, the calls and the pending calls so far. Each new result changes one of them.
#[derive(PartialEq)]
struct Progress(u32, u64, u64);

/// Waits for the calls in flight, prints the table to standard error and writes the output files.
///
/// The wait ends at the timeout; calls that are unfinished then count as `pending`. Totals run on
/// afterwards, and the report at exit appears only if something was recorded since.
///
/// ```
/// drop(gpu_timed::scope!("step"));
/// let report = gpu_timed::report();
/// assert_eq!(report.rows[0].path, ["step"]);
/// ```
pub fn report() -> Report {
    if state::is_forked() {
        return Report::default();
    }
    muted(|| {
        let settings = started();
        let unfinished = collect::flush(settings.timeout);
        if !State::load().has(State::EXITING) {
            collect::release();
        }
        let mut published = lock(&PUBLISHED);
        let (report, progress) = read(&settings, &unfinished);
        if settings.mode == Mode::On || !report.rows.is_empty() {
            publish(&report, &settings);
        }
        *published = Some(progress);
        report
    })
}

/// Waits for the calls in flight, up to the timeout, and lets go of the contexts that then have none.
///
/// ```
/// # use std::time::Duration;
/// let stream = gpu_timed::mock::Clock::new().stream(0);
/// {
///     let _call = gpu_timed::scope!("step", stream = stream);
///     stream.launch(Duration::from_millis(2));
/// }
/// assert_eq!(gpu_timed::snapshot().rows[0].timed, 0);
/// gpu_timed::flush();
/// assert_eq!(gpu_timed::snapshot().rows[0].timed, 1);
/// ```
pub fn flush() {
    if !State::load().has(State::FINAL) {
        muted(|| {
            collect::flush(started().timeout);
            // The interval thread may be reading a stream, and so keeping its context.
            let _not_reading = lock(&PUBLISHED);
            collect::release();
        });
    }
}

/// The results so far, without waiting or printing. Calls in flight count as `pending`.
///
/// ```
/// let _open = gpu_timed::scope!("step");
/// let row = &gpu_timed::snapshot().rows[0];
/// assert_eq!((row.calls, row.timed), (1, 0));
/// ```
pub fn snapshot() -> Report {
    if state::is_forked() {
        return Report::default();
    }
    muted(|| look(&started()))
}

/// Forgets every call begun so far, finished or not. Call it after warm-up.
///
/// ```
/// drop(gpu_timed::scope!("warm-up"));
/// gpu_timed::reset();
/// assert!(gpu_timed::snapshot().rows.is_empty());
/// ```
pub fn reset() {
    if !State::load().has(State::FINAL) {
        muted(|| {
            install_hooks();
            registry::lock().reset();
            state::touch();
            collect::clear_timeline();
        });
    }
}

/// Reads the settings, on the first use of anything that depends on them.
#[cold]
pub(crate) fn start() {
    install_hooks();
    config::publish();
}

fn started() -> Settings {
    if State::load().has(State::UNSTARTED) {
        start();
    }
    config::settings()
}

fn look(settings: &Settings) -> Report {
    if !State::load().has(State::EXITING) {
        collect::poll();
        collect::release_unused();
    }
    read(settings, &[]).0
}

fn read(settings: &Settings, unfinished: &[Option<RowId>]) -> (Report, Progress) {
    let slices_dropped = collect::slices_dropped();
    let mut registry = registry::lock();
    let mut report = registry.report(&Circumstances {
        settings,
        unfinished,
        slices_dropped,
    });
    let epoch = registry.epoch();
    drop(registry);

    let program = std::env::current_exe().unwrap_or_default();
    report.program = program
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into();
    // Miri's `uname` leaves part of its answer unset.
    if !cfg!(miri) {
        report.host = gethostname::gethostname().to_string_lossy().into();
    }
    report.pid = std::process::id();
    report.instance = instance();
    report.resets = epoch;
    report.unix_ms = (UNIX_EPOCH.elapsed()).map_or(0, |time| time.as_millis() as u64);
    let calls = report
        .rows
        .iter()
        .map(|row| row.calls + row.recursive_calls)
        .sum();
    let pending = report
        .rows
        .iter()
        .filter_map(|row| row.untimed.get(&crate::report::Reason::Pending))
        .sum();
    (report, Progress(epoch, calls, pending))
}

/// Has 52 bits, which every reader of JSON keeps exactly.
fn instance() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id()) >> 12 | 1
}

fn publish(report: &Report, settings: &Settings) {
    if !settings.quiet {
        export::print_table(report);
    }
    save(report, settings, |_, error| {
        export::warn(&error.to_string())
    });
}

fn save(report: &Report, settings: &Settings, mut failed: impl FnMut(&Path, Error)) {
    let wants_timeline = settings.out.iter().any(|path| export::is_trace(path));
    let timeline = if wants_timeline {
        collect::timeline()
    } else {
        Timeline::default()
    };
    for path in &settings.out {
        if let Err(error) = export::save(path, report, &timeline) {
            failed(path, error);
        }
    }
}

/// Contexts are left as they are: the process is about to give them up anyway.
fn report_at_exit(may_call_drivers: bool) {
    let settings = config::settings();
    let unfinished = if may_call_drivers {
        collect::flush(settings.timeout)
    } else {
        Vec::new()
    };
    let published = lock(&PUBLISHED);
    let (report, progress) = read(&settings, &unfinished);
    // With no row, a note may still say why there is none.
    let explains = |note: &Note| note.is(NoteKind::Filter) || note.is(NoteKind::Capture);
    let is_explained = report.notes.iter().any(explains) && published.is_none();
    if (!report.rows.is_empty() || is_explained) && *published != Some(progress) {
        publish(&report, &settings);
    }
}
