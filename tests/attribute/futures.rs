//! Async functions. Their NVTX ranges are tested in `tests/nvtx`.

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::UnwindSafe;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use gpu_timed::report::{Reason, StreamSource};
use gpu_timed::{gpu_timed, mock};
use tokio::task::yield_now;

use crate::common::{exclusive, micros, paths, row, time, untimed};

fn block_on<F: Future>(future: F) -> F::Output {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(3).build().unwrap().block_on(future)
}

fn is_finished(future: Pin<&mut impl Future>) -> bool {
    future
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[gpu_timed]
fn kernel(stream: &mock::Stream) {
    stream.launch(micros(10));
}

#[gpu_timed]
fn helper() {}

/// Returns how many threads it ran on.
#[gpu_timed(label = id)]
async fn request(stream: mock::Stream, id: u32, steps: u32) -> usize {
    let mut threads = HashSet::new();
    for _ in 0..steps {
        step(&stream).await;
        threads.insert(thread::current().id());
    }
    threads.len()
}

#[gpu_timed]
async fn step(stream: &mock::Stream) {
    yield_now().await;
    kernel(stream);
    helper();
}

#[track_caller]
fn assert_requests_kept_apart(count: u32, steps: u32) {
    let report = gpu_timed::report();
    assert_eq!(report.rows.len(), 4 * count as usize);
    for id in 0..count {
        let request = format!("request [{id}]");
        assert_eq!(time(&report, &request).total_ns, u64::from(steps) * 10_000);
        assert!(row(&report, &request).is_async);
        let helper = row(&report, &format!("{request}/step/helper"));
        let inherited = (helper.stream_source, helper.device, helper.timed);
        assert_eq!(inherited, (StreamSource::Current, Some(id), steps.into()));
    }
}

#[test]
fn futures_that_interleave_on_one_thread_keep_their_parent_and_stream() {
    let _registry = exclusive();
    let start = |id| request(mock::Clock::new().stream(id), id, 5);
    block_on(async { tokio::join!(start(0), start(1)) });
    assert_requests_kept_apart(2, 5);
}

#[test]
fn tasks_on_many_threads_keep_their_parent_and_stream() {
    let _registry = exclusive();
    block_on(async {
        let start = |id| tokio::spawn(request(mock::Clock::new().stream(id), id, 50));
        for task in (0..16).map(start).collect::<Vec<_>>() {
            task.await.unwrap();
        }
    });
    assert_requests_kept_apart(16, 50);
}

#[test]
fn a_future_that_moves_to_a_new_thread_for_each_poll_is_one_call() {
    let _registry = exclusive();
    let mut future = pin!(request(mock::Clock::new().stream(0), 0, 3));
    let mut polls = 1;
    while !thread::scope(|threads| {
        threads
            .spawn(|| is_finished(future.as_mut()))
            .join()
            .unwrap()
    }) {
        polls += 1;
    }
    assert_eq!(polls, 4);
    assert_requests_kept_apart(1, 3);
}

#[test]
fn a_call_lasts_from_the_first_poll_and_includes_other_work_on_its_stream() {
    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    drop(step(&stream));
    let mut future = pin!(step(&stream));
    stream.launch(micros(5000));
    assert!(!is_finished(future.as_mut()));
    assert_eq!(
        untimed(row(&gpu_timed::snapshot(), "step"), Reason::Pending),
        1
    );
    kernel(&stream);
    assert!(is_finished(future.as_mut()));
    stream.launch(micros(5000));

    let report = gpu_timed::report();
    assert_eq!(
        paths(&report),
        ["kernel", "step", "step/helper", "step/kernel"]
    );
    assert_eq!(
        (row(&report, "step").calls, time(&report, "step").total_ns),
        (1, 20_000)
    );
}

#[test]
fn host_time_is_the_polls_and_not_the_wait_between_them() {
    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    let mut future = pin!(step(&stream));
    let mut polling = Duration::ZERO;
    for finishes in [false, true] {
        thread::sleep(Duration::from_millis(20));
        let start = Instant::now();
        assert_eq!(is_finished(future.as_mut()), finishes);
        polling += start.elapsed();
    }
    let report = gpu_timed::report();
    let host = Duration::from_nanos(row(&report, "step").host.as_ref().unwrap().total_ns);
    assert!(host <= polling.mul_f64(1.1), "{host:?} against {polling:?}");
}

#[test]
fn an_awaited_callee_comes_off_its_caller() {
    let _registry = exclusive();
    block_on(request(mock::Clock::new().stream(0), 0, 2));
    assert_eq!(time(&gpu_timed::report(), "request [0]").self_ns, 0);
}

#[test]
fn a_cancelled_task_ends_after_its_destructors() {
    struct Cleanup(mock::Stream);
    impl Drop for Cleanup {
        fn drop(&mut self) {
            kernel(&self.0);
        }
    }
    #[gpu_timed]
    async fn serve(stream: mock::Stream, started: tokio::sync::oneshot::Sender<()>) {
        stream.launch(micros(7));
        let _cleanup = Cleanup(stream);
        started.send(()).unwrap();
        std::future::pending::<()>().await;
    }

    let _registry = exclusive();
    block_on(async {
        let (started, has_started) = tokio::sync::oneshot::channel();
        let task = tokio::spawn(serve(mock::Clock::new().stream(0), started));
        has_started.await.unwrap();
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    });
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["serve", "serve/kernel"]);
    assert_eq!(
        report.rows[0].untimed,
        [(gpu_timed::report::Reason::Cancelled, 1)].into()
    );
    assert_eq!(time(&report, "serve/kernel").total_ns, 10_000);
}

