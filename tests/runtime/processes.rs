//! Forks, signal handlers and the ends of threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gpu_timed::{Config, scope};

use crate::common::*;
use crate::program::{run, succeed};

/// Runs `child` in a fork, which then exits as a program does, and waits for it.
fn fork(child: impl FnOnce()) {
    // SAFETY: the child uses only glibc's allocator, which is safe after a fork, and gpu-timed.
    unsafe {
        let (pid, mut status) = (libc::fork(), 0);
        if pid == 0 {
            child();
            libc::exit(0);
        }
        assert_eq!((libc::waitpid(pid, &raw mut status, 0), status), (pid, 0));
    }
}

fn serve() {
    (0..10).for_each(|_| drop(scope!("serve")));
}

#[test]
fn a_fork_before_the_first_timed_call_changes_nothing() {
    let ended = succeed(&[], || {
        Config::new()
            .out("daemon.json")
            .interval(Duration::from_millis(5))
            .apply();
        gpu_timed::reset();
        assert!(gpu_timed::snapshot().rows.is_empty());
        fork(|| {
            serve();
            // The interval runs in the child too.
            while !std::path::Path::new("daemon.json").exists() {
                std::thread::sleep(Duration::from_millis(5));
            }
        });
    });
    assert_eq!(row(&ended.report("daemon.json"), "serve").timed, 10);
    assert_eq!((ended.tables(), ended.warnings()), (1, vec![]));
}

#[test]
fn a_child_that_must_stay_silent_says_so_once_and_only_if_it_makes_timed_calls() {
    let ended = succeed(&[("GPU_TIMED_OUT", "a.json")], || {
        drop(scope!("start"));
        fork(|| ());
        fork(serve);
    });
    assert_eq!(paths(&ended.report("a.json")), ["start"]);
    assert!(
        matches!(ended.warnings()[..], [only] if only.contains("forked")),
        "{}",
        ended.stderr
    );
}

/// The signal often finds the thread holding the locks of its log and of a row.
#[test]
fn exit_in_a_signal_handler_ends_the_process_with_a_report() {
    extern "C" fn exit(_: i32) {
        // SAFETY: the thread that is interrupted is in no allocator.
        unsafe { libc::exit(7) }
    }
    for _ in 0..4 {
        let ended = run(&[("GPU_TIMED_OUT", "a.json")], || {
            static IS_WARM: AtomicBool = AtomicBool::new(false);
            let busy = std::thread::spawn(|| {
                for count in 0.. {
                    drop(scope!("busy"));
                    IS_WARM.store(count > 1000, Ordering::Relaxed);
                }
            });
            while !IS_WARM.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(1));
            }
            // SAFETY: the handler takes a signal's number, and the thread never ends.
            unsafe {
                libc::signal(libc::SIGUSR1, exit as *const () as usize);
                libc::pthread_kill(
                    std::os::unix::thread::JoinHandleExt::as_pthread_t(&busy),
                    libc::SIGUSR1,
                );
            }
            busy.join().unwrap();
        });
        assert_eq!(ended.code, Some(7), "{}", ended.stderr);
        assert!(row(&ended.report("a.json"), "busy").calls > 1000);
    }
}

#[test]
fn threads_whose_first_call_is_in_a_keys_destructor_leave_nothing_behind() {
    unsafe extern "C" fn destructor(_: *mut libc::c_void) {
        drop(scope!("late"));
    }
    succeed(
        &[("GPU_TIMED_QUIET", "1"), ("MALLOC_ARENA_MAX", "1")],
        || {
            let mut key = 0;
            // SAFETY: the pointer is valid for the call.
            unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) };
            let heap_after = |threads| {
                // SAFETY: the key exists, and the destructor does not use the value.
                let thread =
                    move || unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
                (0..threads)
                    .for_each(|_| assert_eq!(std::thread::spawn(thread).join().unwrap(), 0));
                gpu_timed::snapshot();
                // SAFETY: it takes no arguments.
                unsafe { libc::mallinfo2() }.uordblks
            };
            let (before, after) = (heap_after(100), heap_after(1000));
            assert!(after < before + 100_000, "{before} bytes, then {after}");
            assert_eq!(row(&gpu_timed::report(), "late").timed, 1100);
        },
    );
}
