//! The recipes on the stand-in driver, and the notes that lead to them.

#[path = "../../../../tests/common/mod.rs"]
mod common;

use std::sync::Arc;

use cudarc_0_17::driver::{CudaContext, CudaStream};
use cust::prelude::*;
use gpu_timed::gpu_timed;
use gpu_timed::report::{Backend, StreamSource};
use recipes::{with_cudarc, with_cust};

use common::{exclusive, note, row, time};

const BYTES: usize = 160_000_000;

/// The stand-in fills 16 bytes in a nanosecond.
const FILL_NS: u64 = BYTES as u64 / 16;

#[track_caller]
fn assert_clear_was_timed() {
    let report = gpu_timed::report();
    let clear = row(&report, "clear");
    assert_eq!((clear.backend, clear.timed), (Backend::Cuda, 1));
    assert_eq!(clear.stream_source, StreamSource::Option);
    assert!(time(&report, "clear").total_ns >= FILL_NS);
}

#[test]
fn another_version_of_cudarc() {
    let _registry = exclusive();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    with_cudarc::clear(&stream, &mut stream.alloc_zeros(BYTES).unwrap()).unwrap();
    assert_clear_was_timed();
}

#[test]
fn cust() {
    let _registry = exclusive();
    cust::init(CudaFlags::empty()).unwrap();
    let _context = Context::new(Device::get_device(0).unwrap()).unwrap();
    let stream = Stream::new(StreamFlags::NON_BLOCKING, None).unwrap();
    // SAFETY: the buffer is never read, and is dropped after the stream has finished.
    unsafe {
        let mut buffer = DeviceBuffer::uninitialized(BYTES).unwrap();
        with_cust::clear(&stream, &mut buffer).unwrap();
        stream.synchronize().unwrap();
    }
    assert_clear_was_timed();
}

#[test]
fn a_stream_of_another_version_of_cudarc_gets_a_note() {
    #[gpu_timed]
    fn wait(stream: &Arc<CudaStream>) {
        stream.synchronize().unwrap();
    }

    let _registry = exclusive();
    wait(&CudaContext::new(0).unwrap().new_stream().unwrap());
    let note = note(&gpu_timed::report(), "fallback");
    for part in ["wait: ", "CudaStream", "cudarc 0.19", "borrow_cuda"] {
        assert!(note.contains(part), "{note}");
    }
}

#[test]
fn a_queue_whose_feature_is_off_gets_a_note() {
    #[gpu_timed]
    fn finish(queue: Option<&opencl3::command_queue::CommandQueue>) {
        assert!(queue.is_none());
    }

    let _registry = exclusive();
    finish(None);
    let note = note(&gpu_timed::report(), "fallback");
    for part in ["opencl3::command_queue::CommandQueue", "feature `opencl`"] {
        assert!(note.contains(part), "{note}");
    }
}

#[test]
fn the_docs_quote_the_recipes_as_they_are() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let sources = squeezed(concat!(
        include_str!("../src/with_cudarc.rs"),
        include_str!("../src/with_cust.rs"),
        include_str!("../src/with_ort.rs"),
        include_str!("../src/with_tch.rs"),
    ));
    let page = include_str!("../../../../docs/frameworks.md");
    let (_, recipes) = page.split_once("## Recipes").unwrap();
    let quotes: Vec<_> = recipes.split("```rust").skip(1).collect();
    assert_eq!(quotes.len(), 5);
    for (quote, _) in quotes.iter().map(|rest| rest.split_once("```").unwrap()) {
        assert!(sources.contains(&squeezed(quote)), "{quote}");
    }
}
