//! How a call finds its CUDA stream.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut};
use gpu_timed::report::{Backend, Reason, StreamSource};
use gpu_timed::{AsStream, Report, Stream, gpu_timed, scope, use_stream};

use super::{raw, work};
use crate::expect::*;
use crate::gpu::{Gpu, Stamps, ms};
use crate::scenario::{Scenario, anywhere};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        anywhere(a_returned_future_may_outlive_a_bare_stream_in_a_field),
        anywhere(an_argument_gives_the_stream_in_any_of_its_forms),
        anywhere(a_borrowed_stream_may_be_destroyed_right_after_the_call).also_under_valgrind(),
        anywhere(the_body_may_drop_the_stream_that_it_is_timed_on),
        anywhere(a_callee_inherits_the_current_stream),
        anywhere(a_buffer_is_a_guess_that_the_current_stream_overrides),
        anywhere(the_default_stream_is_assumed_under_a_primary_context),
        anywhere(nothing_is_assumed_under_a_context_of_the_programs_own),
        anywhere(four_threads_that_call_a_bare_helper_still_overlap),
        anywhere(the_per_thread_stream_is_a_different_stream_on_each_thread),
        anywhere(a_task_on_a_per_thread_stream_is_timed_if_it_stays_on_its_thread),
        anywhere(a_task_on_a_per_thread_stream_is_invalid_if_it_moves),
        anywhere(a_task_on_its_own_stream_may_move),
    ]
}

/// The row at `path` found its stream by `source`, and it is the stream that `kernel` ran on.
#[track_caller]
fn found(report: &Report, path: &str, source: StreamSource, kernel: Stamps) {
    assert_eq!(row(report, path).stream_source, source, "{path}");
    within_one_percent(time(report, path).total_ns, kernel.ns());
}

fn kernel<'gpu>(gpu: &'gpu Gpu, stream: &CudaStream) -> Stamps<'gpu> {
    gpu.stamped_work(stream, ms(10))
}

#[gpu_timed]
fn bare<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[gpu_timed]
fn borrowed<'gpu>(gpu: &'gpu Gpu, stream: &CudaStream) -> Stamps<'gpu> {
    kernel(gpu, stream)
}

#[gpu_timed]
fn owned(gpu: &Gpu, stream: Arc<CudaStream>) -> Stamps<'_> {
    let kernel = kernel(gpu, &stream);
    drop(stream);
    kernel
}

#[gpu_timed]
fn optional<'gpu>(
    gpu: &'gpu Gpu,
    none: Option<&Arc<CudaStream>>,
    some: Option<&Arc<CudaStream>>,
) -> Stamps<'gpu> {
    kernel(gpu, none.or(some).unwrap())
}

struct Model(Arc<CudaStream>);

impl AsStream for Model {
    fn as_stream(&self) -> Option<Stream> {
        self.0.as_stream()
    }
}

impl Model {
    #[gpu_timed]
    fn forward<'gpu>(&self, gpu: &'gpu Gpu) -> Stamps<'gpu> {
        kernel(gpu, &self.0)
    }
}

fn an_argument_gives_the_stream_in_any_of_its_forms() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    let kernels = [
        ("borrowed", borrowed(&gpu, &stream)),
        ("owned", owned(&gpu, stream.clone())),
        ("optional", optional(&gpu, None, Some(&stream))),
        ("Model::forward", Model(stream.clone()).forward(&gpu)),
    ];
    drop(hold);
    let report = report();
    for (path, kernel) in kernels {
        found(&report, path, StreamSource::Argument, kernel);
    }
}

fn a_borrowed_stream_may_be_destroyed_right_after_the_call() {
    let gpu = Gpu::new(0);
    for _ in 0..20 {
        borrowed(&gpu, &gpu.stream());
    }
    counts(&report(), "borrowed", 20, &[]);
}

fn the_body_may_drop_the_stream_that_it_is_timed_on() {
    let gpu = Gpu::new(0);
    let stream = gpu.stream();
    let hold = gpu.hold(&stream);
    let kernel = owned(&gpu, stream);
    drop(hold);
    found(&report(), "owned", StreamSource::Argument, kernel);
}

fn a_callee_inherits_the_current_stream() {
    let gpu = Gpu::new(0);
    let (stream, other) = (gpu.stream(), gpu.stream());
    let holds = (gpu.hold(&stream), gpu.hold(&other));
    let current = use_stream(&other);
    let nested = {
        let _outer = scope!("outer", stream = raw(&stream));
        bare(|| kernel(&gpu, &stream))
    };
    let alone = bare(|| kernel(&gpu, &other));
    drop((current, holds));

    let report = report();
    found(&report, "outer", StreamSource::Option, nested);
    found(&report, "outer/bare", StreamSource::Current, nested);
    found(&report, "bare", StreamSource::Current, alone);
    assert!(!has_note(&report, "assumed_stream"));
}

#[gpu_timed]
fn slice<'gpu>(gpu: &'gpu Gpu, buffer: &CudaSlice<f32>) -> Stamps<'gpu> {
    kernel(gpu, buffer.stream())
}

#[gpu_timed]
fn views<R>(first: CudaViewMut<u8>, second: &CudaView<f32>, body: impl FnOnce() -> R) -> R {
    assert_eq!(first.len(), second.len());
    body()
}

