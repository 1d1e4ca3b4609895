//! The settings, and when results are read, shown and forgotten.

mod calls;
pub(crate) mod config;
mod exit;
mod interval;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::UNIX_EPOCH;

use crate::base::Error;
use crate::base::process::Unforkable;
use crate::base::state::{self, State};
use crate::registry::{self, Circumstances, Registry, RowId};
use crate::report::{Reason, Report};
use crate::{backend, collect, export, scope};
pub use calls::enter;
#[cfg(feature = "tracing")]
pub(crate) use calls::enter_span;
pub(crate) use calls::{enter_named, ranges_wanted, record};
use config::{Mode, Settings};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

/// What the last report had, and the right to write the outputs.
static PUBLISHED: Mutex<Option<Progress>> = Mutex::new(None);

/// Shared by the reports that are being made, and taken alone by a reset.
static READING: RwLock<()> = RwLock::new(());

/// The resets, the calls and kernels, and the pending calls so far. Each new result changes one of them.
#[derive(PartialEq)]
struct Progress(u32, u64, u64);

/// Waits for the calls in flight, writes the output files and prints the table to standard error.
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
    undisturbed(|| {
        let settings = started();
        let flushed = registry::current();
        let mut unfinished = collect::flush(settings.timeout, &flushed);
        if !State::load().has(State::EXITING) {
            collect::release();
        }
        let mut published = PUBLISHED.lock();
        let (_no_reset, registry) = registry_to_read();
        if registry.tree.resets != flushed.tree.resets {
            unfinished.clear();
        }
        let (report, progress) = read(&registry, &settings, &unfinished);
        if settings.mode == Mode::On || !report.rows.is_empty() {
            // The files first, since standard error may be a pipe that is full.
            save(&registry, &report, &settings.out, |_, error| {
                export::warn(&error.to_string())
            });
            if !settings.quiet {
                export::print_table(&report);
            }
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
        undisturbed(|| {
            collect::flush(started().timeout, &registry::current());
            // The interval thread may be reading a stream, and so keeping its context.
            let _not_reading = PUBLISHED.lock();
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
    undisturbed(|| {
        let (settings, (_no_reset, registry)) = (started(), registry_to_read());
        look(&registry, &settings)
    })
}

/// Forgets every call begun so far, finished or not, with its row and label. Call it after warm-up.
///
/// ```
/// drop(gpu_timed::scope!("warm-up"));
/// gpu_timed::reset();
/// assert!(gpu_timed::snapshot().rows.is_empty());
/// ```
pub fn reset() {
    if !State::load().has(State::FINAL) {
        undisturbed(|| {
            let _no_report = READING.write();
            registry::reset();
            scope::forget_ended_threads();
            state::touch();
        });
    }
}

/// The current registry, which no reset empties while the guard lives.
fn registry_to_read() -> (RwLockReadGuard<'static, ()>, Arc<Registry>) {
    let reading = READING.read();
    (reading, registry::current())
}

/// Runs `work` where neither a timed call nor a forked child can meet a lock that it holds.
fn undisturbed<R>(work: impl FnOnce() -> R) -> R {
    scope::muted(|| {
        let _no_fork = Unforkable::new();
        work()
    })
}

/// The settings, which are read at the first use of anything that depends on them.
fn started() -> Settings {
    if State::load().has(State::UNSTARTED) {
        config::publish();
    }
    config::settings()
}

fn look(registry: &Registry, settings: &Settings) -> Report {
    if !State::load().has(State::EXITING) {
        collect::poll(registry);
        collect::release_unused();
    }
    read(registry, settings, &[]).0
}

fn read(
    registry: &Registry,
    settings: &Settings,
    unfinished: &[Option<RowId>],
) -> (Report, Progress) {
    let keeps = |function: &str| settings.filter.keeps(function);
    let mut report = registry.report(&Circumstances {
        timeout: settings.timeout,
        has_budget: settings.budget.is_some(),
        filter: (!settings.filter.is_empty()).then_some(&keeps),
        unfinished,
    });
    if settings.kernels {
        report.notes.extend(backend::kernels::notes(&report));
    }
    report
        .notes
        .extend(collect::launches::note(registry.tree.resets));
    (report.rank, report.ended) = (settings.rank, Some(false));
    let program = std::env::current_exe().unwrap_or_default();
    report.program = program
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into();
    report.host = crate::base::process::host();
    report.pid = std::process::id();
    report.instance = instance();
    report.unix_ms = (UNIX_EPOCH.elapsed()).map_or(0, |time| time.as_millis() as u64);
    let calls = report
        .rows
        .iter()
        .map(|row| {
            row.calls + row.recursive_calls + row.kernels.iter().map(|it| it.calls).sum::<u64>()
        })
        .sum();
    let pending = report
        .rows
        .iter()
        .filter_map(|row| row.untimed.get(&Reason::Pending))
        .sum();
    (report, Progress(registry.tree.resets, calls, pending))
}

/// Has 52 bits, which every reader of JSON keeps exactly.
fn instance() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id()) >> 12 | 1
}

fn save(
    registry: &Registry,
    report: &Report,
    paths: &[PathBuf],
    mut failed: impl FnMut(&Path, Error),
) {
    let wants_timeline = paths.iter().any(|path| export::is_trace(path));
    let timeline = wants_timeline
        .then(|| registry.make_timeline())
        .flatten()
        .unwrap_or_default();
    for path in paths {
        if let Err(error) = export::save(path, report, &timeline) {
            failed(path, error);
        }
    }
}
