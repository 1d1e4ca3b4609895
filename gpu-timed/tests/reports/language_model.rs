//! A program shaped like a 48-layer language model, on a mock stream.

use std::time::Duration;

use gpu_timed::{gpu_timed, mock, scope};

use crate::command::{Folder, play, succeed};

/// Runs the calling test again as that program. Gives the folder with its `run.json`, and its table.
pub fn run() -> (Folder, String) {
    play(generate);
    let folder = Folder::new();
    let table = succeed(&mut folder.program("", "run.json")).stderr;
    (folder, table)
}

/// One prefill of 8 tokens and ten decode steps. Attention takes three times as long in layer 21.
fn generate() {
    let stream = mock::Clock::new().stream(0);
    forward(&stream, "prefill", 8);
    (0..10).for_each(|_| forward(&stream, "decode", 1));
}

#[gpu_timed(label = phase)]
fn forward(stream: &mock::Stream, phase: &str, tokens: u64) {
    (0..48).for_each(|layer| block(stream, layer, tokens));
    let _head = scope!("head");
    stream.launch(Duration::from_micros(400));
}

#[gpu_timed(label = layer)]
fn block(stream: &mock::Stream, layer: u64, tokens: u64) {
    attention(stream, tokens * if layer == 21 { 300 } else { 100 });
    mlp(stream, tokens);
}

#[gpu_timed]
fn attention(stream: &mock::Stream, micros: u64) {
    stream.launch(Duration::from_micros(micros));
}

#[gpu_timed(flops = tokens * 200_000_000)]
fn mlp(stream: &mock::Stream, tokens: u64) {
    stream.launch(Duration::from_micros(200 * tokens));
}
