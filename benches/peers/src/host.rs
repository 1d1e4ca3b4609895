//! Calls shaped like a model's under each profiler, on the host clock.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use gpu_timed::{Stream, gpu_timed};

use crate::measure::{
    Case, Rounds, case, check_all_timed, chosen, cpu_nanoseconds, interleave, nanoseconds,
    print_ratios,
};
use crate::{Result, cuda, peers, shapes};

const STEPS: usize = 2000;
const CALLS: usize = STEPS * model::CALLS_PER_STEP;

static WITH_DRIVER: AtomicBool = AtomicBool::new(false);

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

fn repeat(function: fn()) {
    // Hidden from the optimiser, so that every case runs the same loop.
    let function = black_box(function);
    (0..CALLS).for_each(|_| function());
}

fn steps(step: fn()) {
    let step = black_box(step);
    (0..STEPS).for_each(|_| step());
}

/// The shape with no profiler comes last.
fn cases(threads: usize) -> Vec<Case<'static>> {
    let ours = |function| {
        move || {
            let _caller = gpu_timed::scope!("caller");
            repeat(function);
        }
    };
    let timed_step = || model::timed::step(None::<&Stream>);
    let mut cases = vec![
        case("Two `Instant::now()` calls", || repeat(two_instants)),
        case("**gpu-timed**, a timed call", move || steps(timed_step)),
        case("hotpath", || steps(shapes::with_hotpath::step)),
        case("tracing, aggregating layer", || {
            steps(shapes::with_tracing::step)
        }),
        case("puffin", || steps(shapes::with_puffin::step)),
        case("tracy-client", || steps(shapes::with_tracy::step)),
        case("gpu-timed, left out by sampling", || {
            steps(|| model::sampled::step(None::<&Stream>))
        }),
        case(
            "gpu-timed, one function with no stream in a loop",
            ours(timed),
        ),
    ];
    // The switches are global, so one thread would turn them on under the other.
    if threads == 1 {
        cases.push(case("gpu-timed, paused", move || {
            gpu_timed::set_enabled(false);
            steps(timed_step);
            gpu_timed::set_enabled(true);
        }));
        cases.push(case("gpu-timed, switched off", move || {
            let set = |mode| gpu_timed::Config::new().quiet(true).mode(mode).apply();
            set(gpu_timed::Mode::Off);
            steps(timed_step);
            set(gpu_timed::Mode::On);
        }));
    }
    if WITH_DRIVER.load(Relaxed) {
        cases.push(case(
            "gpu-timed, one function with the `host` option",
            ours(timed_on_the_host),
        ));
        cases.push(case("Asking this driver for the current context", || {
            repeat(ask_for_the_context)
        }));
    }
    let mut cases = chosen(cases);
    cases.push(case("empty", || steps(shapes::bare::step)));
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
    print_ratios(title, &names, &rounds);
    Ok(())
}
