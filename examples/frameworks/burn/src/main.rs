//! Profiles a small network on burn's wgpu backend: `cargo run --release`.

use burn_example::BurnClock;
use burn_tensor::{Device, DeviceKind, Distribution, Tensor, activation};
use gpu_timed::{Stream, gpu_timed};

const BATCH: usize = 64;
const WIDTH: usize = 256;

#[gpu_timed(flops = 2 * BATCH * WIDTH * WIDTH)]
fn dense(x: Tensor<2>, weights: &Tensor<2>) -> Tensor<2> {
    x.matmul(weights.clone())
}

#[gpu_timed]
fn softmax(x: Tensor<2>) -> Tensor<2> {
    activation::softmax(x, 1)
}

#[gpu_timed(items = BATCH)]
fn forward(x: Tensor<2>, layers: &[Tensor<2>]) -> Tensor<2> {
    softmax(layers.iter().fold(x, dense))
}

fn main() {
    let device = Device::wgpu(DeviceKind::DefaultDevice);
    let _current = gpu_timed::use_stream(&Stream::custom(BurnClock::new(&device)));

    let random = |rows| Tensor::random([rows, WIDTH], Distribution::Normal(0.0, 0.1), &device);
    let layers = [random(WIDTH), random(WIDTH)];
    let mut x = random(BATCH);
    for _ in 0..10 {
        x = forward(x, &layers);
    }
    println!(
        "Each row sums to {:.3}.",
        x.sum().into_scalar::<f32>() / BATCH as f32
    );
}
