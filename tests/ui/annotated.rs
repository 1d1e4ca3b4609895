//! A program with each kind of annotation, for `ui.rs` to build with and without timing.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use gpu_timed::{gpu_timed, scope};

struct Model;

#[gpu_timed(label = "needle label")]
impl Model {
    async fn forward(&self, len: usize) -> usize {
        self.opaque(len).await
    }

    fn opaque(&self, len: usize) -> impl Future<Output = usize> {
        self.boxed(len)
    }

    fn boxed(&self, len: usize) -> Pin<Box<dyn Future<Output = usize>>> {
        Box::pin(async move { kernel(len) })
    }
}

#[gpu_timed(name = "needle name", bytes = len, stream = gpu_timed::Stream::host())]
fn kernel(len: usize) -> usize {
    let _timed = scope!("needle scope", color = 0xFF8000, sample = 2);
    2 * len
}

fn main() {
    let result = pin!(Model.forward(21)).poll(&mut Context::from_waker(Waker::noop()));
    println!("{result:?}");
}
