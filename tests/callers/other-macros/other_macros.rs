//! The attribute beside macros that rewrite a function, or copy its attributes to other items.

#[path = "../../common/mod.rs"]
mod common;

use std::pin::pin;
use std::task::{Context, Waker};

use async_recursion::async_recursion;
use gpu_timed::{gpu_timed, gpu_timed as instrument, mock};

use common::{exclusive, micros, paths, row, time};

#[test]
fn async_recursion_is_timed_in_either_order_and_in_a_block() {
    #[gpu_timed]
    #[async_recursion]
    async fn above(stream: &mock::Stream, more: u32) {
        stream.launch(micros(10));
        if more > 0 {
            above(stream, more - 1).await;
        }
    }
    #[async_recursion]
    #[gpu_timed]
    async fn below(stream: mock::Stream, more: u32) {
        stream.launch(micros(10));
        if more > 0 {
            below(stream, more - 1).await;
        }
    }
    struct Model;
    #[gpu_timed]
    impl Model {
        #[async_recursion]
        async fn in_block(&self, stream: &mock::Stream, more: u32) {
            stream.launch(micros(10));
            if more > 0 {
                self.in_block(stream, more - 1).await;
            }
        }
    }

    let _registry = exclusive();
    let stream = mock::Clock::new().stream(0);
    let all = pin!(async {
        above(&stream, 2).await;
        below(stream.clone(), 2).await;
        Model.in_block(&stream, 2).await;
    });
    assert!(all.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["Model::in_block", "above", "below"]);
    for path in paths(&report) {
        let row = row(&report, &path);
        assert_eq!((row.calls, row.recursive_calls), (1, 2), "{path}");
        assert_eq!(time(&report, &path).total_ns, 30_000, "{path}");
    }
}

struct Engine;

#[gpu_timed(items = len)]
#[mockall::automock]
impl Engine {
    fn run(&self, len: u32) -> u32 {
        len
    }

    #[instrument(skip)]
    fn width(&self) -> u32 {
        8
    }
}

#[mockall::automock]
trait Layer {
    #[instrument(items = len)]
    fn forward(&self, len: u32) -> u32 {
        len
    }
}

impl Layer for Engine {}

#[test]
fn mockall_leaves_the_real_methods_timed_and_the_mocks_not() {
    let _registry = exclusive();
    assert_eq!(Engine.forward(Engine.run(Engine.width())), 8);
    let (mut engine, mut layer) = (MockEngine::new(), MockLayer::new());
    engine.expect_width().return_const(1u32);
    engine.expect_run().return_const(2u32);
    layer.expect_forward().return_const(3u32);
    assert_eq!(layer.forward(engine.run(engine.width())), 3);

    let report = gpu_timed::report();
    assert_eq!(paths(&report), ["Engine::run", "Layer::forward"]);
    for row in &report.rows {
        assert_eq!((row.calls, row.items), (1, Some(8.0)));
    }
    assert!(!report.never_called.iter().any(|name| name.contains("Mock")));
}

#[test]
fn easy_ext_is_timed_in_every_placement() {
    #[easy_ext::ext(Twice)]
    impl u32 {
        #[gpu_timed]
        fn twice(&self) -> u32 {
            self * 2
        }
    }
    #[gpu_timed]
    #[easy_ext::ext(Thrice)]
    impl u32 {
        fn thrice(&self) -> u32 {
            self * 3
        }

        #[gpu_timed(skip)]
        fn once(&self) -> u32 {
            *self
        }
    }
    #[easy_ext::ext(Fourfold)]
    #[gpu_timed]
    impl u32 {
        fn fourfold(&self) -> u32 {
            self * 4
        }
    }

    let _registry = exclusive();
    assert_eq!(1.once().twice().thrice().fourfold(), 24);
    assert_eq!(
        paths(&gpu_timed::report()),
        ["u32::fourfold", "u32::thrice", "u32::twice"]
    );
}
