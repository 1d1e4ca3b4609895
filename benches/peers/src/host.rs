//! One empty function under each profiler, on the host clock.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use gpu_timed::gpu_timed;

use crate::measure::{
    Case, Rounds, case, check_all_timed, chosen, cpu_nanoseconds, interleave, nanoseconds,
    print_ratios,
};
use crate::{Result, cuda, peers};

const CALLS: usize = 100_000;

static WITH_DRIVER: AtomicBool = AtomicBool::new(false);

#[inline(never)]
fn empty() {
    black_box(());
}

#[inline(never)]
pub fn two_instants() {
    black_box(Instant::now());
    black_box(Instant::now());
}

#[inline(never)]
#[gpu_timed]
fn timed() {
    black_box(());
}

/// Any option takes a call off the shortest path.
#[inline(never)]
#[gpu_timed(bytes = black_box(4096_usize))]
fn timed_with_option() {
    black_box(());
}

/// With `host`, a call has no reason to ask the driver anything.
#[inline(never)]
#[gpu_timed(host)]
fn timed_on_the_host() {
    black_box(());
}

/// The part of a bare call's cost that is the driver's.
#[inline(never)]
fn ask_for_the_context() {
    black_box(cudarc::driver::result::ctx::get_current().is_ok());
}

#[inline(never)]
#[gpu_timed(sample = 1_000_000)]
fn sampled_out() {
    black_box(());
}

#[inline(never)]
#[hotpath::measure]
fn with_hotpath() {
    black_box(());
}

#[inline(never)]
#[tracing::instrument]
fn with_tracing() {
    black_box(());
}

#[inline(never)]
fn with_puffin() {
    puffin::profile_function!();
    black_box(());
}

#[inline(never)]
fn with_tracy() {
    let _zone = tracy_client::span!("with_tracy");
    black_box(());
}

fn repeat(function: fn()) {
    // Hidden from the optimiser, so that every case runs the same loop.
    let function = black_box(function);
    (0..CALLS).for_each(|_| function());
}

/// The empty function comes last. Every profiler's calls have a caller, as most real ones do; puffin
/// would otherwise take a global lock at each.
fn cases(threads: usize) -> Vec<Case<'static>> {
    let ours = |function| {
        move || {
            let _caller = gpu_timed::scope!("caller");
            repeat(function);
        }
    };
    let mut cases = vec![
        case("Two `Instant::now()` calls", || repeat(two_instants)),
        case("**gpu-timed**, a timed call", ours(timed)),
        case("hotpath", || {
            hotpath::measure_block!("caller", repeat(with_hotpath))
        }),
        case("tracing, aggregating layer", || {
            tracing::info_span!("caller").in_scope(|| repeat(with_tracing))
        }),
        case("puffin", || {
            puffin::profile_scope!("caller");
            repeat(with_puffin);
        }),
        case("tracy-client", || {
            let _caller = tracy_client::span!("caller");
            repeat(with_tracy);
        }),
        case("gpu-timed, with a `bytes` option", ours(timed_with_option)),
        case("gpu-timed, left out by sampling", ours(sampled_out)),
    ];
    // The switch is global, so one thread would turn it on under the other.
    if threads == 1 {
        cases.push(case("gpu-timed, switched off", || {
            gpu_timed::set_enabled(false);
            repeat(timed);
            gpu_timed::set_enabled(true);
        }));
    }
    if WITH_DRIVER.load(Relaxed) {
        cases.push(case(
            "gpu-timed, with the `host` option",
            ours(timed_on_the_host),
        ));
        cases.push(case("Asking this driver for the current context", || {
            repeat(ask_for_the_context)
        }));
    }
    let mut cases = chosen(cases);
    cases.push(case("empty", || repeat(empty)));
    cases
}

/// Every thread's rounds, with all threads in the same case at once.
fn on_threads(threads: usize) -> Rounds {
    let barrier = Barrier::new(threads);
    let time = |batch: &mut dyn FnMut()| {
        if barrier.wait().is_leader() {
            peers::settle();
        }
        barrier.wait();
        // A core that has just slept is slow.
        repeat(two_instants);
        barrier.wait();
        nanoseconds(batch)
    };
    thread::scope(|scope| {
        let work = || interleave(&mut cases(threads), CALLS, time);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    })
}

/// What the calling threads pay.
pub fn run(threads: usize, title: &str) -> Result {
    let _peers = peers::start()?;
    print(title, threads, on_threads(threads))
}

/// What a thread pays on a machine with a GPU, where a call may have a stream to find.
pub fn run_with_driver() -> Result {
    // The peers start first, since a real driver starts threads.
    let _peers = peers::start()?;
    let title = format!(
        "Host clock, with a CUDA driver and no context: {}",
        cuda::start_driver()?
    );
    WITH_DRIVER.store(true, Relaxed);
    print(&title, 1, on_threads(1))
}

/// What the process pays, with the work that a profiler puts off or leaves to its own thread.
pub fn run_with_deferred_work() -> Result {
    let _peers = peers::start()?;
    let rounds = interleave(&mut cases(1), CALLS, |batch| {
        cpu_nanoseconds(|| {
            batch();
            peers::settle();
        })
    });
    print("Host clock, CPU time of the whole process", 1, rounds)
}

fn print(title: &str, threads: usize, mut rounds: Rounds) -> Result {
    for times in &mut rounds {
        let empty = times.pop().unwrap();
        times.iter_mut().for_each(|time| *time -= empty);
    }
    let mut names: Vec<_> = cases(threads).iter().map(|case| case.name).collect();
    names.pop();
    check_all_timed("::timed")?;
    check_all_timed("::timed_with_option")?;
    check_all_timed("::timed_on_the_host")?;
    print_ratios(title, &names, &rounds);
    Ok(())
}
