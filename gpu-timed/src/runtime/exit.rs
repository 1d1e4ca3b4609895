//! The report at exit, or on a signal. It never waits for good, whatever the other threads were doing.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use super::{PUBLISHED, config, read, save};
use crate::base::{process, signals, state, thread};
use crate::registry::{self, Registry, RowId};
use crate::report::{Note, NoteKind};
use crate::{collect, export, scope};

/// How long the device is waited for once a signal has come.
const AFTER_A_SIGNAL: Duration = Duration::from_secs(1);
/// A signal ends the process after this long, even if the report is stuck.
const LAST_RESORT: Duration = Duration::from_secs(15);
/// Time to read the calls in flight, beyond the wait for the device.
const GRACE: Duration = Duration::from_secs(2);
/// A `Source` that has not answered in this time waits for something that the exiting thread holds.
/// Once one has, the others get less.
const SOURCE_PATIENCE: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(20)];
/// Time for another thread to finish writing the files.
const WRITING: Duration = Duration::from_secs(30);

static IS_DONE: AtomicBool = AtomicBool::new(false);
/// How much of the timeout [`read_early`] used.
static WAITED: OnceLock<Duration> = OnceLock::new();

/// Reads the calls in flight before another exit hook can shut their driver down. The report keeps
/// its later turn, so that it has the calls that the program makes in its own hooks.
pub(super) fn read_early() {
    if scope::is_busy() || signals::caught().is_some() {
        return;
    }
    end_open_calls();
    scope::muted(|| {
        if let (Some(settings), Some(registry)) =
            (config::settings_at_exit(), registry::current_for_report())
        {
            let started = Instant::now();
            flush(settings.timeout, &registry);
            WAITED.get_or_init(|| started.elapsed());
        }
    });
}

/// Such as `main`, when it calls `exit`.
fn end_open_calls() {
    if !process::has_lost_its_threads()
        && !state::State::load().has(state::State::FINAL)
        && let Some(end) = scope::take_open_calls()
    {
        let _ = scope::muted(|| thread::run_for(GRACE, end));
    }
}

pub(super) fn on_exit() {
    if signals::caught().is_none() {
        end_open_calls();
        if state::exit() {
            report();
            return signals::die_if_caught();
        }
    }
    // The signal's thread makes the report, and then ends the process.
    while signals::caught().is_some() {
        std::thread::sleep(LAST_RESORT);
    }
}

pub(super) fn on_signal() {
    match state::exit() {
        true => _ = thread::run_for(LAST_RESORT, report),
        // The exit report is under way, and ends the process when it is done.
        false if !IS_DONE.load(SeqCst) => std::thread::sleep(LAST_RESORT),
        false => {}
    }
}

/// Contexts are left as they are: the process is about to give them up anyway.
fn report() {
    // Then `exit` was called by a signal handler, and this thread may hold any lock.
    let was_interrupted = scope::is_busy();
    scope::muted(|| {
        let (Some(settings), Some(registry)) =
            (config::settings_at_exit(), registry::current_for_report())
        else {
            return export::warn(
                "there is no report, because the program exited in the middle of a change to it",
            );
        };
        let mut timeout =
            (settings.timeout).saturating_sub(WAITED.get().copied().unwrap_or_default());
        let (is_alone, mut patience) = (process::has_lost_its_threads(), WRITING);
        if was_interrupted || is_alone || signals::caught().is_some() {
            (timeout, patience) = (timeout.min(AFTER_A_SIGNAL), GRACE);
        }
        // A driver call can wait for a dead thread for good.
        let unfinished = if is_alone {
            Vec::new()
        } else {
            flush(timeout, &registry)
        };
        let published = PUBLISHED.try_lock_for(patience);
        let published = published.as_ref().and_then(|last| last.as_ref());
        let timeout = signals::caught().map_or(settings.timeout, |_| timeout.min(AFTER_A_SIGNAL));
        let settings = config::Settings {
            timeout,
            ..settings
        };
        let (mut report, progress) = read(&registry, &settings, &unfinished);
        report.ended = Some(true);
        report.notes.extend(signals::caught().map(|signal| {
            let text = format!(
                "The run was ended by {signal}. The calls that were open then are pending."
            );
            Note::new(NoteKind::Killed, text)
        }));
        // With no row, a note may still say why there is none.
        let explains = |note: &Note| note.is(NoteKind::Filter) || note.is(NoteKind::Capture);
        if !report.rows.is_empty() || report.notes.iter().any(explains) && published.is_none() {
            // Also with nothing new, so that the files say that the run has ended.
            save(&registry, &report, &settings.out, |_, error| {
                export::warn(&error.to_string())
            });
            if !settings.quiet && published != Some(&progress) {
                export::print_table(&report);
            }
        }
        export::output::claim_names(&[], None);
    });
    IS_DONE.store(true, SeqCst);
}

/// Reads the calls in flight on a thread of its own. The exiting thread's thread-locals are gone,
/// a driver's among them, and a thread that is stuck in a lock or a driver can be left behind.
fn flush(timeout: Duration, registry: &Arc<Registry>) -> Vec<Option<RowId>> {
    if collect::is_surely_empty() {
        return Vec::new();
    }
    let started = Instant::now();
    let spawn = || {
        let (registry, timeout) = (registry.clone(), timeout.saturating_sub(started.elapsed()));
        let (sender, receiver) = mpsc::channel();
        let read = move || {
            sender.send(scope::muted(|| {
                let unfinished = collect::flush(timeout, &registry);
                collect::launches::flush_unfinished();
                unfinished
            }))
        };
        thread::spawn(read).ok().map(|_| receiver)
    };
    let (mut reader, [mut patience, less]) = (spawn(), SOURCE_PATIENCE);
    let mut limit = timeout.saturating_add(GRACE);
    while started.elapsed() < limit {
        if signals::caught().is_some() {
            limit = limit.min(started.elapsed() + AFTER_A_SIGNAL + less * 5);
        }
        match reader.as_ref().map(|reader| reader.recv_timeout(less)) {
            None => return Vec::new(),
            Some(Ok(unfinished)) => return unfinished,
            Some(Err(mpsc::RecvTimeoutError::Disconnected)) => break,
            Some(Err(_)) if collect::give_up_on_stuck_sources(patience) => {
                (reader, patience) = (spawn(), less)
            }
            Some(Err(_)) => {}
        }
    }
    vec![None]
}
