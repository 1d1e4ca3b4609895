//! Which file this process writes for each name.
//!
//! A process that finds nobody else using a name writes that file. Every other writes a *side file*,
//! which has its process id. The file is replaced only if it is newer than all its side files.
//! Otherwise it is one of several reports of a job that may still be going on, and is moved aside.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard};

use super::lock::Presence;
use super::name::{self, Name};
use crate::base::state::lock_unless_stuck;
use crate::export::warn;

/// How the tags of side files begin.
const OWN: &str = "pid";
const PREDECESSORS: &str = "before-pid";

static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

struct Claim {
    name: Name,
    presence: Option<Presence>,
    role: Role,
    /// A forked child has its parent's claims in memory, and none of them is its own.
    pid: u32,
    is_written: bool,
}

enum Role {
    Owner {
        /// The file that is there now must not be replaced.
        keeps_old: bool,
        /// The time of the newest side file that was there before.
        earlier_sides: Option<SystemTime>,
        /// Its own side file from before it took the name, to remove once the name is written.
        former: Option<PathBuf>,
    },
    Guest {
        side: PathBuf,
        /// Keeps the side file's name from others.
        _presence: Option<Presence>,
    },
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
        let side = own_side_file(&name.path).0;
        warn(&format!("this report is in {}", side.display()));
        return (side, false);
    };
    let claim = find(&mut claims, name);
    if claim.presence.as_ref().is_some_and(|it| !it.still_holds()) {
        let (presence, is_alone) = Presence::new(&name.path).ok().unzip();
        claim.presence = presence;
        if is_alone == Some(false) && matches!(claim.role, Role::Owner { .. }) {
            (claim.role, claim.is_written) = (Role::guest(name), false);
        }
    }
    let path = match &mut claim.role {
        Role::Guest { side, .. } => side.clone(),
        Role::Owner { keeps_old, .. } => {
            if std::mem::take(keeps_old)
                && let Some(old) = name::target(&name.path).ok().filter(|it| it.is_file())
            {
                // A link, so that the name is never missing.
                let side = free_names(&name.path, PREDECESSORS).next();
                let _ = link_or_copy(&old, &side.unwrap_or_default());
            }
            name.path.clone()
        }
    };
    (path, !claim.is_written)
}

/// Follows a write, and tells the user where the report went if that is not where they asked.
pub(super) fn written(name: &Name) {
    let Some(mut claims) = claims() else { return };
    let claim = find(&mut claims, name);
    let is_first = !std::mem::replace(&mut claim.is_written, true);
    let side = match &mut claim.role {
        Role::Guest { side, .. } => is_first.then(|| side.clone()),
        Role::Owner {
            earlier_sides,
            former,
            ..
        } => {
            former.take().map(fs::remove_file);
            // Others have written during this run, so its file must not look newer than theirs.
            let newest = newest_side_file(&name.path).filter(|it| Some(it.0) > *earlier_sides);
            if let Some(((_, side), now)) = newest.zip(modified(&name.path)) {
                let _ = File::options()
                    .write(true)
                    .open(side)
                    .and_then(|it| it.set_modified(now));
            }
            None
        }
    };
    drop(claims);
    let Some(side) = side else { return };
    let (asked, side) = (name.path.display(), side.display());
    warn(&match is_kept_apart(name) {
        true => {
            format!("each test under nextest is a process of its own, so this report is in {side}")
        }
        false => format!(
            "{asked} was in use by another process, or another copy of gpu-timed in this one, so \
             this report is in {side}; `gpu-timed merge` joins the JSON files of a job"
        ),
    });
}

/// Moves from each side file to its name, if all the others have left. This is for a server whose
/// predecessor was still running when it started, so that whoever watches the name goes on seeing news.
pub(crate) fn take_back_names() {
    for claim in claims().iter_mut().flat_map(|it| it.iter_mut()) {
        if let (Role::Guest { side, .. }, Some(presence)) = (&mut claim.role, &claim.presence)
            && presence.if_alone(|| ()).is_some()
        {
            claim.is_written = false;
            claim.role = Role::Owner {
                keeps_old: true,
                earlier_sides: None,
                former: Some(side.clone()),
            };
        }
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

impl Role {
    fn guest(name: &Name) -> Self {
        let (side, _presence) = own_side_file(&name.path);
        Self::Guest { side, _presence }
    }
}

impl Claim {
    fn new(name: &Name) -> Self {
        #[cfg(all(unix, not(miri)))]
        let_go_in_children();
        let joined = (!is_kept_apart(name)).then(|| Presence::new(&name.path).ok());
        let (presence, is_alone) = joined.flatten().unzip();
        let role = match is_alone.unwrap_or(!is_kept_apart(name)) {
            false => Role::guest(name),
            true => {
                let earlier_sides = newest_side_file(&name.path).map(|it| it.0);
                Role::Owner {
                    keeps_old: earlier_sides >= modified(&name.path) && earlier_sides.is_some(),
                    earlier_sides,
                    former: None,
                }
            }
        };
        Self {
            name: name.clone(),
            presence,
            role,
            pid: std::process::id(),
            is_written: false,
        }
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|it| it.modified()).ok()
}

fn newest_side_file(path: &Path) -> Option<(SystemTime, PathBuf)> {
    let pattern = name::tagged(path, "\0");
    let (start, end) = pattern.file_name()?.to_str()?.split_once('\0')?;
    let is_side = |name: &str| {
        let tag = name.strip_prefix(start).and_then(|it| it.strip_suffix(end));
        let number = tag.and_then(|it| it.strip_prefix(OWN).or(it.strip_prefix(PREDECESSORS)));
        number.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
    };
    let entries = fs::read_dir(name::folder(path)).ok()?.flatten();
    let sides = entries.filter(|it| it.file_name().to_str().is_some_and(is_side));
    sides
        .filter_map(|it| Some((modified(&it.path())?, it.path())))
        .max()
}

/// The names beside `path` with `tag` that no file has. The process id alone would not be enough:
/// copies of this crate share one, containers have the same ones, and the system uses each again.
fn free_names<'a>(path: &'a Path, tag: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
    let pid = std::process::id();
    let names = (1u32..).map(move |number| match number {
        1 => name::tagged(path, &format!("{tag}{pid}")),
        _ => name::tagged(path, &format!("{tag}{pid}-{number}")),
    });
    names.filter(|side| side.symlink_metadata().is_err())
}

fn own_side_file(path: &Path) -> (PathBuf, Option<Presence>) {
    let found = free_names(path, OWN).find_map(|side| match Presence::new(&side) {
        Ok((_, false)) => None,
        joined => Some((side, joined.ok().map(|it| it.0))),
    });
    found.unwrap_or_default()
}

/// Not every file system has links.
fn link_or_copy(old: &Path, new: &Path) -> io::Result<()> {
    let copy = |_| io::copy(&mut File::open(old)?, &mut File::create_new(new)?).map(drop);
    fs::hard_link(old, new).or_else(copy)
}

/// A forked child shares its parent's open files, and would keep the names after the parent's end.
#[cfg(all(unix, not(miri)))]
fn let_go_in_children() {
    extern "C" fn in_child() {
        if let Some(mut claims) = CLAIMS.try_lock() {
            for claim in claims.iter_mut() {
                claim.presence.iter_mut().for_each(Presence::close);
                if let Role::Guest {
                    _presence: Some(presence),
                    ..
                } = &mut claim.role
                {
                    presence.close();
                }
            }
        }
    }
    static HOOK: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler does not wait or allocate, and this library is never unloaded.
    HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}
