//! Times are compared with the host's clock round work that is waited for.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use gpu_timed::wgpu::timestamp_writes;
use gpu_timed::{Stream, scope};

use super::common::{note, row, time};
use super::gpu::{Gpu, adapter_with, is_old_lavapipe};
use super::program::run;

const ROUNDS: usize = 7;
/// Long enough that a submit and a wake-up are a small part of the host's time.
const SHORTEST_NS: f64 = 20e6;
/// A layer of a render pass takes about as long as this many workgroups.
const GROUPS_PER_LAYER: u32 = 256;

/// Records work of some size in a call named `timed`, between two pieces of the second size.
type Work = fn(&Gpu, &mut wgpu::CommandEncoder, u32, u32);

/// Vulkan's validation layer would add its own time to the host's.
fn gpu() -> (Gpu, Stream) {
    let gpu = Gpu::on(&adapter_with(wgpu::InstanceFlags::empty()));
    let stream = gpu.attach();
    (gpu, stream)
}

fn host_ns(gpu: &Gpu, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> f64 {
    let mut encoder = gpu.encoder();
    record(&mut encoder);
    let commands = encoder.finish();
    let began = Instant::now();
    gpu.queue.submit([commands]);
    gpu.wait();
    began.elapsed().as_nanos() as f64
}

/// The call is timed alone, then after a render pass, and then between heavier work.
fn agrees(work: Work) {
    let (gpu, _) = gpu();
    let is_after_render = Cell::new(false);
    let frame = |size, others| {
        gpu_timed::reset();
        let host_ns = host_ns(&gpu, |encoder| {
            if is_after_render.get() {
                gpu.render_pass(encoder, None);
            }
            work(&gpu, encoder, size, others);
        });
        let report = gpu_timed::report();
        let reported = row(&report, "timed").time.as_ref().map(|it| it.total_ns);
        (reported.ok_or(report), host_ns)
    };
    gpu_timed::Config::new().quiet(true).apply();
    // The first frame compiles the shaders.
    if let Err(report) = frame(1, 0).0 {
        return assert!(is_old_lavapipe() && note(&report, "unsupported").contains("lavapipe"));
    }
    let mut size = 1;
    while frame(size, 0).1.min(frame(size, 0).1) < SHORTEST_NS {
        size *= 2;
    }
    let ratio = |others| {
        let rounds = (0..ROUNDS).map(|_| (frame(size, 0), frame(size, others).0));
        let rounds = Vec::from_iter(rounds.map(|(alone, among)| match others {
            0 => (alone.0.unwrap() as f64, alone.1),
            _ => (among.unwrap() as f64, alone.1),
        }));
        // Other programs can only add time, so the shortest of each is the least disturbed.
        let shortest = |of: fn(&(f64, f64)) -> f64| rounds.iter().map(of).fold(f64::MAX, f64::min);
        shortest(|it| it.0) / shortest(|it| it.1)
    };
    let alone = ratio(0);
    is_after_render.set(true);
    let ratios = [alone, ratio(0), ratio(2 * size)];
    eprintln!("size {size}, ratios {ratios:.3?}");
    assert!(ratios[..2].iter().all(|it| (0.9..=1.001).contains(it)));
    // These are from different frames. To hold a neighbour would give 3.
    assert!((0.7..1.4).contains(&ratios[2]));
}

fn compute(gpu: &Gpu, encoder: &mut wgpu::CommandEncoder, size: u32) {
    if size > 0 {
        gpu.work(encoder, size);
    }
}

fn render(gpu: &Gpu, encoder: &mut wgpu::CommandEncoder, size: u32) {
    if size > 0 {
        gpu.draw(&mut gpu.render_pass(encoder, None), size);
    }
}

#[test]
fn an_encoder_with_a_compute_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            compute(gpu, encoder, others);
            compute(gpu, &mut scope!("timed", encoder = encoder), size);
            compute(gpu, encoder, others);
        });
    });
}

