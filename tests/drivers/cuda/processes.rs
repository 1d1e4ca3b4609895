//! Forks, exits among busy threads, destructors, unloaded libraries and kills.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, process, thread};

use cudarc::driver::CudaStream;
use gpu_timed::cuda::GraphTimers;
use gpu_timed::{Event, Timer, scope};
use libloading::Library;

use super::{empty, raw, work};
use crate::expect::*;
use crate::gpu::{Gpu, ms};
use crate::scenario::{Outcome, Scenario, anywhere, stand_in};

pub fn scenarios() -> Vec<Scenario> {
    let timed = |path: &'static str, calls| {
        move |end: &Outcome| {
            assert_eq!(end.tables(), 1, "{}", end.stderr);
            counts(&sound(end.report()), path, calls, &[]);
        }
    };
    let ended_by = |case, signal| {
        anywhere(move || a_signal_leaves_a_whole_report(signal))
            .named("cuda::processes::a_signal_leaves_a_whole_report")
            .case(case)
            .env("GPU_TIMED_INTERVAL", "10ms")
            .exits(-signal)
            .then(move |end| match signal {
                libc::SIGKILL => assert!(row(&sound(end.report()), "work").timed >= 3),
                _ => counts(&sound(end.report()), "work", 5, &[]),
            })
    };
    let scenarios = [
        anywhere(forked_children_touch_nothing)
            .then(|end| assert_eq!(end.tables(), 1, "{}", end.stderr)),
        anywhere(exit_while_other_threads_make_timed_calls)
            .exits(5)
            .also_under_valgrind()
            .then(|end| {
                assert_eq!(end.tables(), 1, "{}", end.stderr);
                assert!(row(&sound(end.report()), "empty").timed >= 1000);
            }),
        anywhere(timed_calls_in_thread_local_destructors)
            .also_under_valgrind()
            .then(timed("empty", 5)),
        stand_in(a_library_is_unloaded)
            .also_under_valgrind()
            .then(timed("plugin_call", 2)),
        stand_in(a_library_is_unloaded)
            .case("interval")
            .env("GPU_TIMED_INTERVAL", "5ms")
            .then(timed("plugin_call", 2)),
        ended_by("kill", libc::SIGKILL),
        ended_by("ctrl_c", libc::SIGINT),
        stand_in(a_full_disk_leaves_the_last_complete_file)
            .env("GPU_TIMED_INTERVAL", "10ms")
            .then(timed("work", 3))
            .then(|end| {
                // One from the interval, however often it failed, and one at exit.
                assert_eq!(
                    end.stderr.matches("report.json").count(),
                    2,
                    "{}",
                    end.stderr
                );
                let files = fs::read_dir(end.file("")).unwrap();
                let names: Vec<_> = files.map(|file| file.unwrap().file_name()).collect();
                assert_eq!(
                    names.len(),
                    5,
                    "the report, two outputs and the driver's two: {names:?}"
                );
            }),
    ];
    scenarios
        .map(|scenario| scenario.env("GPU_TIMED_OUT", "report.json"))
        .into()
}

/// Starts threads that make timed calls and snapshots for good, and waits for a thousand calls.
fn start_busy_threads(gpu: &Gpu) {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    for stream in [gpu.stream(), gpu.stream(), gpu.context.per_thread_stream()] {
        thread::spawn(move || {
            loop {
                empty(&stream);
                if CALLS.fetch_add(1, SeqCst).is_multiple_of(200) {
                    snapshot();
                    thread::sleep(ms(1));
                }
            }
        });
    }
    eventually(|| CALLS.load(SeqCst) >= 1000);
}

/// Runs `child` in a fork, which then exits as a program does, and waits for it.
fn fork<T>(inherited: T, child: impl FnOnce(T)) {
    let mut status = 0;
    // SAFETY: the child uses glibc's allocator, which is safe after a fork, and gpu-timed, which
    // says that it is.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            // Ends a child that waits for a lock which another thread held at the fork.
            libc::alarm(60);
            child(inherited);
            process::exit(0);
        }
        libc::waitpid(pid, &mut status, 0);
    }
    assert_eq!(status, 0);
}