fn a_buffer_is_a_guess_that_the_current_stream_overrides() {
    let gpu = Gpu::new(0);
    // SAFETY: no kernel touches the buffers.
    unsafe { gpu.context.disable_event_tracking() };
    let (stream, other) = (gpu.stream(), gpu.stream());
    let (floats, mut bytes) = (
        stream.alloc_zeros(4).unwrap(),
        other.alloc_zeros(4).unwrap(),
    );
    let holds = (gpu.hold(&stream), gpu.hold(&other));
    let by_slice = slice(&gpu, &floats);
    let by_view = views(bytes.as_view_mut(), &floats.as_view(), || {
        kernel(&gpu, &other)
    });
    let overridden = {
        let _outer = scope!("outer", stream = stream);
        views(bytes.as_view_mut(), &floats.as_view(), || {
            kernel(&gpu, &stream)
        })
    };
    drop(holds);

    let report = report();
    found(&report, "slice", StreamSource::Buffer, by_slice);
    found(&report, "views", StreamSource::Buffer, by_view);
    found(&report, "outer/views", StreamSource::Current, overridden);
    noted(&report, "assumed_stream", &["stream ="]);
}

fn the_default_stream_is_assumed_under_a_primary_context() {
    let gpu = Gpu::new(0);
    let stream = gpu.context.default_stream();
    let hold = gpu.hold(&stream);
    let outer = scope!("outer");
    let kernel = bare(|| kernel(&gpu, &stream));
    drop((outer, hold));

    let report = report();
    found(&report, "outer", StreamSource::Assumed, kernel);
    // A guess is not handed down as if it were known.
    found(&report, "outer/bare", StreamSource::Assumed, kernel);
    noted(&report, "assumed_stream", &["stream ="]);
}

fn nothing_is_assumed_under_a_context_of_the_programs_own() {
    let (_primary, _current) = (Gpu::new(0), Gpu::private(0));
    bare(|| ());
    assert_eq!(row(&report(), "bare").backend, Backend::Host);
}

/// The first thread's stream is stuck. An event on the default stream from any later thread would
/// put that thread's work behind it.
fn four_threads_that_call_a_bare_helper_still_overlap() {
    let gpu = Gpu::new(0);
    let stream = gpu.context.per_thread_stream();
    bare(|| ());
    let hold = gpu.hold(&stream);
    let kernels = thread::scope(|threads| {
        let helper = || {
            gpu.context.bind_to_thread().unwrap();
            bare(|| kernel(&gpu, &stream))
        };
        [(); 3]
            .map(|()| threads.spawn(helper))
            .map(|thread| thread.join().unwrap())
    });
    let late =
        bare(|| thread::scope(|threads| threads.spawn(|| kernel(&gpu, &stream)).join().unwrap()));
    eventually(|| kernels.iter().chain([&late]).all(|kernel| kernel.end() > 0));
    drop(hold);

    let report = report();
    let mut calls: Vec<_> = rows(&report, "bare")
        .iter()
        .map(|row| (row.stream_source, row.calls))
        .collect();
    calls.sort();
    assert_eq!(calls, [(StreamSource::Assumed, 1), (StreamSource::None, 4)]);
    noted(&report, "assumed_stream", &["thread"]);
}

/// A stream completes in order, but two threads' streams do not, although their handles are equal.
fn the_per_thread_stream_is_a_different_stream_on_each_thread() {
    let gpu = Gpu::new(0);
    let stream = gpu.context.per_thread_stream();
    let hold = gpu.hold(&stream);
    let stuck = borrowed(&gpu, &stream);
    thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                work(&gpu, &stream, ms(1));
                stream.synchronize().unwrap();
            });
        }
    });
    let meanwhile = snapshot();
    counts(&meanwhile, "work", 3, &[]);
    counts(&meanwhile, "borrowed", 0, &[(Reason::Pending, 1)]);
    drop(hold);
    found(&report(), "borrowed", StreamSource::Argument, stuck);
}

#[gpu_timed]
async fn task<'gpu>(gpu: &'gpu Gpu, stream: &Arc<CudaStream>) -> Stamps<'gpu> {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    std::future::poll_fn(|_| polls.next().unwrap()).await;
    kernel(gpu, stream)
}

/// Polls `task` here, then to its end here or on another thread.
fn run_task<'gpu>(gpu: &'gpu Gpu, stream: &Arc<CudaStream>, moves: bool) -> Stamps<'gpu> {
    let _hold = gpu.hold(stream);
    let mut task = pin!(task(gpu, stream));
    let mut poll = || task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll().is_pending());
    let last = if moves {
        thread::scope(|threads| threads.spawn(poll).join().unwrap())
    } else {
        poll()
    };
    let Poll::Ready(kernel) = last else {
        panic!("the task yields once")
    };
    kernel
}

fn a_task_on_a_per_thread_stream_is_timed_if_it_stays_on_its_thread() {
    let gpu = Gpu::new(0);
    let kernel = run_task(&gpu, &gpu.context.per_thread_stream(), false);
    found(&report(), "task", StreamSource::Argument, kernel);
}

fn a_task_on_a_per_thread_stream_is_invalid_if_it_moves() {
    let gpu = Gpu::new(0);
    run_task(&gpu, &gpu.context.per_thread_stream(), true);
    counts(&report(), "task", 0, &[(Reason::Invalid, 1)]);
}

fn a_task_on_its_own_stream_may_move() {
    let gpu = Gpu::new(0);
    let kernel = run_task(&gpu, &gpu.stream(), true);
    found(&report(), "task", StreamSource::Argument, kernel);
}

fn a_returned_future_may_outlive_a_bare_stream_in_a_field() {
    struct Model<'a>(&'a CudaStream);

    #[gpu_timed(stream = model.0)]
    fn launch(model: Model<'_>) -> impl Future<Output = ()> + 'static {
        async {}
    }

    let stream = Gpu::new(0).stream();
    let future = launch(Model(&stream));
    drop((stream, future));
    let report = report();
    counts(
        &report,
        "launch",
        0,
        &[(gpu_timed::report::Reason::Unsupported, 1)],
    );
    noted(&report, "unsupported", &["Arc<CudaStream>"]);
}