#[test]
fn an_encoder_with_a_render_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            render(gpu, encoder, others);
            render(gpu, &mut scope!("timed", encoder = encoder), size);
            render(gpu, encoder, others);
        });
    });
}

#[test]
fn inside_a_compute_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            let mut pass = gpu.compute_pass(encoder, None);
            gpu.dispatch(&mut pass, others);
            gpu.dispatch(&mut scope!("timed", encoder = pass), size);
            gpu.dispatch(&mut pass, others);
        });
    });
}

/// The two share no resource, so nothing but the driver keeps them in order.
#[test]
fn a_dispatch_behind_a_heavy_render_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            render(gpu, encoder, others.div_ceil(GROUPS_PER_LAYER));
            compute(gpu, &mut scope!("timed", encoder = encoder), size);
        });
    });
}

#[test]
fn inside_a_compute_pass_behind_a_heavy_render_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            render(gpu, encoder, others.div_ceil(GROUPS_PER_LAYER));
            let mut pass = gpu.compute_pass(encoder, None);
            gpu.dispatch(&mut scope!("timed", encoder = pass), size);
        });
    });
}

#[test]
fn inside_a_render_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            let mut pass = gpu.render_pass(encoder, None);
            gpu.draw(&mut pass, others);
            gpu.draw(&mut scope!("timed", encoder = pass), size);
            gpu.draw(&mut pass, others);
        });
    });
}

#[test]
fn a_whole_compute_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            compute(gpu, encoder, others);
            let timed = timestamp_writes("timed", encoder);
            gpu.dispatch(&mut gpu.compute_pass(encoder, timed.compute()), size);
            compute(gpu, encoder, others);
        });
    });
}

#[test]
fn a_whole_render_pass() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            render(gpu, encoder, others);
            let timed = timestamp_writes("timed", encoder);
            gpu.draw(&mut gpu.render_pass(encoder, timed.render()), size);
            render(gpu, encoder, others);
        });
    });
}

#[test]
fn a_whole_pass_leaves_out_what_is_recorded_before_it_begins() {
    run(|| {
        agrees(|gpu, encoder, size, others| {
            let timed = timestamp_writes("timed", encoder);
            compute(gpu, encoder, others);
            gpu.dispatch(&mut gpu.compute_pass(encoder, timed.compute()), size);
        });
    });
}

#[test]
fn a_function_on_the_queue_holds_all_that_it_submits() {
    run(|| {
        let (gpu, stream) = gpu();
        gpu.frame(|encoder| render(&gpu, encoder, 1));
        let began = Instant::now();
        let call = scope!("submit", stream = stream);
        let inner = host_ns(&gpu, |encoder| compute(&gpu, encoder, 256));
        drop(call);
        let measured = time(&gpu_timed::report(), "submit").total_ns as f64;
        assert!((0.9 * inner..began.elapsed().as_nanos() as f64).contains(&measured));
    });
}

/// lavapipe holds any submit until the one before has run. Other drivers return at once.
#[test]
fn a_call_on_the_queue_waits_only_where_an_empty_submit_does() {
    run(|| {
        let (gpu, stream) = gpu();
        let has_waited = |around: &dyn Fn(&dyn Fn())| {
            let is_done = Arc::new(AtomicBool::new(false));
            around(&|| {
                let (mut encoder, is_done) = (gpu.encoder(), is_done.clone());
                gpu.work(&mut encoder, 2048);
                encoder.on_submitted_work_done(move || is_done.store(true, Relaxed));
                gpu.submit(encoder);
            });
            // The driver's thread may need a moment to say that it has finished.
            std::thread::sleep(std::time::Duration::from_millis(10));
            gpu.device.poll(wgpu::PollType::Poll).unwrap();
            let has_waited = is_done.load(Relaxed);
            gpu.wait();
            has_waited
        };
        let by_hand = has_waited(&|work| {
            work();
            gpu.submit(gpu.encoder());
        });
        let timed = has_waited(&|work| {
            let _call = scope!("step", stream = stream);
            work();
        });
        eprintln!("an empty submit waits: {by_hand}");
        assert!(by_hand || !timed);
    });
}
