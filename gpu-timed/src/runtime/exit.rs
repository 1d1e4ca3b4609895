//! The report at exit. It never waits for good, whatever the other threads were doing.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use super::{PUBLISHED, config, publish, read};
use crate::base::thread;
use crate::registry::{self, Registry, RowId};
use crate::report::{Note, NoteKind};
use crate::{collect, export, scope};

/// Time to read the calls in flight, beyond the wait for the device.
const GRACE: Duration = Duration::from_secs(2);
/// A `Source` that has not answered in this time waits for something that the exiting thread holds.
/// Once one has, the others get less.
const SOURCE_PATIENCE: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(20)];
/// Time for another thread to finish writing the files.
const WRITING: Duration = Duration::from_secs(30);

/// How much of the timeout [`read_early`] used.
static WAITED: OnceLock<Duration> = OnceLock::new();

/// Reads the calls in flight before another exit hook can shut their driver down. The report keeps
/// its later turn, so that it has the calls that the program makes in its own hooks.
pub(super) fn read_early() {
    if scope::is_busy() {
        return;
    }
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

/// Contexts are left as they are: the process is about to give them up anyway.
pub(super) fn report() {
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
        let timeout = settings
            .timeout
            .saturating_sub(WAITED.get().copied().unwrap_or_default());
        // On Windows other threads are dead by now, and a driver call can wait for one of them for good.
        let unfinished = match cfg!(windows) {
            true => Vec::new(),
            false if was_interrupted => flush(timeout.min(GRACE), &registry),
            false => flush(timeout, &registry),
        };
        let patience = if was_interrupted || cfg!(windows) {
            GRACE
        } else {
            WRITING
        };
        let published = PUBLISHED.try_lock_for(patience);
        let published = published.as_ref().and_then(|last| last.as_ref());
        let (report, progress) = read(&registry, &settings, &unfinished);
        // With no row, a note may still say why there is none.
        let explains = |note: &Note| note.is(NoteKind::Filter) || note.is(NoteKind::Capture);
        let is_explained = report.notes.iter().any(explains) && published.is_none();
        if (!report.rows.is_empty() || is_explained) && published != Some(&progress) {
            publish(&registry, &report, &settings);
        }
    });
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
    while started.elapsed() < timeout.saturating_add(GRACE) {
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
