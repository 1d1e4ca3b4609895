//! Each stretch of the device's time is the self time of one call.

use gpu_timed::report::Report;
use gpu_timed::{Parent, scope};

use super::common::time;
use super::gpu::{Gpu, blur};
use super::program::run;

fn recorded(gpu: &Gpu) -> wgpu::CommandBuffer {
    let mut encoder = gpu.encoder();
    blur(&mut encoder, gpu);
    encoder.finish()
}

/// Positions are whole nanoseconds, so each callee may be off by one.
#[track_caller]
fn holds(report: &Report, caller: &str, callees: &[&str]) {
    let held_ns: u64 = callees.iter().map(|it| time(report, it).total_ns).sum();
    let caller = time(report, caller);
    let difference = (caller.self_ns + held_ns).abs_diff(caller.total_ns);
    assert!(difference < 100, "{caller:?} holds {held_ns}");
}

#[test]
fn a_call_on_the_queue_holds_its_callees() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        for _ in 0..5 {
            let _step = scope!("step", stream = gpu.attach());
            (0..3).for_each(|_| _ = gpu.queue.submit([recorded(&gpu)]));
        }
    });
    holds(&ended.report(), "step", &["step/blur"]);
}

#[test]
fn a_call_on_the_queue_holds_what_it_submits_wherever_that_was_recorded() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        let stream = gpu.attach();
        let mut earlier = recorded(&gpu);
        for _ in 0..5 {
            let _step = scope!("step", stream = stream);
            gpu.queue.submit([recorded(&gpu)]);
            let _send = scope!("send");
            let elsewhere = std::thread::scope(|it| it.spawn(|| recorded(&gpu)).join().unwrap());
            let next = std::thread::scope(|it| it.spawn(|| recorded(&gpu)).join().unwrap());
            gpu.queue
                .submit([std::mem::replace(&mut earlier, next), elsewhere]);
        }
    });
    holds(&ended.report(), "step", &["step/blur", "step/send"]);
    holds(&ended.report(), "step/send", &["blur"]);
}

#[test]
fn a_callee_with_its_own_encoder_does_not_come_off_its_caller() {
    let ended = run(|| {
        let gpu = Gpu::attached();
        for _ in 0..5 {
            let mut encoder = gpu.encoder();
            let mut frame = scope!("frame", encoder = encoder);
            gpu.work(&mut frame, 1);
            gpu.work(&mut scope!("inside", encoder = frame), 1);
            let parent = Parent::current();
            let record = || {
                let _parent = parent.enter();
                recorded(&gpu)
            };
            let others = std::thread::scope(|it| {
                [(); 3]
                    .map(|_| it.spawn(record))
                    .map(|it| it.join().unwrap())
            });
            let own = recorded(&gpu);
            drop(frame);
            gpu.queue
                .submit(others.into_iter().chain([encoder.finish(), own]));
        }
    });
    holds(&ended.report(), "frame", &["frame/inside"]);
    assert!(time(&ended.report(), "frame/blur").total_ns > 0);
}
