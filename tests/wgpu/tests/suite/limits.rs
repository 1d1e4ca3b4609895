//! Memory is bounded.

use gpu_timed::report::Reason;
use gpu_timed::scope;

use super::common::{row, time, untimed};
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
fn with_a_wait_after_each_submit_no_call_is_backlog_up_to_the_cap() {
    const CAP: u64 = 8192;
    let ended = run(|| {
        let gpu = gpu();
        frames(&gpu, 5, CAP as usize);
        for _ in 0..5 {
            gpu.frame(|encoder| {
                let mut pass = gpu.compute_pass(encoder, None);
                (0..CAP).for_each(|_| drop(scope!("in a pass", encoder = pass)));
            });
        }
    });
    expect(&ended.report(), "empty", 5 * CAP, &[]);
    expect(&ended.report(), "in a pass", 5 * CAP, &[]);
}

#[test]
fn calls_far_past_the_cap_are_sampled_and_timing_then_resumes() {
    let ended = run(|| {
        let gpu = gpu();
        frames(&gpu, 1, 45_000);
        frames(&gpu, 2, 1);
        gpu_timed::snapshot();
        gpu.frame(|encoder| (0..100).for_each(|_| drop(scope!("later", encoder = encoder))));
    });
    let report = ended.report();
    let crowded = row(&report, "empty");
    assert_eq!(crowded.timed + untimed(crowded, Reason::Backlog), 45_002);
    assert!((20_000..40_960).contains(&crowded.timed) && time(&report, "empty").estimated);
    expect(&report, "later", 100, &[]);
}
