//! The thread that rewrites the output files. It exists only once a file has been named and a timed
//! call has been made.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{PUBLISHED, config};
use crate::base::state::State;
use crate::base::thread;
use crate::report::{Note, NoteKind};
use crate::{export, scope};

static INTERVAL: Mutex<Option<Duration>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();
static MAY_RUN: AtomicBool = AtomicBool::new(false);

pub(super) fn set(interval: Option<Duration>) {
    *INTERVAL.lock() = interval;
    CHANGED.notify_all();
    spawn_if_needed();
}

/// Lets the thread run from now on. It would not survive a fork, which may come before the first
/// timed call.
pub(super) fn start() {
    MAY_RUN.store(true, Ordering::SeqCst);
    spawn_if_needed();
}

fn spawn_if_needed() {
    static SPAWN: Once = Once::new();
    if MAY_RUN.load(Ordering::SeqCst) && INTERVAL.lock().is_some() {
        SPAWN.call_once(|| {
            if let Err(error) = thread::spawn(|| scope::muted(run)) {
                export::warn(&format!("the files are written only at exit: {error}"));
            }
        });
    }
}

fn run() {
    let mut failing = Vec::new();
    loop {
        wait();
        let _outputs = PUBLISHED.lock();
        if State::load().has(State::FINAL) {
            return;
        }
        let (mut settings, (_no_reset, registry)) = (config::settings(), super::registry_to_read());
        let mut report = super::look(&registry, &settings);
        if report.rows.is_empty() && !State::load().has(State::TIMING) {
            continue;
        }
        let text = "The run had not ended when this was written.";
        report.notes.push(Note::new(NoteKind::InProgress, text));
        match settings.interval {
            Some(_) => export::output::take_back_names(),
            // A timeline takes long to write.
            None => settings.out.retain(|path| !export::is_trace(path)),
        }
        // A full disk gets one warning, and another only after it has recovered.
        let failed_before = std::mem::take(&mut failing);
        super::save(&registry, &report, &settings.out, |path, error| {
            if !failed_before.iter().any(|failed| failed == path) {
                export::warn(&error.to_string());
            }
            failing.push(path.to_owned());
        });
    }
}

/// Returns when a whole interval has passed with no change to it.
fn wait() {
    let mut interval = INTERVAL.lock();
    loop {
        let current = *interval;
        let is_unchanged = |now: &mut _| *now == current;
        match current {
            None => CHANGED.wait_while(&mut interval, is_unchanged),
            Some(length) => {
                if (CHANGED.wait_while_for(&mut interval, is_unchanged, length)).timed_out() {
                    return;
                }
            }
        }
    }
}
