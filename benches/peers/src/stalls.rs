//! The worst call while another thread takes snapshots of as many rows as there can be.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use gpu_timed::gpu_timed;

use crate::cuda::{self, Cuda};
use crate::device::{Device, on_device};
use crate::measure::table;
use crate::{Result, scale};

const ROWS: usize = 16_384;
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_millis(600);
const STALL: Duration = Duration::from_millis(1);

#[inline(never)]
fn plain() {
    black_box(());
}

#[inline(never)]
#[gpu_timed(host)]
fn timed() {
    black_box(());
}

/// A new thread's first allocation sets up the allocator for it, with or without gpu-timed.
fn allocate() {
    black_box(vec![1_u8; 4096]);
}

#[derive(Default)]
struct Tally {
    calls: u64,
    worst: Duration,
    total: Duration,
    stalled: Duration,
}

impl Tally {
    fn add(&mut self, call: Duration) {
        self.calls += 1;
        self.worst = self.worst.max(call);
        self.total += call;
        if call > STALL {
            self.stalled += call;
        }
    }

    /// One reading of the clock ends a call and begins the next, so every case is exposed to the
    /// scheduler for the same time, however short its calls are.
    fn back_to_back(&mut self, call: &dyn Fn()) {
        let start = Instant::now();
        let mut last = start;
        while last - start < TURN {
            call();
            let now = Instant::now();
            self.add(now - last);
            last = now;
        }
    }

    fn on_new_threads(&mut self, call: fn()) {
        let start = Instant::now();
        while start.elapsed() < TURN {
            let first = move || {
                let start = Instant::now();
                call();
                start.elapsed()
            };
            self.add(thread::spawn(first).join().unwrap());
        }
    }
}

type Turn<'a> = &'a dyn Fn(&mut Tally);

pub fn run() -> Result {
    let (device, cuda) = (cuda::start_driver()?, Cuda::open()?);
    let on_stream = || on_device(cuda.stream());
    timed();
    on_stream();
    scale::fill(ROWS - 2, 20);
    let rows = gpu_timed::snapshot().rows.len();

    let cases: [(&str, Turn); 5] = [
        (
            "The machine's noise: a function that is not timed",
            &|tally| tally.back_to_back(&plain),
        ),
        ("**gpu-timed**, on the host clock", &|tally| {
            tally.back_to_back(&timed)
        }),
        (
            &format!("**gpu-timed**, on a stream of {device}"),
            &|tally| tally.back_to_back(&on_stream),
        ),
        (
            "The machine's noise: a new thread's first allocation",
            &|tally| tally.on_new_threads(allocate),
        ),
        ("**gpu-timed**, a new thread's first call", &|tally| {
            tally.on_new_threads(timed)
        }),
    ];
    let mut tallies = cases.map(|_| Tally::default());
    let done = AtomicBool::new(false);
    let snapshots = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let snapshots = std::iter::repeat_with(gpu_timed::snapshot);
            snapshots.take_while(|_| !done.load(Relaxed)).count()
        });
        for _ in 0..ROUNDS {
            for ((_, turn), tally) in cases.iter().zip(&mut tallies) {
                turn(tally);
            }
        }
        done.store(true, Relaxed);
        reader.join().unwrap()
    });

    table(
        &format!("Calls beside {snapshots} snapshots of {rows} rows"),
        &[
            "Case",
            "Calls",
            "Worst call, ms",
            "Time in calls over 1 ms, %",
        ],
    );
    for ((name, _), tally) in cases.iter().zip(tallies) {
        let worst = tally.worst.as_secs_f64() * 1e3;
        let stalled = tally.stalled.div_duration_f64(tally.total) * 100.0;
        println!("| {name} | {} | {worst:.2} | {stalled:.1} |", tally.calls);
    }
    Ok(())
}
