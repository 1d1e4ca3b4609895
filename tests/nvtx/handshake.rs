//! How a tool is found, and tools that are missing, broken or partial.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;
use std::thread;

use gpu_timed::nvtx::{self, Range};

use crate::child;
use crate::fake_tool::{LIBRARY, Log, log_of, watch, watch_with};

const EVENTS: [&str; 5] = ["push a", "start a", "mark b", "end a", "pop a"];

fn one_of_each() {
    let mut range = Range::new("a");
    let _pushed = range.push();
    range.start();
    nvtx::mark("b");
    range.end();
}

fn run(variables: &[(&str, &OsStr)]) -> Log {
    log_of(child::command(&[]).envs(variables.iter().copied()))
}

#[test]
fn threads_that_start_together_attach_once() {
    let log = watch(|| {
        let barrier = Barrier::new(8);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    barrier.wait();
                    one_of_each();
                });
            }
        });
    });
    for once in ["initialize", "domain", "register"] {
        assert_eq!(log.of(once).len(), 1, "{once}");
    }
    assert_eq!(log.of("domain")[0].text, "gpu-timed");
    assert_eq!(log.events().len(), 8 * EVENTS.len());
}

#[test]
fn a_tool_inside_the_program_is_found() {
    child::play(one_of_each);
    assert_eq!(run(&[("LD_PRELOAD", LIBRARY.as_ref())]).events(), EVENTS);
}

#[test]
fn a_path_that_gives_no_tool_ends_the_search() {
    child::play(one_of_each);
    for path in ["./.", "/no/such/tool.so", "libc.so.6"] {
        let log = run(&[
            ("NVTX_INJECTION64_PATH", path.as_ref()),
            ("LD_PRELOAD", LIBRARY.as_ref()),
        ]);
        assert!(log.0.is_empty(), "{path}: {log:?}");
    }
}

#[test]
fn a_tool_that_declines_is_never_called() {
    let log = watch_with(&[("FAKE_TOOL_QUIRK", "declines")], one_of_each);
    assert_eq!((log.of("initialize").len(), log.0.len()), (1, 1));
}

#[test]
fn a_tool_may_install_no_function() {
    let log = watch_with(&[("FAKE_TOOL_QUIRK", "installs nothing")], one_of_each);
    assert_eq!((log.of("initialize").len(), log.0.len()), (1, 1));
}

#[test]
fn a_tool_that_registers_no_strings_gets_the_text() {
    let log = watch_with(&[("FAKE_TOOL_QUIRK", "registers nothing")], one_of_each);
    assert_eq!(log.events(), EVENTS);
}

#[test]
fn the_driver_is_asked_only_when_a_tool_has_left_its_file() {
    child::play(|| {
        // Root's file has a fixed place under /run, where a test must not write.
        // SAFETY: neither call has preconditions.
        assert!(unsafe { libc::geteuid() != 0 || libc::seteuid(65534) == 0 });
        one_of_each();
    });
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(&*LIBRARY, folder.join("libcuda.so.1")).unwrap();
    let variables = ["LD_LIBRARY_PATH", "XDG_RUNTIME_DIR"].map(|name| (name, folder.as_os_str()));
    assert!(run(&variables).0.is_empty());

    fs::create_dir_all(folder.join("nvidia/nvtx")).unwrap();
    fs::write(folder.join("nvidia/nvtx/nvtx-cuda.yaml"), "").unwrap();
    assert_eq!(run(&variables).events(), EVENTS);
}
