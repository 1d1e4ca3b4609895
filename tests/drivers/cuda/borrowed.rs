//! A bare `&CudaStream`, which gpu-timed cannot keep alive, and async callees that inherit it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

use cudarc::driver::CudaStream;
use gpu_timed::report::{Backend, Reason};
use gpu_timed::{gpu_timed, scope};
use stand_in::Install;

use crate::expect::*;
use crate::gpu::Gpu;
use crate::scenario::{Scenario, anywhere};

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        anywhere(a_callee_that_ends_below_its_lender_is_timed),
        anywhere(a_callee_that_outlives_its_lender_leaves_the_stream_alone).also_under_valgrind(),
    ];
    // The stand-in then ends the process at any use of a destroyed stream.
    scenarios
        .map(|scenario| scenario.driver(Install::cuda().fresh_handles()))
        .into()
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Yields once, and then makes a call that would inherit its stream.
#[gpu_timed]
async fn callee() {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    std::future::poll_fn(|_| polls.next().unwrap()).await;
    drop(scope!("inner"));
}

fn poll(task: &mut Task) -> bool {
    task.as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[gpu_timed]
fn lender(stream: &CudaStream, polls: usize) -> Task {
    std::hint::black_box(stream);
    let mut task: Task = Box::pin(callee());
    (0..polls).for_each(|_| _ = poll(&mut task));
    task
}

fn a_callee_that_ends_below_its_lender_is_timed() {
    drop(lender(&Gpu::new(0).stream(), 2));
    let report = report();
    for path in ["lender/callee", "lender/callee/inner"] {
        counts(&report, path, 1, &[]);
        assert_eq!(row(&report, path).backend, Backend::Cuda);
    }
}

fn a_callee_that_outlives_its_lender_leaves_the_stream_alone() {
    let gpu = Gpu::new(0);
    let endings: [fn(Task); 3] = [
        |mut task| assert!(poll(&mut task)),
        |mut task| assert!(thread::spawn(move || poll(&mut task)).join().unwrap()),
        drop,
    ];
    for end in endings {
        let stream = gpu.stream();
        let task = lender(&stream, 1);
        drop(Arc::into_inner(stream).unwrap());
        end(task);
    }
    let report = report();
    counts(&report, "lender", 3, &[]);
    counts(
        &report,
        "lender/callee",
        0,
        &[(Reason::Invalid, 2), (Reason::Cancelled, 1)],
    );
}