#[test]
fn a_panic_counts_as_an_error_and_leaves_the_thread_clean() {
    #[gpu_timed]
    async fn fails() {
        yield_now().await;
        std::panic::resume_unwind(Box::new(()));
    }

    let _registry = exclusive();
    assert!(std::panic::catch_unwind(|| block_on(fails())).is_err());
    helper();
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["fails", "helper"]);
    assert_eq!(untimed(row(&report, "fails"), Reason::Error), 1);
}

#[test]
fn a_future_keeps_its_auto_traits() {
    #[gpu_timed(label = Rc::new(1), items = not_sync.get())]
    async fn sendable(not_sync: Cell<u8>) -> u8 {
        yield_now().await;
        not_sync.get()
    }
    #[gpu_timed]
    async fn shareable(x: u8) -> u8 {
        std::future::ready(x).await
    }
    #[gpu_timed]
    async fn local(x: Rc<u8>) -> u8 {
        shareable(*x).await
    }
    fn all_of_them<F: Send + Sync + UnwindSafe>(future: F) -> F {
        future
    }

    let _registry = exclusive();
    let sum = block_on(async {
        let sent = tokio::spawn(sendable(Cell::new(1))).await.unwrap();
        sent + all_of_them(shareable(2)).await + local(Rc::new(4)).await
    });
    assert_eq!(sum, 7);
}

#[test]
fn async_trait_times_the_body_and_not_the_boxing_in_either_order() {
    #[async_trait]
    trait Engine: Sync {
        async fn run(&self, times: u64) -> Result<u64, String>;

        #[gpu_timed]
        #[allow(unused_variables)]
        async fn twice(&self, not_sync_and_not_held: &Cell<u8>) {
            self.run(2).await.unwrap();
        }
    }
    struct Outside(mock::Stream);
    #[gpu_timed(stream = self.0, items = times)]
    #[async_trait]
    impl Engine for Outside {
        async fn run(&self, times: u64) -> Result<u64, String> {
            yield_now().await;
            self.0.launch(micros(4 * times));
            Ok(times)
        }
    }
    struct Inside(Outside);
    #[async_trait]
    #[gpu_timed(stream = self.0.0)]
    impl Engine for Inside {
        async fn run(&self, mut times: u64) -> Result<u64, String> {
            times += self.0.run(times).await?;
            Ok(times)
        }
    }

    let _registry = exclusive();
    let engine: &dyn Engine = &Inside(Outside(mock::Clock::new().stream(0)));
    drop(engine.run(1));
    block_on(engine.twice(&Cell::new(0)));
    let report = gpu_timed::report();
    assert_eq!(report.rows.len(), 3);
    for path in [
        "Engine::twice/Inside::run",
        "Engine::twice/Inside::run/Outside::run",
    ] {
        assert_eq!(
            (row(&report, path).calls, time(&report, path).total_ns),
            (1, 8_000)
        );
    }
}

/// A future that may outlive a bare `&CudaStream` must not be made to borrow it.
#[expect(dead_code, reason = "these only have to compile")]
#[allow(clippy::manual_async_fn)]
mod bare_streams {
    use std::sync::Arc;

    use cudarc::driver::CudaStream;
    use gpu_timed::gpu_timed;

    #[gpu_timed]
    fn argument(stream: &CudaStream) -> impl Future<Output = bool> + 'static {
        let is_idle = stream.synchronize().is_ok();
        async move { is_idle }
    }

    #[gpu_timed(stream = &**stream)]
    fn option(stream: &Arc<CudaStream>) -> impl Future<Output = ()> + 'static {
        async {}
    }

    #[gpu_timed]
    fn held(stream: &CudaStream) -> impl Future<Output = bool> + Send {
        async move { stream.synchronize().is_ok() }
    }
}

/// Each function awaits the next. Callers come first, which costs rustc the most recursion.
macro_rules! chain {
    ($caller:ident $callee:ident $($rest:ident)*) => {
        #[gpu_timed]
        async fn $caller() -> usize {
            $callee().await + 1
        }
        chain!($callee $($rest)*);
    };
    ($last:ident) => {
        #[gpu_timed]
        async fn $last() -> usize {
            yield_now().await;
            1
        }
    };
}

#[test]
fn fifty_nested_functions_compile_at_the_default_recursion_limit() {
    chain!(
        a0 a1 a2 a3 a4 a5 a6 a7 a8 a9
        b0 b1 b2 b3 b4 b5 b6 b7 b8 b9
        c0 c1 c2 c3 c4 c5 c6 c7 c8 c9
        d0 d1 d2 d3 d4 d5 d6 d7 d8 d9
        e0 e1 e2 e3 e4 e5 e6 e7 e8 e9
    );

    let _registry = exclusive();
    assert_eq!(block_on(a0()), 50);
    let report = gpu_timed::report();
    assert_eq!(report.rows.iter().map(|row| row.path.len()).max(), Some(50));
}

/// At the top level of a module, and with the spawner last, rustc has no earlier proof to reuse.
mod sendable {
    use super::{block_on, exclusive, gpu_timed, yield_now};

    chain!(
        a0 a1 a2 a3 a4 a5 a6 a7 a8 a9
        b0 b1 b2 b3 b4 b5 b6 b7 b8 b9
    );

    #[test]
    fn twenty_nested_functions_can_be_proved_send() {
        let _registry = exclusive();
        assert_eq!(block_on(async { tokio::spawn(a0()).await }).unwrap(), 20);
    }
}
