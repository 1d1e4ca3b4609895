//! Plain functions that return a future. Compiled in each edition, since they differ in what an
//! `impl Future` and a closure capture.

use std::future::{Future, Ready, ready};
use std::panic::Location;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use gpu_timed::report::{Reason, StreamSource};
use gpu_timed::{gpu_timed, mock};

use crate::common::{exclusive, micros, paths, row, time, untimed};

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
type Reply = Pin<Box<dyn Future<Output = Result<u8, Box<dyn std::error::Error>>>>>;

fn run<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            return output;
        }
    }
}

/// Launches 10 µs of work at its second poll.
async fn work(stream: &mock::Stream) {
    let mut waited = false;
    std::future::poll_fn(|_| {
        if std::mem::replace(&mut waited, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    stream.launch(micros(10));
}

#[gpu_timed]
fn helper() {}

struct Model {
    stream: mock::Stream,
    runs: u8,
}

#[gpu_timed(stream = self.stream)]
#[allow(clippy::manual_async_fn)]
impl Model {
    fn opaque(&self) -> impl Future<Output = ()> + Send + '_ {
        async move { work(&self.stream).await }
    }

    fn delegates(&self) -> impl Future<Output = ()> + '_ {
        work(&self.stream)
    }

    fn boxed(&mut self) -> Pin<Box<dyn Future<Output = &mut u8> + '_>> {
        let runs = &mut self.runs;
        let stream = &self.stream;
        Box::pin(async move {
            work(stream).await;
            runs
        })
    }

    fn either(&self, idle: bool) -> BoxFuture<'_, ()> {
        if idle {
            Box::pin(ready(()))
        } else {
            Box::pin(work(&self.stream))
        }
    }

    fn aliased(&self, text: &'static str) -> Reply {
        if text.is_empty() {
            return Box::pin(ready(Ok(0)));
        }
        let stream = self.stream.clone();
        Box::pin(async move {
            work(&stream).await;
            Ok(text.parse()?)
        })
    }
}

fn model() -> Model {
    let stream = mock::Clock::new().stream(0);
    Model { stream, runs: 0 }
}

#[test]
fn an_opaque_or_boxed_future_is_timed_until_it_finishes() {
    let _registry = exclusive();
    let mut model = model();
    run(model.opaque());
    run(model.delegates());
    *run(model.boxed()) += 1;
    run(model.either(false));
    assert_eq!(run(model.aliased("7")).unwrap(), 7);
    let report = gpu_timed::report();
    assert_eq!(report.rows.len(), 5);
    for path in paths(&report) {
        assert_eq!(time(&report, &path).total_ns, 10_000, "{path}");
        assert!(row(&report, &path).is_async, "{}", path);
    }
}

#[test]
fn an_early_return_is_a_call_too() {
    let _registry = exclusive();
    assert_eq!(run(model().aliased("")).unwrap(), 0);
    assert_eq!(row(&gpu_timed::report(), "Model::aliased").timed, 1);
}

#[test]
fn the_statements_before_the_block_are_part_of_the_call() {
    #[gpu_timed(label = not_send, items = text.len())]
    fn submit(
        stream: &mock::Stream,
        not_send: &Rc<u8>,
        text: String,
    ) -> impl Future<Output = ()> + Send + 'static {
        stream.launch(micros(5));
        helper();
        drop(text);
        let stream = stream.clone();
        async move {
            work(&stream).await;
            helper();
        }
    }

    let _registry = exclusive();
    let future = submit(&model().stream, &Rc::new(1), "abc".into());
    helper();
    std::thread::spawn(|| run(future)).join().unwrap();
    let report = gpu_timed::report();
    assert_eq!(
        paths(&report),
        ["helper", "submit [1]", "submit [1]/helper"]
    );
    assert_eq!(time(&report, "submit [1]").total_ns, 15_000);
    let helper = row(&report, "submit [1]/helper");
    assert_eq!(
        (helper.timed, helper.stream_source),
        (2, StreamSource::Current)
    );
}

#[test]
fn the_call_ends_when_the_future_finishes_though_it_is_kept() {
    let _registry = exclusive();
    let model = model();
    let mut future = pin!(model.opaque());
    run(future.as_mut());
    model.stream.launch(micros(500));
    assert_eq!(time(&gpu_timed::report(), "Model::opaque").total_ns, 10_000);
}

#[test]
fn a_panic_while_the_future_is_made_counts_as_an_error() {
    #[gpu_timed]
    fn fails() -> BoxFuture<'static, ()> {
        std::panic::resume_unwind(Box::new(()))
    }

    let _registry = exclusive();
    assert!(std::panic::catch_unwind(fails).is_err());
    helper();
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["fails", "helper"]);
    assert_eq!(untimed(row(&report, "fails"), Reason::Error), 1);
}

#[test]
fn a_future_that_cannot_be_replaced_is_returned_as_it_is() {
    struct Wrapper(BoxFuture<'static, u8>);
    #[gpu_timed]
    fn named() -> Ready<u8> {
        ready(1)
    }
    #[gpu_timed]
    fn with_another_trait() -> impl Future<Output = u8> + Clone {
        ready(2)
    }
    #[gpu_timed]
    fn inside_an_option(value: Option<u8>) -> Option<impl Future<Output = u8>> {
        let value = value?;
        Some(async move { value })
    }
    #[gpu_timed]
    fn wrapped() -> Wrapper {
        Wrapper(Box::pin(async { 8 }))
    }
    #[gpu_timed]
    fn boxed_but_opaque() -> Pin<Box<impl Future<Output = u8>>> {
        Box::pin(async { 16 })
    }
    #[gpu_timed]
    #[track_caller]
    fn located() -> impl Future<Output = u32> {
        ready(Location::caller().line())
    }

    let _registry = exclusive();
    let sum = run(named())
        + run(with_another_trait().clone())
        + run(inside_an_option(Some(4)).unwrap())
        + run(wrapped().0)
        + run(boxed_but_opaque());
    assert_eq!((sum, run(located())), (31, line!()));
    let report = gpu_timed::report();
    assert_eq!(report.rows.len(), 6);
    assert!(report.rows.iter().all(|row| !row.is_async));
}
