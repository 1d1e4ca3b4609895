//! Memory is bounded.

use gpu_timed::report::Reason;
use gpu_timed::scope;

use super::gpu::{Gpu, adapter_with, expect};
use super::program::run;

#[allow(dead_code, reason = "only `growth` is used here")]
#[path = "../../../drivers/heap.rs"]
mod heap;

/// Vulkan's validation layer would take minutes over this many calls.
fn gpu() -> Gpu {
    let gpu = Gpu::on(&adapter_with(wgpu::InstanceFlags::empty()));
    gpu.attach();
    gpu
}

fn frames(gpu: &Gpu, frames: usize, calls: usize) {
    for _ in 0..frames {
        gpu.frame(|encoder| (0..calls).for_each(|_| drop(scope!("empty", encoder = encoder))));
    }
}

#[test]
fn memory_is_flat_over_a_million_calls() {
    let ended = run(|| {
        let gpu = gpu();
        frames(&gpu, 100, 1000);
        let growth = heap::growth(|| frames(&gpu, 900, 1000));
        eprintln!("grew by {growth} bytes");
        // A histogram grows with the range of the times. A leak of one byte a call would be more.
        assert!(growth < 256 << 10);
    });
    expect(&ended.report(), "empty", 1_000_000, &[]);
}

#[test]
fn calls_past_the_cap_are_backlog_and_timing_then_resumes() {
    let ended = run(|| {
        let gpu = gpu();
        frames(&gpu, 1, 9000);
        // This one has no slot either, but fetches the others.
        frames(&gpu, 1, 1);
        gpu_timed::snapshot();
        frames(&gpu, 1, 100);
    });
    expect(
        &ended.report(),
        "empty",
        8192 + 100,
        &[(Reason::Backlog, 808 + 1)],
    );
}