fn forked_children_touch_nothing() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    start_busy_threads(&gpu);
    for _ in 0..50 {
        work(&gpu, &stream, ms(1));
        let inherited = (
            scope!("open", stream = stream),
            Event::record(&stream).unwrap(),
            GraphTimers::new(),
        );
        fork(inherited, |(call, event, timers)| {
            empty(&stream);
            empty(&raw(&stream));
            drop(scope!("assumed"));
            timers.replay(&stream, || ());
            assert!(event.is_complete().is_err() && Timer::new(&stream).start().is_err());
            drop((call, event, timers));
            gpu_timed::flush();
            gpu_timed::reset();
            gpu_timed::report();
        });
    }
    assert!(!fs::exists("report.json").unwrap());
    gpu_timed::flush();
    counts(&snapshot(), "work", 50, &[]);
}

fn exit_while_other_threads_make_timed_calls() {
    start_busy_threads(&Gpu::new(0));
    process::exit(5);
}

struct Farewell(Arc<CudaStream>);

impl Drop for Farewell {
    fn drop(&mut self) {
        empty(&self.0);
    }
}

/// Destructors run newest first, so `EARLY` finds gpu-timed's own thread-locals gone.
fn timed_calls_in_thread_local_destructors() {
    thread_local! {
        static EARLY: OnceCell<Farewell> = const { OnceCell::new() };
        static LATE: OnceCell<Farewell> = const { OnceCell::new() };
    }
    let stream = Gpu::new(0).stream();
    let farewell = |cell: &OnceCell<_>| drop(cell.set(Farewell(stream.clone())));
    let on_a_thread = || {
        EARLY.with(farewell);
        empty(&stream);
        LATE.with(farewell);
    };
    thread::scope(|threads| threads.spawn(on_a_thread).join().unwrap());
    EARLY.with(farewell);
    empty(&stream);
}

/// The library has its own copy of gpu-timed. The threads that called it have ended, so nothing
/// but gpu-timed itself can keep it loaded, or keep its exit hook from waiting for the device.
fn a_library_is_unloaded() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    let load_call_and_unload = || {
        // SAFETY: the library is `tests/plugin`, and this is its function's signature. The stream
        // is live.
        unsafe {
            let library = Library::new(stand_in::built_library("plugin").unwrap()).unwrap();
            let call = *library
                .get::<unsafe extern "C" fn(usize)>(b"plugin_call")
                .unwrap();
            let stream = stream.cu_stream() as usize;
            thread::spawn(move || call(stream)).join().unwrap();
            library.close().unwrap();
        }
    };
    load_call_and_unload();
    load_call_and_unload();
    drop(hold);

    thread::sleep(ms(50));
    fork((), |()| ());
    gpu.work(&stream, ms(1));
    stream.synchronize().unwrap();
}

fn timed_in_the_file() -> Option<u64> {
    let report = gpu_timed::Report::read(fs::File::open("report.json").ok()?).unwrap();
    Some(report.rows.iter().map(|row| row.timed).sum())
}

/// The interval's thread has no context of its own, and no later call reads the events for it.
fn a_signal_leaves_a_whole_report(signal: i32) {
    // SAFETY: a shell makes its background jobs ignore Ctrl-C, and the default needs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    (0..3).for_each(|_| work(&gpu, &stream, ms(10)));
    eventually(|| timed_in_the_file() == Some(3));
    (0..2).for_each(|_| work(&gpu, &stream, ms(10)));
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(signal) };
}

/// A limit on the size of files stands in for the disk: a write gets part of the way and fails.
fn a_full_disk_leaves_the_last_complete_file() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    (0..3).for_each(|_| work(&gpu, &stream, ms(1)));
    eventually(|| timed_in_the_file() == Some(3));
    let size = fs::metadata("report.json").unwrap().len() * 2 / 3;
    let limit = libc::rlimit {
        rlim_cur: size,
        rlim_max: size,
    };
    // SAFETY: `limit` is valid for reading, and an ignored signal needs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
    }
    work(&gpu, &stream, ms(1));
    eventually(|| {
        fs::read_to_string("stderr")
            .unwrap()
            .contains("report.json")
    });
    thread::sleep(ms(100));
}
