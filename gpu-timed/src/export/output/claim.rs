//! Which file this process writes for each name. The first process to ask for a name keeps it while
//! it lives, and every other writes a side file that has its process id.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};

use super::lock::{self, Attempt, Lock};
use super::name::{self, Name};
use crate::base::state::lock_unless_stuck;
use crate::export::warn;

/// Locks that some other program has on a folder could make every name look taken.
const MOST_TAKEN_NAMES: u32 = 100;

static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

struct Claim {
    name: Name,
    /// The name's own path, or a side file's.
    path: PathBuf,
    lock: Option<Lock>,
    /// A forked child has its parent's claims in memory, and none of them is its own.
    pid: u32,
    is_written: bool,
    /// The side file from before the name was taken back, to remove once the name has been written.
    former: Option<PathBuf>,
}

/// Claims each of `names` that is new, and lets go of all others.
pub(super) fn keep_only(names: &[Name]) {
    let Some(mut claims) = claims() else { return };
    claims.retain(|claim| names.contains(&claim.name));
    for name in names {
        find(&mut claims, name);
    }
}

/// Where to write `name` now, and whether this process has yet to write there.
pub(super) fn destination(name: &Name) -> (PathBuf, bool) {
    let Some(mut claims) = claims() else {
        let side = side_file(&name.path).0;
        warn(&format!("this report is in {}", side.display()));
        return (side, false);
    };
    let claim = find(&mut claims, name);
    if !claim.lock.as_ref().is_some_and(Lock::still_holds) {
        claim.lock = None;
        match lock::try_name(&claim.path) {
            Attempt::Won(lock) => claim.lock = Some(lock),
            Attempt::Taken if claim.path == name.path => *claim = Claim::new(name),
            Attempt::Taken | Attempt::Unknown => {}
        }
    }
    (claim.path.clone(), !claim.is_written)
}

/// Tells the user where the report went, if that is not where they asked.
pub(super) fn written(name: &Name) {
    let Some(mut claims) = claims() else { return };
    let Some(claim) = claims.iter_mut().find(|claim| claim.name == *name) else {
        return;
    };
    let (is_first, former) = (!claim.is_written, claim.former.take());
    claim.is_written = true;
    let path = claim.path.clone();
    drop(claims);

    let (asked, actual) = (name.path.display(), path.display());
    if let Some(former) = &former {
        let _ = fs::remove_file(former);
    }
    if path == name.path || !is_first {
        return;
    }
    if is_kept_apart(name) {
        warn(&format!(
            "each test under nextest is a process of its own, so this report is in {actual}"
        ));
    } else {
        warn(&format!(
            "{asked} was in use by another process, or another copy of gpu-timed in this one, so \
             this report is in {actual}; `gpu-timed merge` joins the JSON files of a job"
        ));
    }
}

/// Moves from each side file to its name, if that has become free.
///
/// This is for a server whose predecessor was still running when it started. A report at exit must
/// not do it: a worker that outlives its parent would replace the parent's report.
pub(crate) fn take_back_names() {
    let mut regained = Vec::new();
    let Some(mut claims) = claims() else { return };
    for claim in claims.iter_mut() {
        if claim.path == claim.name.path || is_kept_apart(&claim.name) {
            continue;
        }
        if let Attempt::Won(lock) = lock::try_name(&claim.name.path) {
            let side = std::mem::replace(&mut claim.path, claim.name.path.clone());
            claim.former = std::mem::take(&mut claim.is_written).then_some(side);
            claim.lock = Some(lock);
            regained.push(claim.path.clone());
        }
    }
    drop(claims);
    for path in regained {
        warn(&format!(
            "the process that had {} has let go of it, and this one's report now replaces it",
            path.display()
        ));
    }
}

/// `None` if the program exits in the middle of a change to them.
fn claims() -> Option<MutexGuard<'static, Vec<Claim>>> {
    let (mut claims, pid) = (lock_unless_stuck(&CLAIMS)?, std::process::id());
    claims.retain(|claim| claim.pid == pid);
    Some(claims)
}

fn find<'a>(claims: &'a mut Vec<Claim>, name: &Name) -> &'a mut Claim {
    let known = claims.iter().position(|claim| claim.name == *name);
    let at = known.unwrap_or_else(|| {
        claims.push(Claim::new(name));
        claims.len() - 1
    });
    &mut claims[at]
}

/// nextest runs one test after another, and each would take itself for a later run.
fn is_kept_apart(name: &Name) -> bool {
    !name.has_pid && std::env::var_os("NEXTEST").is_some_and(|value| value == "1")
}

impl Claim {
    fn new(name: &Name) -> Self {
        #[cfg(unix)]
        let_go_in_children();
        let attempt = match is_kept_apart(name) {
            true => Attempt::Taken,
            false => lock::try_name(&name.path),
        };
        let (path, lock) = match attempt {
            Attempt::Won(lock) => (name.path.clone(), Some(lock)),
            Attempt::Unknown => (name.path.clone(), None),
            Attempt::Taken => side_file(&name.path),
        };
        Self {
            name: name.clone(),
            path,
            lock,
            pid: std::process::id(),
            is_written: false,
            former: None,
        }
    }
}

/// A file beside `path` that is new and nobody else's. The process id alone is not enough: copies
/// of this crate share one, containers have the same ones, and the system uses each again.
fn side_file(path: &Path) -> (PathBuf, Option<Lock>) {
    let (pid, mut number, mut taken) = (std::process::id(), 0, 0);
    loop {
        number += 1;
        let side = match number {
            1 => name::tagged(path, &format!("pid{pid}")),
            _ => name::tagged(path, &format!("pid{pid}-{number}")),
        };
        if side.symlink_metadata().is_ok() {
            continue;
        }
        match lock::try_name(&side) {
            Attempt::Won(lock) => return (side, Some(lock)),
            Attempt::Taken if taken < MOST_TAKEN_NAMES => taken += 1,
            Attempt::Taken | Attempt::Unknown => return (side, None),
        }
    }
}

/// A forked child shares its parent's open files, and would keep the names after the parent's end.
#[cfg(unix)]
fn let_go_in_children() {
    extern "C" fn in_child() {
        if let Some(mut claims) = CLAIMS.try_lock() {
            let locks = claims.iter_mut().filter_map(|claim| claim.lock.as_mut());
            locks.for_each(Lock::close);
        }
    }
    static HOOK: std::sync::Once = std::sync::Once::new();
    // Miri has no `fork`.
    if !cfg!(miri) {
        // SAFETY: the handler does not wait or allocate, and this library is never unloaded.
        HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
}
