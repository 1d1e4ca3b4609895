//! Forks, exits among busy threads, destructors, unloaded libraries and kills.

use std::cell::OnceCell;
use std::ffi::c_void;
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
        anywhere(a_kill_leaves_the_last_interval_intact)
            .env("GPU_TIMED_INTERVAL", "10ms")
            .exits(-libc::SIGKILL)
            .then(|end| counts(&sound(end.report()), "work", 3, &[])),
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
/// but gpu-timed itself can keep it loaded.
fn a_library_is_unloaded() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    // SAFETY: the library is `tests/plugin`, and this is its function's signature.
    let (library, call) = unsafe {
        let library = Library::new(stand_in::built_library("plugin").unwrap()).unwrap();
        let call = *library
            .get::<unsafe extern "C" fn(*mut c_void)>(b"plugin_call")
            .unwrap();
        (library, call)
    };
    let on_a_thread = || {
        gpu.work(&stream, ms(20));
        // SAFETY: the stream is live and its context is current.
        unsafe { call(stream.cu_stream().cast()) }
    };
    for _ in 0..2 {
        thread::scope(|threads| threads.spawn(on_a_thread).join().unwrap());
    }
    library.close().unwrap();

    thread::sleep(ms(50));
    fork((), |()| ());
    gpu.work(&stream, ms(1));
    stream.synchronize().unwrap();
}

/// The interval's thread has no context of its own, and no later call reads the events for it.
fn a_kill_leaves_the_last_interval_intact() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    (0..3).for_each(|_| work(&gpu, &stream, ms(10)));
    let saved = || {
        gpu_timed::Report::read(fs::File::open("report.json").ok()?)
            .map(Some)
            .unwrap()
    };
    eventually(|| saved().is_some_and(|report| report.rows.iter().any(|row| row.timed == 3)));
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(libc::SIGKILL) };
}
