//! What replacing a file keeps, and what it cleans up.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::time::{Duration, SystemTime};

use crate::program::{Folder, NO_WARNING, Program, eventually, warned};

const OUT: &str = "GPU_TIMED_OUT=run.json";

#[test]
#[ignore = "needs root"]
fn the_group_and_mode_are_kept_and_the_owner_where_allowed() {
    let folder = Folder::new();
    let file = folder.path("run.json");
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o777)).unwrap();
    for (steps, calls, owner) in [("calls=1", 1, 1234), ("user=4321 calls=2", 2, 65_534)] {
        fs::write(&file, "old").unwrap();
        chown(&file, Some(1234), Some(4321)).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        assert_eq!(folder.run(OUT, steps), NO_WARNING);
        let new = fs::metadata(&file).unwrap();
        assert_eq!(
            (new.uid(), new.gid(), new.mode() & 0o7777),
            (owner, 4321, 0o640)
        );
        assert_eq!(folder.calls("run.json"), Some(calls));
    }
}

#[test]
fn links_are_followed_to_a_target_that_is_not_there_yet() {
    let folder = Folder::new();
    fs::create_dir(folder.path("links")).unwrap();
    symlink("links/next.json", folder.path("run.json")).unwrap();
    symlink("../store/real.json", folder.path("links/next.json")).unwrap();
    assert_eq!(folder.run(OUT, "calls=1"), NO_WARNING);
    assert_eq!(folder.calls("store/real.json"), Some(1));
    assert!(folder.path("run.json").is_symlink() && folder.path("links/next.json").is_symlink());
}

#[test]
fn a_loop_of_links_is_named() {
    let folder = Folder::new();
    symlink("run.json", folder.path("run.json")).unwrap();
    warned(&folder.run(OUT, "calls=1"), &["run.json", "loop"]);
}

#[test]
fn a_limit_on_file_size_costs_the_new_report_and_not_the_exit_status() {
    let folder = Folder::new();
    folder.run(OUT, "calls=1");
    warned(
        &folder.run(OUT, "size-limit=100 calls=2"),
        &["run.json", "ulimit -f"],
    );
    assert_eq!(folder.names(), ["run.json"]);
    assert_eq!(folder.calls("run.json"), Some(1));

    // The table and the warning go to a file too, which has no room for either.
    let loud = "GPU_TIMED_QUIET=0 GPU_TIMED_OUT=run.json";
    folder.run(loud, "log=log.txt size-limit=10 calls=3");
    assert_eq!(folder.run(OUT, "size-limit=1000000 calls=4"), NO_WARNING);
    assert_eq!(folder.calls("run.json"), Some(4));
}

fn drafts(folder: &Folder) -> Vec<String> {
    let mut names = folder.names();
    names.retain(|name| name.ends_with(".tmp"));
    names
}

/// Stops a server at a moment when it has written part of a file.
fn stop_while_writing(folder: &Folder, server: &Program) {
    let signal = |signal| {
        // SAFETY: the process is this test's own child, and has not been waited for.
        unsafe { libc::kill(server.pid() as i32, signal) };
    };
    let has_begun = || {
        let has_bytes = |name: &String| folder.path(name).metadata().is_ok_and(|it| it.len() > 0);
        drafts(folder).iter().any(has_bytes)
    };
    eventually(|| {
        if !has_begun() {
            return false;
        }
        signal(libc::SIGSTOP);
        // SAFETY: as above, and no status is asked for.
        unsafe { libc::waitpid(server.pid() as i32, std::ptr::null_mut(), libc::WUNTRACED) };
        has_begun() || {
            signal(libc::SIGCONT);
            false
        }
    });
}

#[test]
fn the_draft_of_a_killed_job_is_removed_and_that_of_a_live_one_is_not() {
    let folder = Folder::new();
    let server = folder.start("GPU_TIMED_OUT={pid}.json", "rows=1000 interval");
    stop_while_writing(&folder, &server);
    folder.run(OUT, "calls=1");
    assert_eq!(drafts(&folder).len(), 1);
    drop(server);
    folder.run(OUT, "calls=1");
    assert_eq!(drafts(&folder).len(), 0);
}

#[test]
fn a_draft_from_another_host_is_removed_only_once_it_is_old() {
    let folder = Folder::new();
    for (name, hours) in [
        (".gpu-timed-new.tmp", 0),
        (".gpu-timed-old.tmp", 2),
        ("mine.tmp", 2),
    ] {
        fs::write(folder.path(name), "{").unwrap();
        let then = SystemTime::now() - Duration::from_secs(3600 * hours);
        File::open(folder.path(name))
            .unwrap()
            .set_modified(then)
            .unwrap();
    }
    folder.run(OUT, "calls=1");
    assert_eq!(drafts(&folder), [".gpu-timed-new.tmp", "mine.tmp"]);
}
