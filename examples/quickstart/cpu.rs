//! With no stream in sight, a timed call is on the host's clock.

use gpu_timed::gpu_timed;

use super::{N, ROUNDS};

pub fn run(a: &[f32], b: &[f32]) -> Vec<f32> {
    let mut c = vec![0.0; N * N];
    for _ in 0..ROUNDS {
        round(a, b, &mut c);
    }
    c
}

#[gpu_timed]
fn round(a: &[f32], b: &[f32], c: &mut [f32]) {
    matmul(a, b, c);
    softmax(c);
}

#[gpu_timed(flops = 2 * N * N * N)]
fn matmul(a: &[f32], b: &[f32], c: &mut [f32]) {
    c.fill(0.0);
    for (a, c) in a.chunks(N).zip(c.chunks_mut(N)) {
        for (a, b) in a.iter().zip(b.chunks(N)) {
            c.iter_mut().zip(b).for_each(|(c, b)| *c += a * b);
        }
    }
}

#[gpu_timed(items = N)]
fn softmax(x: &mut [f32]) {
    for row in x.chunks_mut(N) {
        let top = row.iter().copied().fold(f32::MIN, f32::max);
        row.iter_mut().for_each(|x| *x = (*x - top).exp());
        let sum: f32 = row.iter().sum();
        row.iter_mut().for_each(|x| *x /= sum);
    }
}
