//! When the report appears.

use gpu_timed::{report, scope};

use crate::common::*;
use crate::program::{run, succeed};
use crate::{stream, work};

#[test]
fn the_exit_report_appears_only_if_there_is_something_new() {
    let cases = [
        ("", 0),
        ("c", 1),
        ("cr", 1),
        ("crr", 2),
        ("crc", 2),
        ("cx", 0),
        ("crx", 1),
        ("crxc", 2),
        ("cs", 1),
    ];
    for (steps, tables) in cases {
        let ended = succeed(&[("STEPS", steps)], || {
            for step in std::env::var("STEPS").unwrap().chars() {
                match step {
                    'c' => work(&stream(), 10),
                    'r' => drop(report()),
                    's' => drop(gpu_timed::snapshot()),
                    _ => gpu_timed::reset(),
                }
            }
        });
        assert_eq!(ended.tables(), tables, "{steps}");
    }
}

#[test]
fn a_call_that_was_open_during_the_report_brings_another() {
    let ended = succeed(&[("GPU_TIMED_OUT", "a.json")], || {
        let _main = scope!("main");
        report();
    });
    assert_eq!(
        (ended.tables(), row(&ended.report("a.json"), "main").timed),
        (2, 1)
    );
}

#[test]
fn exit_inside_a_call_keeps_the_status_and_ends_the_call() {
    let ended = run(&[("GPU_TIMED_OUT", "deep/er/a.json")], || {
        let _main = scope!("main");
        let stream = stream();
        let _train = scope!("train", stream = stream);
        work(&stream, 10);
        stream.launch(micros(5));
        std::process::exit(42);
    });
    let report = ended.report("deep/er/a.json");
    assert_eq!(
        (ended.code, time(&report, "main/train/work").total_ns),
        (Some(42), 10_000)
    );
    let train = time(&report, "main/train");
    assert_eq!(
        (row(&report, "main").timed, train.total_ns, train.self_ns),
        (1, 15_000, 5_000)
    );
}

#[test]
fn exit_inside_an_option_still_reports() {
    let ended = run(&[], || {
        work(&stream(), 10);
        let exit = || -> u32 { std::process::exit(3) };
        drop(scope!("never", items = exit()));
    });
    assert_eq!((ended.code, ended.tables()), (Some(3), 1));
}

#[test]
fn a_change_of_folder_does_not_move_the_files() {
    let ended = succeed(&[("GPU_TIMED_OUT", "a.json")], || {
        work(&stream(), 10);
        std::fs::create_dir("elsewhere").unwrap();
        std::env::set_current_dir("elsewhere").unwrap();
    });
    assert_eq!(paths(&ended.report("a.json")), ["work"]);
}

#[test]
fn a_closed_standard_error_does_no_harm() {
    for how in ["closed", "unread"] {
        let ended = succeed(
            &[
                ("GPU_TIMED_OUT", "a.json"),
                ("GPU_TIMED_QUIET", "perhaps"),
                ("HOW", how),
            ],
            || {
                let mut pipe = [0; 2];
                // SAFETY: the array has room for both ends, and nothing else owns these descriptors.
                unsafe {
                    libc::pipe(pipe.as_mut_ptr());
                    libc::close(pipe[0]);
                    match std::env::var("HOW").unwrap() == "closed" {
                        true => libc::close(2),
                        false => libc::dup2(pipe[1], 2),
                    };
                    // As in a C program, or any that undoes Rust's default.
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                }
                work(&stream(), 10);
            },
        );
        assert_eq!(paths(&ended.report("a.json")), ["work"]);
    }
}

#[test]
fn a_stream_that_never_gets_to_a_call_is_told_from_one_that_is_stuck_in_it() {
    let ended = succeed(
        &[("GPU_TIMED_OUT", "a.json"), ("GPU_TIMED_TIMEOUT", "20ms")],
        || {
            let stream = stream();
            stream.launch(std::time::Duration::MAX);
            work(&stream, 10);
        },
    );
    assert!(
        note(&ended.report("a.json"), "unfinished")
            .contains("After 20ms the device had not reached")
    );
}

#[test]
fn a_thread_that_keeps_standard_error_locked_does_not_hold_up_the_exit() {
    let ended = succeed(&[], || {
        let (locked, is_locked) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _log = std::io::stderr().lock();
            locked.send(()).unwrap();
            std::thread::sleep(std::time::Duration::from_secs(60));
            std::process::abort();
        });
        is_locked.recv().unwrap();
        work(&stream(), 10);
    });
    assert_eq!(ended.tables(), 1);
}
